package contract

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/skewsafe/skewsafe/internal/tools/result"
)

// mutants gives, for each rule, the faults of the storage that must break it. A plus sign joins the traits of one
// server. A mutant that must get only a warning ends with a question mark.
var mutants = map[string][]string{
	// Get
	"GetMissing":         {"Get returns a plain error", "Get returns an empty object"},
	"GetResourceVersion": {"Get serves any resourceVersion from a stale cache"},
	"FreshGet":           {"Get reads from a cache"},
	"NamespacedNames":    {"keys by name alone"},
	"Protobuf":           {"offers protobuf", "offers protobuf, and can encode an empty list?"},

	// Create
	"Create":            {"Create stores nothing", "Create returns an empty object"},
	"Labels":            {"drops labels"},
	"Annotations":       {"drops annotations"},
	"OwnerReferences":   {"drops ownerReferences"},
	"UID":               {"drops the UID", "derives the UID from the name", "Create returns another UID"},
	"CreationTimestamp": {"drops the creationTimestamp?"},
	"CreateExisting":    {"Create overwrites", "Create returns a plain error", "Create returns Conflict"},
	"CreateDryRun":      {"Create ignores dryRun"},
	"CreateValidation":  {"Create skips validation?"},
	"GenerateName": {
		"Create ignores generateName", "Create takes generateName as the name", "Create refuses generateName?",
	},
	"AdmitCreate": {"Create skips admission", "Create stores before admission"},

	// Update
	"Update": {"Update stores nothing", "Update ignores metadata"},
	"ResourceVersion": {
		"drops the resourceVersion", "Update keeps the resourceVersion", "Update returns the old resourceVersion",
	},
	"UpdateConflict":      {"Update ignores the resourceVersion", "Update returns a plain error for a conflict"},
	"UpdateRace":          {"Update is not atomic"},
	"UpdateDryRun":        {"Update ignores dryRun"},
	"UpdateUnchanged":     {"Update always writes?"},
	"UpdateKeepsUID":      {"Update does not keep the UID", "Update accepts another UID"},
	"UpdateDeleted":       {"Update creates", "Update returns a plain error for a missing object"},
	"SubresourceConflict": {"Status ignores the resourceVersion"},
	"AdmitUpdate":         {"Update skips admission"},
	"Patch":               {"Patch starts from an object without labels", "Update merges labels"},
	"PatchConflict":       {"Patch ignores the resourceVersion"},
	"PatchMissing":        {"Patch returns a plain error for a missing object"},
	"PatchDryRun":         {"Patch ignores dryRun"},
	"PatchRace":           {"Patch is not atomic", "Patch does not retry?"},
	"Apply":               {"Update refuses every apply"},
	"ApplyCreates":        {"Update ignores forceAllowCreate"},
	"ApplyDryRun":         {"Update creates in a dry run"},
	"FieldOwners":         {"drops managedFields"},
	"ApplyConflict":       {"Update wraps errors"},
	"AdmitApply":          {"Update creates without admission"},

	// Delete
	"Delete":                    {"Delete deletes nothing", "Delete hangs"},
	"DeleteMissing":             {"Delete returns a plain error", "Delete succeeds for a missing object?"},
	"DeleteDryRun":              {"Delete ignores dryRun"},
	"DeleteUIDPrecondition":     {"Delete ignores the UID"},
	"DeleteVersionPrecondition": {"Delete ignores the resourceVersion"},
	"Finalizer":                 {"drops finalizers", "Delete ignores finalizers", "Delete sets no deletionTimestamp"},
	"FinalizerRemoval":          {"Update never deletes"},
	"DeletionIsFinal":           {"Update does not keep the deletionTimestamp"},
	"DeleteOrphan":              {"Delete ignores Orphan"},
	"DeleteForeground":          {"Delete ignores Foreground?"},
	"AdmitDelete":               {"Delete skips admission"},

	// DeleteCollection
	"DeleteCollection": {"DeleteCollection deletes nothing"},
	"DeleteCollectionSelector": {
		"DeleteCollection ignores the label selector", "DeleteCollection ignores the field selector",
	},
	"DeleteCollectionNamespace": {"DeleteCollection ignores the namespace"},
	"DeleteCollectionDryRun":    {"DeleteCollection ignores dryRun"},
	"DeleteCollectionFinalizer": {"DeleteCollection ignores finalizers"},
	"AdmitDeleteCollection":     {"DeleteCollection skips admission"},

	// List
	"List":                  {"List is empty", "List reads from a cache", "List makes up UIDs"},
	"Table":                 {"ConvertToTable takes only lists", "ConvertToTable returns no rows"},
	"ListNamespace":         {"List ignores the namespace", "List needs a namespace"},
	"ListLabelSelector":     {"List ignores the label selector", "List knows only equality"},
	"ListFieldSelector":     {"List ignores the field selector"},
	"ListPages":             {"List returns no continue token", "List ignores the continue token"},
	"ListPagesDuringWrites": {"List continues from an offset"},
	"ListResourceVersion":   {"List has no resourceVersion"},
	"ListNotOlderThan":      {"List refuses a resourceVersion", "List serves any resourceVersion from a stale cache"},
	"ListExact":             {"List echoes an exact resourceVersion"},
	"ReadOnlySelectors": {
		"is read-only+List ignores the label selector", "is read-only+List ignores the field selector",
	},

	// Watch
	"Watch":               {"Watch sends no ADDED"},
	"WatchModified":       {"Watch sends no MODIFIED", "Watch sends the old object"},
	"WatchDeleted":        {"Watch sends no DELETED"},
	"WatchFinalizer":      {"Delete holds without an event", "Update deletes without an event"},
	"WatchDryRun":         {"Create announces a dry run"},
	"WatchRepeats":        {"Watch always sends initial events", "Watch sends each event twice"},
	"WatchResume":         {"Watch starts from now"},
	"WatchFromEvent":      {"Watch sends DELETED with the old resourceVersion"},
	"WatchInitialEvents":  {"Watch sends no initial events", "Watch refuses SendInitialEvents"},
	"WatchBookmarks":      {"Watch sends bookmarks unasked?"},
	"WatchTimeout":        {"Watch ignores the timeout?"},
	"WatchNamespace":      {"Watch ignores the namespace", "Watch needs a namespace"},
	"WatchLabelSelector":  {"Watch ignores the label selector"},
	"WatchSelectorChange": {"Watch matches only the new object"},
	"WatchFieldSelector":  {"Watch ignores the field selector"},
	"WatchAfterRestart":   {"Watch does not know that it lost its history", "counts from 1 again after a restart"},
	"StreamingList": {
		"Watch sends no bookmark", "Watch sends the bookmark first", "Watch sends a bookmark without the annotation",
		"Watch sends a bookmark without a resourceVersion",
	},
}

func TestEveryRuleHasAMutant(t *testing.T) {
	var rules []string
	for _, r := range allRules() {
		rules = append(rules, r.name)
	}
	slices.Sort(rules)
	if covered := slices.Sorted(maps.Keys(mutants)); !slices.Equal(rules, covered) {
		t.Errorf("the rules are\n%v\nbut there are mutants for\n%v", rules, covered)
	}
	var earlier []string
	for _, r := range allRules() {
		for _, need := range r.needs {
			if !slices.Contains(earlier, need) {
				t.Errorf("%s needs %s, which does not run before it, so it never applies", r.name, need)
			}
		}
		if len(mutants[r.name]) == 0 || r.reference == "" || r.breaks == "" || r.fix == "" {
			t.Errorf("%s lacks a mutant, or a part of its finding", r.name)
		}
		earlier = append(earlier, r.name)
	}
}

func TestEachMutantBreaksItsRule(t *testing.T) {
	t.Parallel()
	// The rules for updates and UIDs give FreshGet and List something to compare.
	testMutants(t, 24, func(name string) []rule { return withNeeds(name, "Update", "UID") })
}

// withNeeds returns those rules, and all that they build on.
func withNeeds(names ...string) []rule {
	for _, r := range slices.Backward(allRules()) {
		if slices.Contains(names, r.name) {
			names = append(names, r.needs...)
		}
	}
	return slices.DeleteFunc(allRules(), func(r rule) bool { return !slices.Contains(names, r.name) })
}

// testMutants checks that each mutant breaks its rule and no other. Many mutants mostly wait, so more run at a time
// than t.Parallel would allow.
func testMutants(t *testing.T, parallel int, rulesFor func(name string) []rule) {
	var group errgroup.Group
	group.SetLimit(parallel)
	for name, servers := range mutants {
		for _, mutant := range servers {
			group.Go(func() error {
				t.Run(name+"/"+mutant, func(t *testing.T) { testMutant(t, name, mutant, rulesFor(name)) })
				return nil
			})
		}
	}
	_ = group.Wait() // no function returns an error
}

func testMutant(t *testing.T, name, mutant string, rules []rule) {
	want := result.Failed
	faults, minor := strings.CutSuffix(mutant, "?")
	if minor {
		want = result.Warning
	}
	results, err := runRules(t.Context(), serve(t, newStorage(strings.Split(faults, "+")...)), rules)
	if err != nil {
		t.Fatal(err)
	}
	findings := slices.DeleteFunc(results, func(r result.Result) bool {
		return r.Outcome == result.Passed || r.Outcome == result.NotChecked
	})
	if len(findings) != 1 || findings[0].Rule != name || findings[0].Outcome != want {
		t.Fatalf("want only %s to be %s, got %+v", name, want, findings)
	}
	f := findings[0]
	t.Log(f.Message)
	hasResponse := strings.Contains(f.Message, " gets ") || strings.Contains(f.Message, " timed out after ")
	if !strings.Contains(f.Message, " /apis/example.com/v1/") || !hasResponse ||
		!strings.Contains(f.Message, "A custom resource ") || f.Fix == "" {
		t.Errorf("the finding lacks the request, a response or the fix: %+v", f)
	}
}
