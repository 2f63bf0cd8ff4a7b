package discovery

import (
	"time"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/state"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/tracker"
)

const (
	// retryInterval is the minimum time between rounds. It applies while kube-apiserver is unreachable.
	retryInterval = time.Second
	// maxFailureInterval bounds the backoff of a probe that gets no answer.
	maxFailureInterval = 3500 * time.Millisecond
	// mixedInterval is the interval of probes while kube-apiservers disagree.
	mixedInterval = 15 * time.Second
	// mixedMemory is how long a version is avoided after some kube-apiserver was found not to serve it.
	mixedMemory = time.Minute
	// heartbeatInterval is how often root discovery (/apis) is checked while an API is not at its preferred version. A
	// restart is noticed immediately, because it breaks watches. This check finds an additional kube-apiserver or a new
	// custom resource.
	heartbeatInterval = 13 * time.Second
	// idleInterval is the interval of probes when nothing else triggers one.
	idleInterval = time.Hour
)

// target is an API and its schedule. The Prober's lock guards it.
type target struct {
	*tracker.API
	mixedAt map[string]time.Time // when each version was last seen on only some kube-apiservers

	// These describe the latest probe. finished is nil before the first.
	cancel    func()
	finished  chan struct{}
	undecided bool // it has reported nothing yet
	found     finding
	foundAt   time.Time
	probed    tracker.Signal // it has reported its first success

	wanted   bool // another probe was requested
	failures int  // earlier probes in a row that got no answer
	misses   int  // earlier probes in a row that missed what root discovery lists
}

func (t *target) atBestVersion() bool {
	s, _ := t.Discovered()
	return s.Version == t.Versions[0]
}

// untilDue returns the time until the API's next probe.
func (t *target) untilDue(r root) time.Duration {
	interval := idleInterval
	switch {
	case t.undecided || !t.Active():
		return idleInterval
	case t.wanted || t.finished == nil:
		return 0
	case t.found.err != nil:
		return time.Until(t.foundAt.Add(min(backoff(t.failures), maxFailureInterval)))
	case t.found.mixed:
		interval = mixedInterval
	}
	if s, _ := t.Discovered(); !s.MissingSince.IsZero() {
		interval = min(mixedInterval, s.MissingSince.Add(state.AbsenceGrace).Sub(t.foundAt))
	}
	if t.missed(r) {
		// Back off, because root discovery may permanently list a version that is not served.
		interval = min(interval, backoff(t.misses))
	}
	return time.Until(t.foundAt.Add(interval))
}

func backoff(retries int) time.Duration { return retryInterval << min(retries, 12) }

// missed reports whether root discovery lists a better version than the latest probe found.
func (t *target) missed(r root) bool {
	for version, answers := range t.found.unserved {
		if r.contradicts(t.GroupVersion(version).WithResource(t.Resource), answers) {
			return true
		}
	}
	return false
}

// countRetry updates the backoffs when a probe starts.
func (t *target) countRetry(r root) {
	if t.found.err != nil {
		t.failures++
	} else {
		t.failures = 0
	}
	if t.missed(r) {
		t.misses++
	} else {
		t.misses = 0
	}
}
