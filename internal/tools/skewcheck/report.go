package skewcheck

import (
	"cmp"
	"slices"

	"github.com/skewsafe/skewsafe/internal/tools/checks"
	"github.com/skewsafe/skewsafe/internal/tools/manifests"
	"github.com/skewsafe/skewsafe/internal/tools/result"
)

// A column shows the worst result of some checks.
type column struct {
	heading string
	checks  []string
}

// columns lists every check, in the order of the table.
var columns = []column{
	{"MANIFESTS", []string{manifests.Check}},
	{"READY", []string{checks.Readiness}},
	{"API", []string{checks.Request, checks.Discovery, checks.User}},
	{"OPENAPI", []string{checks.OpenAPI}},
	{"LIST", []string{checks.List}},
	{"WATCH", []string{checks.Watch, checks.WatchList}},
	{"WRITE", []string{checks.Write}},
	{"GC", []string{checks.Controllers}},
	{"NS", []string{checks.Namespaces}},
	{"CONTRACT", []string{contractCheck}},
	{"REQUESTS", []string{requestsCheck}},
}

// checksOfAvailableAPI are the checks that need an available APIService.
var checksOfAvailableAPI = []string{
	checks.Discovery, checks.OpenAPI, checks.User, checks.List, checks.Watch, checks.WatchList, checks.Write,
	checks.Controllers, checks.Namespaces, contractCheck,
}

// apiChecks are the checks that need a ready server.
var apiChecks = append([]string{checks.Request}, checksOfAvailableAPI...)

func columnOf(check string) int {
	return slices.IndexFunc(columns, func(c column) bool { return slices.Contains(c.checks, check) })
}

// matchingWaivers also takes the heading of a check's column as its name.
func matchingWaivers(w result.Waivers, r result.Result) []string {
	return w.Matching(r, columns[columnOf(r.Check)].heading)
}

// A report is the output of a run. docs/skewcheck.md describes its JSON.
type report struct {
	Outcome       result.Outcome `json:"outcome"`
	Hosts         []hostReport   `json:"hosts"`
	UnusedWaivers []string       `json:"unusedWaivers,omitempty"`
}

// conclude sets the outcome to the worst of the hosts', unless the run stopped early.
func (r *report) conclude(w result.Waivers, finished bool) {
	has := func(outcome result.Outcome) bool {
		return slices.ContainsFunc(r.Hosts, func(host hostReport) bool { return host.Outcome == outcome })
	}
	switch {
	case finished && has(result.Failed):
		r.Outcome = result.Failed
	case finished && !has(result.NotChecked):
		r.Outcome = result.Passed
	default:
		r.Outcome = result.NotChecked
	}
	var used []string
	for _, host := range r.Hosts {
		for _, entry := range host.Checks {
			used = append(used, matchingWaivers(w, entry)...)
		}
	}
	r.UnusedWaivers = slices.DeleteFunc(slices.Clone(w), func(name string) bool { return slices.Contains(used, name) })
}

type hostReport struct {
	Host          string          `json:"host"`
	Version       string          `json:"version"`
	Outcome       result.Outcome  `json:"outcome"`
	GroupVersions []string        `json:"groupVersions,omitempty"`
	Checks        []result.Result `json:"checks"`
	// Contract holds the outcome of each rule, by resource.
	Contract map[string]map[string]result.Outcome `json:"contract,omitempty"`
	Requests []request                            `json:"refusedRequests,omitempty"`
	Logs     string                               `json:"logs,omitempty"`
}

func (r *hostReport) add(results ...result.Result) {
	r.Checks = append(r.Checks, results...)
}

// skip marks a check that cannot be made on this server.
func (r *hostReport) skip(reason, name string) {
	r.Checks = append(r.Checks, result.Skip(reason).For(name))
}

// skipRest skips each of those checks that has no result.
func (r *hostReport) skipRest(reason string, names ...string) {
	for _, name := range names {
		if len(r.resultsOf(name)) == 0 {
			r.skip(reason, name)
		}
	}
}

// abandon marks checks that should have been made.
func (r *hostReport) abandon(reason string, names ...string) {
	for _, name := range names {
		r.Checks = append(r.Checks, result.Abandon(reason).For(name))
	}
}

// retract abandons a check that passed without evidence.
func (r *hostReport) retract(name, reason string) {
	for i, entry := range r.Checks {
		if entry.Check == name && entry.Outcome == result.Passed {
			r.Checks[i] = result.Abandon(reason).For(name)
		}
	}
}

// conclude orders the results, applies the waivers and sets the outcome. A waiver accepts a failure, but not the
// checks that the failure left unfinished.
func (r *hostReport) conclude(w result.Waivers) {
	slices.SortStableFunc(r.Checks, func(a, b result.Result) int {
		return cmp.Compare(columnOf(a.Check), columnOf(b.Check))
	})
	for i, entry := range r.Checks {
		r.Checks[i].Waived = len(matchingWaivers(w, entry)) > 0
	}
	switch {
	case slices.ContainsFunc(r.Checks, func(r result.Result) bool { return r.Outcome == result.Failed && !r.Waived }):
		r.Outcome = result.Failed
	case slices.ContainsFunc(r.Checks, func(r result.Result) bool { return r.Incomplete }):
		r.Outcome = result.NotChecked
	default:
		r.Outcome = result.Passed
	}
}

func (r *hostReport) resultsOf(names ...string) []result.Result {
	isOther := func(entry result.Result) bool { return !slices.Contains(names, entry.Check) }
	return slices.DeleteFunc(slices.Clone(r.Checks), isOther)
}
