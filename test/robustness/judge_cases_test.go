package robustness

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
)

// validHistory is a create, a switch with its migration, and two patches of which the first sets the new field.
func validHistory() history {
	const beta = `{"apiVersion": "skewsafe.example.com/v1beta1", "spec": {"image": %q}}`
	const v1 = `{"apiVersion": "skewsafe.example.com/v1", "spec": {"template": {"image": %q}, "drainTimeoutSeconds": %d}}`
	const state = `{"encoding": %q, "persisted": [%q, %q], "persistedFields": ["spec.drainTimeoutSeconds"]}`
	one, two, three := value{"one", 0}, value{"two", 5}, value{"three", 5}
	return history{
		Operations: []operation{
			{Verb: create, Name: "a", Write: one, Call: 1, Return: 2, Outcome: succeeded, Result: one, Revision: 3},
			{Verb: patch, Name: "a", Write: two, Call: 3, Return: 4, Outcome: succeeded, Result: two, Revision: 7},
			{Verb: patch, Name: "a", Write: value{Image: "three"}, KeepsDrain: true, Call: 5, Return: 6, Outcome: unknown},
			{Verb: get, Name: "a", Call: 7, Return: 8, Outcome: succeeded, Result: three, Revision: 8},
		},
		Watches: []watchRun{{From: 3, Listed: map[string]value{"a": one}, Events: []event{{5, "a", one}, {7, "a", two}, {8, "a", three}}}},
		Etcd: []change{
			{1, stateKey, fmt.Sprintf(state, v1beta1Name, v1beta1Name, v1beta1Name)},
			{2, membersDir + "x", `{"release": "1.2"}`},
			{3, objectsDir + "a", fmt.Sprintf(beta, "one")},
			{4, stateKey, fmt.Sprintf(state, v1Name, v1beta1Name, v1Name)},
			{5, objectsDir + "a", fmt.Sprintf(v1, "one", 0)},
			{6, stateKey, fmt.Sprintf(state, v1Name, v1Name, v1Name)},
			{7, objectsDir + "a", fmt.Sprintf(v1, "two", 5)},
			{8, objectsDir + "a", fmt.Sprintf(v1, "three", 5)},
		},
	}
}

func TestJudge(t *testing.T) {
	edit := func(c *change, from, to string) { c.Value = strings.Replace(c.Value, from, to, 1) }
	for name, test := range map[string]struct {
		alter func(*history)
		want  error
	}{
		"a valid history passes":              {func(*history) {}, nil},
		"a stale read":                        {func(h *history) { h.Operations[3].Result = value{"one", 0} }, errNotLinearizable},
		"a 404 for an object that exists":     {func(h *history) { h.Operations[3].Outcome = notFound }, errNotLinearizable},
		"a write that never reached etcd":     {func(h *history) { h.Etcd = slices.Delete(h.Etcd, 6, 7) }, errLostWrite},
		"a rewrite that brings back old data": {func(h *history) { edit(&h.Etcd[7], "three", "one") }, errLostWrite},
		"a refusal that was stored":           {func(h *history) { h.Operations[2].Outcome = refused }, errRefusedStored},
		"a patch that drops the field":        {func(h *history) { edit(&h.Etcd[7], ": 5", ": 0") }, errFieldDropped},
		"a gap in a watch":                    {func(h *history) { h.Watches[0].Events = h.Watches[0].Events[1:] }, errMissedEvent},
		"a list that lacks an object":         {func(h *history) { h.Watches[0].Listed = nil }, errMissedEvent},
		"a write in the old encoding":         {func(h *history) { h.Etcd[4].Value = h.Etcd[2].Value }, errUnlisted},
		"a migration that skips an object":    {func(h *history) { h.Etcd = slices.Delete(h.Etcd, 4, 5) }, errUnlisted},
		"a field that the record omits":       {func(h *history) { edit(&h.Etcd[5], "persistedFields", "other") }, errUnlisted},
		"a member too old for the field":      {func(h *history) { edit(&h.Etcd[1], "1.2", "1.1") }, errUnreadable},
		"a member too old for the encoding":   {func(h *history) { edit(&h.Etcd[1], "1.2", "1.0"); h.Etcd = h.Etcd[:5] }, errUnreadable},
	} {
		t.Run(name, func(t *testing.T) {
			h := validHistory()
			test.alter(&h)
			if err := judge(h); !errors.Is(err, test.want) {
				t.Errorf("got %v, want %v", err, test.want)
			}
		})
	}
}
