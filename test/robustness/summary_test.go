package robustness

import (
	"fmt"
	"strconv"
	"strings"
)

// counter is a row of the summary. Its label is as in docs/reliability.md.
type counter int

const (
	seedsRun counter = iota
	seedsFailed
	requests
	hostRequests
	acknowledged
	hostAcknowledged
	releasedAcknowledged
	fieldAcknowledged
	unanswered
	watchEvents
	etcdChanges
	switches
	starts
	releasedStarts
	refusedStarts
	compactions
	isolatedCompactions
	fullEtcds
	fullWrites
	fullStarts
	counterCount
)

var labels = [counterCount]string{
	seedsRun:             "Seeds",
	seedsFailed:          "Seeds that failed",
	requests:             "Requests",
	hostRequests:         "Requests through the host's aggregator",
	acknowledged:         "Writes acknowledged",
	hostAcknowledged:     "Writes acknowledged through the aggregator",
	releasedAcknowledged: "Writes acknowledged directly by the released binary",
	fieldAcknowledged:    "Writes acknowledged that set the new field",
	unanswered:           "Writes with an unknown outcome",
	watchEvents:          "Watch events",
	etcdChanges:          "Changes in etcd that were checked",
	switches:             "Changes of storage version",
	starts:               "Replica starts",
	releasedStarts:       "Starts of the released binary",
	refusedStarts:        "Starts refused because the release could not read etcd",
	compactions:          "Compactions",
	isolatedCompactions:  "Compactions while a replica was isolated",
	fullEtcds:            "Times that etcd was filled and recovered",
	fullWrites:           "Writes that failed because etcd was full",
	fullStarts:           "Starts that became ready while etcd was full",
}

// tally counts what really happened, which shows how much a passing run covers.
type tally [counterCount]int

func (t *tally) add(other tally) {
	for i, n := range other {
		t[i] += n
	}
}

func (t *tally) addHistory(h history) {
	for _, op := range h.Operations {
		throughHost := op.endpoint() == hostEndpoint
		stored := op.Verb != get && op.Outcome == succeeded
		for c, happened := range map[counter]bool{
			requests:             true,
			hostRequests:         throughHost,
			acknowledged:         stored,
			hostAcknowledged:     stored && throughHost,
			releasedAcknowledged: stored && op.Released,
			fieldAcknowledged:    stored && op.Write.Drain != 0,
			unanswered:           op.Verb != get && op.Outcome == unknown,
			fullWrites:           strings.Contains(op.Error, "database space exceeded"),
		} {
			if happened {
				t[c]++
			}
		}
	}
	for _, run := range h.Watches {
		t[watchEvents] += len(run.Events)
	}
	t[etcdChanges] += len(h.Etcd)
	encoding := v1beta1Name
	_ = replay(h.Etcd, func(s snapshot) error {
		if s.state.Encoding != "" && s.state.Encoding != encoding {
			encoding = s.state.Encoding
			t[switches]++
		}
		return nil
	})
}

func (t *tally) markdown() string {
	text := "| Count | Total |\n|---|--:|\n"
	for c, n := range t {
		text += fmt.Sprintf("| %s | %s |\n", labels[c], withCommas(n))
	}
	return text
}

func withCommas(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", withCommas(n/1000), n%1000)
}
