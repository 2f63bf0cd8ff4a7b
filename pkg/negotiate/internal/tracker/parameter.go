package tracker

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/fields"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/apis"
)

// maxParameters bounds the statuses of parameters, which end up in a ServerReplica.
const maxParameters = 50

// Scope is the objects of an API that are read. The zero value is all of them.
type Scope struct {
	Namespace, Name string
	// Selector is a label selector.
	Selector string
	// EachNamespace is true if a write needs only the objects in its own namespace. While the server may not read them
	// in every namespace, it tries that one.
	EachNamespace bool
}

// FieldSelector returns the selector of the name, or "" if there is none.
func (s Scope) FieldSelector() string {
	if s.Name == "" {
		return ""
	}
	return fields.OneTermEqualSelector("metadata.name", s.Name).String()
}

// AddParameter starts to track one request for the parameters of policies.
func (t *Tracker) AddParameter(definition apis.API, scope Scope) *API {
	a := t.Add(definition, Parameter)
	a.update(func() { a.Scope = scope })
	a.SetDemand(false, true)
	return a
}

// SetDemand says whether some write is refused while this parameter cannot be read, and whether narrower requests are
// reported in its place while it is forbidden.
func (a *API) SetDemand(needed, replaced bool) {
	// Only one goroutine writes these fields. It calls this for thousands of requests, of which few have changed.
	if needed != a.needed || replaced != a.replaced {
		a.update(func() {
			a.needed = needed
			a.replaced = replaced
		})
	}
}

// summarize returns the most important statuses of parameters. It merges those that differ only in details.
func summarize(parameters []Status) []Status {
	urgency := func(s Status) int {
		switch {
		case s.BlocksWrites:
			return 0
		case s.State == Forbidden:
			return 1
		}
		return 2
	}
	essence := func(s Status) Status {
		return Status{Group: s.Group, Resource: s.Resource, Scope: Scope{Namespace: s.Scope.Namespace}, State: s.State,
			MissingRule: s.MissingRule}
	}
	slices.SortStableFunc(parameters, func(x, y Status) int { return cmp.Compare(urgency(x), urgency(y)) })
	var summary []Status
	seen := map[Status]bool{}
	for _, s := range parameters {
		if len(summary) < maxParameters && !seen[essence(s)] {
			seen[essence(s)] = true
			summary = append(summary, s)
		}
	}
	return summary
}

// Refusal explains a 403 with the given message for parameters in this scope, and how to fix it.
func (s Scope) Refusal(api apis.API, message string) error {
	grant := formatGrant(api, s, message)
	switch {
	case s.Namespace != "":
		grant += " in the namespace " + s.Namespace
	case s.EachNamespace:
		grant += " in all namespaces, or in each one that the policy applies to"
	}
	return fmt.Errorf("an admission policy takes %s as parameters: %s", api.GroupResource(), grant)
}
