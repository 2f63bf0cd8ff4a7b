package discovery

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/state"
)

// A probe cannot tell a slow kube-apiserver from one that will never answer. So it decides from the answers that it has
// after each of these times, which count from the first answer, until none is pending.
const (
	// quickTimeout is all that a hanging kube-apiserver adds to the time until the server is ready.
	quickTimeout = 50 * time.Millisecond
	// absenceTimeout applies before an API counts as absent. At startup, writes wait for that decision, so it is
	// well under admission's limit of 5 seconds.
	absenceTimeout = 2 * time.Second
)

// slowHost is the latency beyond which a probe asks for all versions at once, instead of one after another.
const slowHost = 200 * time.Millisecond

// finding is the result of probing one API.
type finding struct {
	version    string
	mixed      bool             // the kube-apiservers disagree, or did within mixedMemory
	incomplete bool             // some answers are pending
	unserved   map[string]tally // the answers for each better version that no kube-apiserver serves
	err        error
}

// probe reports what a survey finds about an API, and reports again as late answers arrive.
func (p *Prober) probe(ctx context.Context, t *target, s *survey) {
	for _, timeout := range []time.Duration{quickTimeout, absenceTimeout, requestTimeout} {
		found := p.choose(t, func(version string) tally { return t.answers(ctx, s, version, timeout) })
		if found.incomplete && found.version == "" && timeout < absenceTimeout {
			t.PresumeAbsent()
			continue
		}
		p.mu.Lock()
		if ctx.Err() == nil {
			p.record(t, found)
		}
		p.mu.Unlock()
		if !found.incomplete {
			return
		}
	}
}

// answers returns what the kube-apiservers say about one version of the API.
func (t *target) answers(ctx context.Context, s *survey, version string, timeout time.Duration) tally {
	askAll := time.AfterFunc(slowHost, func() {
		for _, other := range t.Versions {
			s.discover(t.GroupVersion(other))
		}
	})
	q := s.discover(t.GroupVersion(version))
	q.await(ctx, 0)
	askAll.Stop()

	discovered := q.await(ctx, timeout)
	if len(discovered.answers) == 0 && apierrors.IsForbidden(discovered.err) {
		if listed := s.list(t.API.API, version).await(ctx, timeout); len(listed.answers) > 0 {
			return listed
		}
	}
	return discovered
}

// choose picks the best version that every kube-apiserver that answered serves. Failing that it keeps the version in
// use if any of them serves it, or takes the best that any does.
func (p *Prober) choose(t *target, answersFor func(version string) tally) finding {
	found := finding{unserved: map[string]tally{}}
	current, _ := t.Discovered()
	for _, version := range t.Versions {
		tally := answersFor(version)
		if len(tally.answers) == 0 {
			return finding{err: tally.err}
		}
		found.incomplete = found.incomplete || tally.pending > 0
		serving := tally.serving(t.Resource)
		if serving == 0 {
			found.unserved[version] = tally
			continue
		}
		if !p.disputed(t, version, serving < len(tally.answers)) {
			found.version = version
			return found
		}
		found.mixed = true
		if found.version == "" || version == current.Version {
			found.version = version
		}
	}
	return found
}

// disputed reports whether only some kube-apiservers serve a version, now or within mixedMemory.
func (p *Prober) disputed(t *target, version string, now bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if now {
		t.mixedAt[version] = time.Now()
	}
	return time.Since(t.mixedAt[version]) < mixedMemory
}

// record reports a finding to the tracker. The caller holds the lock.
func (p *Prober) record(t *target, found finding) {
	if found.err != nil {
		t.Broadcast(state.ProbeFailed{Reason: found.err.Error()})
	} else {
		t.Broadcast(state.Probed{Version: found.version})
		if t.undecided {
			t.probed.Fire()
		}
	}
	t.undecided = false
	t.found = found
	t.foundAt = time.Now()
	p.rescheduled.Send()
}
