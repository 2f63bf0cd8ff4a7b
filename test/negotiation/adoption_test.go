package negotiation

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/manual"
	"github.com/skewsafe/skewsafe/test/negotiation/behavior"
)

const (
	guide      = "docs/adopting.md"
	adapterDir = "examples/custom-metrics-adapter"
)

// guideDiff returns the guide's diff of a file, and checks that the guide counts its lines correctly.
func guideDiff(t *testing.T, file, anchor string) manual.Patch {
	t.Helper()
	page := controlplane.ReadFile(t, guide)
	patch := manual.Diff(t, page, file)
	wantText(t, page, fmt.Sprintf("[%d lines](#%s)", patch.Added, anchor))
	return patch
}

// withoutTheLibrary returns the main.go of an example, with the guide's diff reverted.
func withoutTheLibrary(t *testing.T, dir string) string {
	t.Helper()
	anchor := map[string]string{
		oneByOneDir: "options-applied-one-by-one",
		adapterDir:  "a-custom-metrics-apiserver-adapter",
	}
	return guideDiff(t, dir+"/main.go", anchor[dir]).Revert(t, controlplane.ReadFile(t, dir, "main.go"))
}

// buildWith builds a package in a directory of the repository as if the given files, named from there, had those
// contents.
func buildWith(t *testing.T, dir, pkg string, files map[string]string) string {
	t.Helper()
	dir = filepath.Join(controlplane.Root(t), dir)
	scratch := t.TempDir()
	overlay := struct{ Replace map[string]string }{map[string]string{}}
	for name, contents := range files {
		file := filepath.Join(scratch, behavior.Name()+".go")
		must(t, os.WriteFile(file, []byte(contents), 0o600))
		overlay.Replace[filepath.Join(dir, name)] = file
	}
	data, err := json.Marshal(overlay)
	must(t, err)
	overlayFile, binary := filepath.Join(scratch, "overlay.json"), filepath.Join(scratch, "server")
	must(t, os.WriteFile(overlayFile, data, 0o600))
	controlplane.GoBuild(t, dir, binary, "-overlay", overlayFile, pkg)
	return binary
}

func TestGuideShowsTheExamplesAsTheyAre(t *testing.T) {
	t.Parallel()
	for _, dir := range []string{oneByOneDir, adapterDir} {
		withoutTheLibrary(t, dir) // It fails if the diff does not apply.
	}
}

func TestUpstreamsSampleAdoptsTheLibrary(t *testing.T) {
	t.Parallel()
	const start = "pkg/cmd/server/start.go"
	upstream := controlplane.SampleSource(t)
	patch := guideDiff(t, start, "recommendedoptions")
	// The module cache cannot be overlaid, so the two files appear as packages of this module.
	program := buildWith(t, "test", "./adopted", map[string]string{
		"adopted/server/start.go": patch.Apply(t, controlplane.ReadFile(t, upstream, start)),
		"adopted/main.go": manual.ReplaceOnce(t, controlplane.ReadFile(t, upstream, "main.go"),
			controlplane.SampleAPIServer+"/pkg/cmd/server", "github.com/skewsafe/skewsafe/test/adopted/server"),
	})
	h := controlplane.SharedHost(t, "1.28")
	s := h.StartServer(t, controlplane.ServerOptions{Program: program, Flags: []string{ownStore()}})
	must(t, behavior.Flunders.Write(t, s.Config()))
	behavior.Classification(t, h).Await(t, "a FlowSchema to classify", s.Config())
	behavior.AwaitVersions(t, s, behavior.Versions{FlowControl: "v1beta3"})
}
