package contract

import (
	"context"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/skewsafe/skewsafe/internal/tools/result"
)

func check(t *testing.T, o Options) []result.Result {
	t.Helper()
	results, err := Run(t.Context(), o)
	if err != nil || len(results) == 0 {
		t.Fatalf("got %d results, and the error %v", len(results), err)
	}
	return results
}

func example(name, color string) []*object {
	o := &object{Object: map[string]any{"color": color}}
	o.SetGroupVersionKind(things.GroupVersion().WithKind("Thing"))
	o.SetNamespace("default")
	o.SetName(name)
	o.SetResourceVersion("7") // as kubectl get -o yaml saves it
	o.SetFinalizers([]string{"example.com/of-a-controller"})
	return []*object{o}
}

func TestWhatIsOptionalPasses(t *testing.T) {
	t.Parallel()
	for name, traits := range map[string][]string{
		"every option":   nil,
		"cluster-scoped": {"is cluster-scoped"},
		"read-only":      {"is read-only"},
		"few options": {
			"List ignores the limit", "List ignores resourceVersionMatch", "Watch refuses a streaming list",
			"Watch keeps no history, and says so", "forgets its objects at a restart",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			results := check(t, serve(t, newStorage(traits...)))
			for _, outcome := range results {
				if outcome.Outcome != result.Passed {
					t.Errorf("%+v", outcome)
				}
			}
			if want := len(allRules()) - 1; traits == nil && len(results) != want {
				t.Errorf("got %d results, want one for each of the %d rules of a writable resource", len(results), want)
			}
		})
	}
}

func TestWhatCannotBeCheckedDoesNotPass(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		trait, rule, says string
		examples          []*object
		unfinished        bool
	}{
		"no example":        {"requires a color", "Watch", `required". Give a valid Thing with --objects`, nil, false},
		"a refused example": {"requires a color", "Watch", "refuses the Thing from --objects", example("a", ""), true},
		"no admission":      {"runs no admission", "AdmitUpdate", "calls no admission webhooks", nil, false},
		"a broken basis":    {"drops labels", "Update", "Labels must hold first", nil, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := serve(t, newStorage(c.trait))
			o.Examples = c.examples
			results, err := runRules(t.Context(), o, withNeeds(c.rule))
			got := results[len(results)-1]
			if err != nil || got.Outcome != result.NotChecked || !strings.Contains(got.Message, c.says) ||
				got.Incomplete != c.unfinished {
				t.Errorf("got %+v, %v", got, err)
			}
		})
	}
}

// inCluster returns options for a cluster that outlives the run, and a check that it ends as it began.
func inCluster(t *testing.T, s *storage) (o Options, wantUnchanged func()) {
	o = serve(t, s)
	o.Disposable = false
	o.Restart = nil
	o.Examples = example("precious", "red")
	s.seed("default", "precious")
	s.seed("other", "skewcheck")
	before := maps.Clone(s.objects)
	return o, func() {
		t.Helper()
		s.mu.Lock()
		defer s.mu.Unlock()
		if !maps.Equal(s.objects, before) {
			t.Errorf("the objects were %v, and are %v", slices.Collect(maps.Keys(before)), s.objects)
		}
	}
}

func TestAFaultyServerCannotHarmOtherObjects(t *testing.T) {
	t.Parallel()
	for name, faults := range map[string][]string{
		"deletes too much": {"DeleteCollection ignores the namespace", "DeleteCollection ignores the label selector"},
		"confuses objects": {
			"keys by name alone", "Create overwrites", "Create ignores dryRun", "Update ignores dryRun",
			"Delete ignores dryRun", "List ignores the namespace", "List ignores the label selector",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStorage(append(faults, "requires a color")...)
			s.onRequest = func(r *http.Request) {
				if r.Method == http.MethodDelete && path.Base(r.URL.Path) == things.Resource {
					t.Errorf("a collection was deleted: %s", r.URL)
				}
			}
			o, wantUnchanged := inCluster(t, s)
			results := check(t, o)
			passedFinalizer := func(r result.Result) bool {
				return r.Rule == "Finalizer" && r.Resource == "things.v1.example.com" && r.Outcome == result.Passed
			}
			if !slices.ContainsFunc(results, passedFinalizer) {
				t.Errorf("the example was not written: %+v", results)
			}
			wantUnchanged()
		})
	}
}

func TestAnInterruptedRunCleansUpAndBlamesNothing(t *testing.T) {
	t.Parallel()
	for _, at := range []int32{1, 7, 40, 200, 260} {
		ctx, interrupt := context.WithCancel(t.Context())
		var requests atomic.Int32
		s := newStorage()
		s.onRequest = func(*http.Request) {
			if requests.Add(1) == at {
				interrupt()
			}
		}
		o, wantUnchanged := inCluster(t, s)
		results, err := Run(ctx, o)
		interrupt()
		blames := func(r result.Result) bool { return r.Outcome == result.Failed || r.Outcome == result.Warning }
		unfinished := func(r result.Result) bool { return r.Incomplete }
		if err != nil || slices.ContainsFunc(results, blames) || !slices.ContainsFunc(results, unfinished) {
			t.Errorf("interrupted at request %d: got %v, %+v", at, err, results)
		}
		wantUnchanged()
	}
}

func TestWhatCannotBeCleanedUpIsReported(t *testing.T) {
	t.Parallel()
	o, _ := inCluster(t, newStorage("Create ignores generateName"))
	_, err := runRules(t.Context(), o, withNeeds("GenerateName"))
	if err == nil || !strings.Contains(err.Error(), `things.v1.example.com that the server named ""`) {
		t.Errorf("got %v", err)
	}
}
