//go:build matrix

package negotiation

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/manual"
)

const (
	adapterPage    = "docs/metrics-adapters.md"
	adapterLibrary = "sigs.k8s.io/custom-metrics-apiserver"
)

// readAdapterLibraryFile returns a file of the custom-metrics-apiserver release that the example adapter requires.
func readAdapterLibraryFile(t *testing.T, file string) string {
	t.Helper()
	list := exec.Command("go", "list", "-find", "-f={{.Module.Dir}}", adapterLibrary+"/pkg/cmd")
	list.Dir = filepath.Join(controlplane.Root(t), adapterDir)
	directory, err := list.Output()
	must(t, err)
	return controlplane.ReadFile(t, strings.TrimSpace(string(directory)), file)
}

// readTestAdapterMain returns the main.go of that project's test adapter, with its port 8080 moved to loopback.
func readTestAdapterMain(t *testing.T) string {
	t.Helper()
	return manual.ReplaceOnce(t, readAdapterLibraryFile(t, "test-adapter/main.go"), `":8080"`, `"127.0.0.1:0"`)
}

// runSkewcheck runs skewcheck on one host, with the given manifests and the adapter's command line. It requires the
// exit code wantCode, and returns the output.
func runSkewcheck(t *testing.T, wantCode int, minor, manifests string, command ...string) string {
	t.Helper()
	controlplane.Binary(t, minor, "kube-apiserver")
	flags := []string{"--hosts=" + minor, "--manifests=-", "--timeout=" + (2 * controlplane.Timeout).String(), "--"}
	skewcheck := exec.CommandContext(t.Context(), controlplane.Build(t, "./cmd/skewcheck"), append(flags, command...)...)
	skewcheck.Stdin = strings.NewReader(manifests)
	skewcheck.Env = append(os.Environ(), "TMPDIR="+t.TempDir())
	output, err := skewcheck.CombinedOutput()
	if code := skewcheck.ProcessState.ExitCode(); code != wantCode {
		t.Fatalf("got exit code %d (%v), want %d:\n%s", code, err, wantCode, output)
	}
	t.Logf("%s", output)
	return string(output)
}

// That project's manifests do not permit reading FlowSchemas, so the first case fails if the patch enables APF.
func TestAdapterLibraryWithTheFallbackPassesSkewcheck(t *testing.T) {
	t.Parallel()
	page := controlplane.ReadFile(t, adapterPage)
	const builder = "pkg/cmd/builder.go"
	fallback := controlplane.ReadFile(t, "examples/flowcontrol-fallback/fallback.go")
	// The module cache cannot be overlaid, so the patched package appears in the example's module.
	program := buildAdapterWith(t, map[string]string{
		"main.go": manual.ReplaceOnce(t, readTestAdapterMain(t), adapterLibrary+"/pkg/cmd",
			"github.com/skewsafe/skewsafe/"+adapterDir+"/pkg/cmd"),
		builder:               manual.Diff(t, page, builder).Apply(t, readAdapterLibraryFile(t, builder)),
		"pkg/cmd/fallback.go": manual.ReplaceOnce(t, fallback, "package main", "package cmd"),
	})
	manifests := readAdapterLibraryFile(t, "test-adapter-deploy/testing-adapter.yaml")

	t.Run("defaults", func(t *testing.T) { runSkewcheck(t, 0, "1.28", manifests, program) })
	t.Run("APF with the documented rule", func(t *testing.T) {
		const role = "  name: custom-metrics-resource-reader\nrules:\n"
		rule := regexp.MustCompile("(?s)```yaml\n(- apiGroups: .*?)```").FindStringSubmatch(page)
		if rule == nil {
			t.Fatalf("%s has no RBAC rule", adapterPage)
		}
		extended := manual.ReplaceOnce(t, manifests, role, role+rule[1])
		runSkewcheck(t, 0, "1.28", extended, program, "--enable-priority-and-fairness")
	})
	t.Run("older hosts need pkg/negotiate", func(t *testing.T) {
		wantText(t, runSkewcheck(t, 1, "1.25", manifests, program), "BrokenOpenAPI")
	})
}

func TestUpstreamAdapterWithNegotiatePassesSkewcheck(t *testing.T) {
	t.Parallel()
	source := readTestAdapterMain(t)
	for old, replacement := range map[string]string{
		"import (\n":                    "import (\n\"github.com/skewsafe/skewsafe/pkg/negotiate\"\n",
		"logs.AddFlags(cmd.Flags())":    "logs.AddFlags(cmd.Flags())\nhost := negotiate.New()\nhost.AddFlags(cmd.Flags())",
		"testProvider, webService :=":   "host.WrapAdapter(cmd)\ntestProvider, webService :=",
		"cmd.Run(context.Background())": "negotiate.RunAdapter(context.Background(), host, cmd)",
	} {
		source = manual.ReplaceOnce(t, source, old, replacement)
	}
	program := buildAdapterWith(t, map[string]string{"main.go": source})
	runSkewcheck(t, 0, "1.25", readAdapterLibraryFile(t, "test-adapter-deploy/testing-adapter.yaml"), program)
}

func TestExampleAdapterPassesSkewcheck(t *testing.T) {
	t.Parallel()
	manifests := controlplane.ReadFile(t, adapterDir, "rbac.yaml") + "---\n" + controlplane.ReadFile(t, adapterDir, "apiservices.yaml")
	runSkewcheck(t, 0, "1.28", manifests, controlplane.Build(t, controlplane.MetricsAdapter))
}
