package skewcheck

import (
	"slices"
	"strings"
	"testing"

	"github.com/skewsafe/skewsafe/internal/tools/checks"
	"github.com/skewsafe/skewsafe/internal/tools/result"
)

func TestOutcome(t *testing.T) {
	list := result.Fail(checks.ListFailed, "", "").For(checks.List)
	streaming := result.Fail(checks.WatchListHangs, "", "").For(checks.WatchList)
	kubelet := result.Fail(checks.NotReady, "", "").For(checks.Readiness)
	kubelet.ReadinessCheck = "kubelet"
	warning := result.Warn("", "", "").For(checks.List)
	skipped := result.Skip("").For(checks.Write)
	late := result.Abandon("").For(checks.List)
	for name, c := range map[string]struct {
		results         []result.Result
		waivers, unused []string
		want            result.Outcome
	}{
		"a warning":         {results: []result.Result{warning, skipped}, want: result.Passed},
		"a failure":         {results: []result.Result{list, late}, want: result.Failed},
		"out of time":       {results: []result.Result{late}, want: result.NotChecked},
		"waived by check":   {results: []result.Result{list}, waivers: []string{"list"}, want: result.Passed},
		"waived by column":  {results: []result.Result{streaming}, waivers: []string{"WATCH"}, want: result.Passed},
		"waived by reason":  {results: []result.Result{list}, waivers: []string{"ListFailed"}, want: result.Passed},
		"waived by name":    {results: []result.Result{kubelet}, waivers: []string{"kubelet"}, want: result.Passed},
		"one of two waived": {results: []result.Result{kubelet, list}, waivers: []string{"kubelet"}, want: result.Failed},
		"waived, and late":  {results: []result.Result{list, late}, waivers: []string{"list"}, want: result.NotChecked},
		"a needless waiver": {
			results: []result.Result{warning}, waivers: []string{"list"}, unused: []string{"list"}, want: result.Passed,
		},
	} {
		r := report{Hosts: []hostReport{{}, {Checks: c.results}, {}}}
		for i := range r.Hosts {
			r.Hosts[i].conclude(c.waivers)
		}
		if r.conclude(c.waivers, true); r.Outcome != c.want || !slices.Equal(r.UnusedWaivers, c.unused) {
			t.Errorf("%s: got %s, with the unused waivers %v", name, r.Outcome, r.UnusedWaivers)
		}
		if r.conclude(c.waivers, false); r.Outcome != result.NotChecked {
			t.Errorf("%s: a run that stopped early is %s", name, r.Outcome)
		}
	}
}

func printed(t *testing.T, w result.Waivers, hosts ...hostReport) string {
	t.Helper()
	r := report{Hosts: hosts}
	for i := range r.Hosts {
		r.Hosts[i].conclude(w)
	}
	r.conclude(w, true)
	var out strings.Builder
	if err := r.print(&out, "table"); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestTable(t *testing.T) {
	host := hostReport{Host: "1.28"}
	host.add(
		result.Fail(checks.ListFailed, "broken\n1.34  Passed\x1b[2J", "Repair it.").For(checks.List),
		result.Result{Check: checks.Readiness, Outcome: result.Passed},
		result.Result{Check: checks.Watch, Outcome: result.Passed},
		result.Result{Check: checks.WatchList, Outcome: result.NotChecked, Message: "v2 is slow"},
	)
	host.addContract([]result.Result{
		{Rule: "Create", Resource: "as", Outcome: result.Passed},
		{Rule: "Finalizer", Resource: "as", Outcome: result.Failed, Message: "Gone.", Fix: "Hold it."},
		{Rule: "Finalizer", Resource: "bs", Outcome: result.Failed, Message: "Gone too.", Fix: "Hold it."},
		{Rule: "Create", Resource: "cs", Outcome: result.NotChecked, Message: "no example"},
		{Rule: "Finalizer", Resource: "cs", Outcome: result.NotChecked, Message: "no example"},
	})
	host.skipRest("no reason", append(apiChecks, requestsCheck)...)
	second := host
	second.Host = "1.29"
	const want = `
HOST  RESULT  READY  API  OPENAPI  LIST  WATCH  WRITE  GC  NS  CONTRACT  REQUESTS
1.28  Failed  ok     -    -        FAIL  part   -      -   -   waived    -
1.29  Failed  ok     -    -        FAIL  part   -      -   -   waived    -

Kubernetes 1.28, 1.29:
  FAIL LIST (ListFailed): broken
      1.34 Passed^[[2J
    Fix: Repair it.
  waived CONTRACT (Finalizer): Gone. (also: bs)
    Fix: Hold it.
  Not checked, API, OPENAPI, WRITE, GC, NS, REQUESTS: no reason
  Not checked, WATCH (watchlist): v2 is slow
  Not checked, CONTRACT: Create, Finalizer for cs: no example

Unused --waive values: Other
`
	if got := printed(t, result.Waivers{"Finalizer", "Other"}, host, second); "\n"+got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestTheWidestReportFitsIn100Columns(t *testing.T) {
	host := hostReport{Host: "1.28"}
	for _, c := range columns {
		message := strings.Repeat("word ", 60) + strings.Repeat("/path", 40)
		host.add(result.Fail(checks.NotReady, message, "Fix.").For(c.checks[0]))
	}
	host.abandon("late", checks.List)
	for line := range strings.Lines(printed(t, result.Waivers{"NotReady"}, host)) {
		if len(line) > lineWidth+len("\n") {
			t.Errorf("%d columns: %s", len(line)-1, line)
		}
	}
}
