package result

import (
	"slices"
	"strings"
)

// Waivers name failures that do not fail a run.
type Waivers []string

// Matching returns the waivers that name a failure's check, reason or readiness check, or an alias of its check.
func (w Waivers) Matching(r Result, aliases ...string) []string {
	names := append([]string{r.Check, string(r.Reason), r.ReadinessCheck}, aliases...)
	return slices.DeleteFunc(slices.Clone(w), func(waiver string) bool {
		isName := func(name string) bool { return strings.EqualFold(name, waiver) }
		return r.Outcome != Failed || !slices.ContainsFunc(names, isName)
	})
}
