package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/component-base/compatibility"

	"github.com/skewsafe/skewsafe/pkg/storageversion"
	"github.com/skewsafe/skewsafe/pkg/storageversion/storageversiontest"
	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/evolution/plan"
	"github.com/skewsafe/skewsafe/test/evolution/widgets"
	"github.com/skewsafe/skewsafe/test/minimal"
)

// build is what a release is compiled with.
type build struct {
	plan.Release
	// index is its place among the plan's releases.
	index   int
	scheme  *runtime.Scheme
	history string
}

func (b *build) api() storageversion.API {
	release := compatibility.NewEffectiveVersionFromString(b.Number(), "", "")
	return storageversion.API{History: b.history, Scheme: b.scheme, Component: "widgetry", Release: release}
}

// generateHistories does what the maintainers do for each release.
func (w *world) generateHistories() {
	var history string
	for i, release := range w.plan.Releases {
		b, err := w.generate(release, history)
		w.must(err)
		b.index = i
		w.builds = append(w.builds, b)
		history = b.history
	}

	if _, err := w.generate(w.plan.Retyped, w.builds[0].history); err == nil {
		w.fail(plan.NotRefused, "the generator accepts %s", w.plan.Retyped)
	}
	twin := w.builds[w.indexOf(w.plan.Unnumbered.Number())]
	var err error
	w.unnumbered, err = w.generate(w.plan.Unnumbered, twin.history)
	w.must(err)
}

func (w *world) generate(release plan.Release, before string) (*build, error) {
	b := &build{Release: release, scheme: widgets.Scheme(release.Name)}
	if b.scheme == nil {
		w.t.Fatalf("this program was built without the types of the seed: run it through go test")
	}
	file := filepath.Join(controlplane.TempDir(w.t), "schema-history.txt")
	w.must(os.WriteFile(file, []byte(before), 0o600))
	err := controlplane.Run(w.t.Context(), func(t controlplane.T) {
		storageversiontest.CheckHistory(generatorT{t: t}, b.api(), storageversiontest.Options{
			File:    file,
			Groups:  []string{widgets.Kind.Group},
			OpenAPI: minimal.Definitions(b.scheme),
		})
	})
	history, readErr := os.ReadFile(file)
	b.history = string(history)
	return b, errors.Join(err, readErr)
}

// generatorT has the methods that CheckHistory calls.
type generatorT struct {
	testing.TB
	t controlplane.T
}

func (generatorT) Helper()             {}
func (g generatorT) Fatal(args ...any) { g.t.Fatalf("%s", fmt.Sprint(args...)) }

func (w *world) indexOf(number string) int {
	i := w.firstBuild(func(b *build) bool { return b.Number() == number })
	if i < 0 {
		w.t.Fatalf("there is no release %q", number)
	}
	return i
}

// since returns the first release that can hold a value of a field.
func (w *world) since(id int, content any) int {
	return w.firstBuild(func(b *build) bool {
		f, ok := b.Field(id)
		text, isText := content.(string)
		return ok && (len(f.Values) == 0 || !isText || slices.Contains(f.Values, text))
	})
}

func (r *replica) hasDropped(version string) bool {
	had := func(b *build) bool { return slices.Contains(b.Versions, version) }
	return !had(r.build) && r.w.firstBuild(had) < r.index
}

// lastDrop returns the last release up to b that drops a version, or 0.
func (w *world) lastDrop(b *build) int {
	return w.firstBuild(func(other *build) bool { return other.Versions[0] == b.Versions[0] })
}

// lastRemoval returns the last release up to b that removes a field for which matches is true, or 0.
func (w *world) lastRemoval(b *build, matches func(plan.Field) bool) int {
	for i := b.index; i > 0; i-- {
		for _, f := range w.builds[i-1].Fields {
			if _, stays := w.builds[i].Field(f.ID); !stays && matches(f) {
				return i
			}
		}
	}
	return 0
}
