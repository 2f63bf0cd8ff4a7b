// Package tracker holds the current state of every API and of its readers, feeds events to the state machine, and
// lets goroutines wait for a change.
package tracker

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/apis"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/state"
)

// Role says why an API is read.
type Role int

const (
	// Negotiated is an API whose version is found by discovery.
	Negotiated Role = iota
	// Input is an API that admission needs and every kube-apiserver serves at one version.
	Input
	// Parameter is the paramKind of an admission policy.
	Parameter
)

// Mode is the operator's choice for a feature.
type Mode string

// The values of a --negotiate-<feature> flag.
const (
	ModeAuto     Mode = "auto"
	ModeRequired Mode = "required"
	ModeOff      Mode = "off"
)

// FlagName returns the flag that sets a feature's mode.
func FlagName(feature string) string { return "negotiate-" + feature }

// Tracker is the set of APIs of one server. The zero value is empty.
type Tracker struct {
	// OnChange is called, with the lock held, when an API's status changes before Stop. Set it before the first Add.
	OnChange func(old, current Status)

	mu        sync.Mutex // guards these fields, and those of every API and Reader
	apis      []*API
	published Signal // a status has changed
	stoppedAt time.Time
}

// Add starts to track an API. A negotiated one is not asked for until Use is called.
func (t *Tracker) Add(definition apis.API, role Role) *API {
	a := &API{API: definition, Role: role, tracker: t, mode: ModeAuto, readers: map[string]*Reader{}}
	a.discovered = state.State{Phase: state.Unprobed}
	if a.Role != Negotiated {
		a.used = true
		a.discovered = state.Next(a.discovered, state.Probed{Version: a.Versions[0]}, time.Now())
	}
	a.update(func() { t.apis = append(t.apis, a) })
	return a
}

// Remove stops tracking an API.
func (t *Tracker) Remove(a *API) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.apis = slices.DeleteFunc(t.apis, func(other *API) bool { return other == a })
	t.published.Fire()
}

// Stop records that nothing follows kube-apiserver any more. From then on, admission may rely on no reader.
func (t *Tracker) Stop() {
	t.mu.Lock()
	t.stoppedAt = cmp.Or(t.stoppedAt, time.Now())
	all := slices.Clone(t.apis)
	t.mu.Unlock()
	for _, a := range all {
		a.update(func() {})
	}
}

func (t *Tracker) stopped() bool { return !t.stoppedAt.IsZero() }

// Negotiated returns the negotiated APIs, in the order in which they were added.
func (t *Tracker) Negotiated() []*API {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(t.apis), func(a *API) bool { return a.Role != Negotiated })
}

// Lookup returns the negotiated API of a resource, or nil.
func (t *Tracker) Lookup(resource schema.GroupResource) *API {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, a := range t.apis {
		if a.Role == Negotiated && a.GroupResource() == resource {
			return a
		}
	}
	return nil
}

// Changed returns a channel that is closed when a status next changes.
func (t *Tracker) Changed() <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.published.Next()
}

// API is a tracked API.
type API struct {
	apis.API
	Role    Role
	Scope   Scope
	tracker *Tracker

	mode       Mode
	used       bool
	disabled   string      // why the feature is off although the API may have readers
	discovered state.State // the result of discovery's events alone. New readers start from it.
	readers    map[string]*Reader
	moved      Signal // the version in use has changed, or has become known
	wasUsable  bool   // the API has been usable at least once, which is what readiness requires
	needed     bool   // some write depends on this parameter
	replaced   bool   // see SetDemand
	warnings   string
	status     Status
}

// update makes a change under the lock, and publishes its effect.
func (a *API) update(change func()) {
	a.tracker.mu.Lock()
	defer a.tracker.mu.Unlock()
	change()
	if s := a.deciding(); s.Usable() || s.Phase == state.Forbidden && a.Degrades() {
		a.wasUsable = true
	}
	old := a.status
	a.status = a.describe()
	if a.status == old {
		return
	}
	if a.listed(old) || a.listed(a.status) {
		a.tracker.published.Fire()
	}
	if a.tracker.OnChange != nil && !a.tracker.stopped() {
		a.tracker.OnChange(old, a.status)
	}
}

// SetMode sets the operator's choice. Call it before the API has readers.
func (a *API) SetMode(mode Mode) {
	a.update(func() {
		a.mode = mode
		if mode == ModeOff {
			a.discovered = state.State{Phase: state.Off}
		}
	})
}

// Use marks the API as one that the server needs.
func (a *API) Use() { a.update(func() { a.used = true }) }

// PresumeAbsent lets the server become ready while discovery has only negative answers, and waits for more. Admission
// still waits for the outcome.
func (a *API) PresumeAbsent() {
	a.update(func() { a.wasUsable = a.wasUsable || a.discovered.Phase == state.Unprobed })
}

// Active reports whether the API is to be probed.
func (a *API) Active() bool {
	a.tracker.mu.Lock()
	defer a.tracker.mu.Unlock()
	return a.used && a.mode != ModeOff
}

// Disable reports the API as Off for a reason, whatever its readers see. An empty reason undoes that.
func (a *API) Disable(reason string) { a.update(func() { a.disabled = reason }) }

// Degrades reports whether the server treats the API as empty while it lacks permission to read it.
func (a *API) Degrades() bool { return a.Optional && a.mode != ModeRequired }

// Discovered returns what discovery has found, and a channel that is closed when the version in use changes.
func (a *API) Discovered() (state.State, <-chan struct{}) {
	a.tracker.mu.Lock()
	defer a.tracker.mu.Unlock()
	return a.discovered, a.moved.Next()
}

// AwaitVersion is Discovered, but blocks until discovery has answered. The version is "" if the API is absent or off.
func (a *API) AwaitVersion(ctx context.Context) (version string, moved <-chan struct{}, err error) {
	for {
		s, moved := a.Discovered()
		if s.Phase != state.Unprobed {
			return s.Version, moved, nil
		}
		select {
		case <-moved:
		case <-ctx.Done():
			return "", nil, ctx.Err()
		}
	}
}

// Broadcast gives an event of discovery to the API and to each of its readers.
func (a *API) Broadcast(event state.Event) {
	a.update(func() {
		now := time.Now()
		old := a.discovered
		a.discovered = state.Next(old, event, now)
		if _, answered := event.(state.Probed); answered {
			// For an API without readers, a successful probe is enough to clear a failure.
			a.discovered.Failure = ""
			a.discovered.FailedSince = time.Time{}
		}
		for _, r := range a.readers {
			r.state = state.Next(r.state, event, now)
		}
		if a.discovered.Phase != old.Phase || a.discovered.Version != old.Version {
			a.moved.Fire()
		}
	})
}

// Signal is a broadcast notification that can be used in a select. Its owner's lock protects it.
type Signal struct{ ch chan struct{} }

// Next returns a channel that is closed by the next Fire.
func (s *Signal) Next() <-chan struct{} {
	if s.ch == nil {
		s.ch = make(chan struct{})
	}
	return s.ch
}

// Fire wakes the waiters.
func (s *Signal) Fire() {
	if s.ch != nil {
		close(s.ch)
		s.ch = nil
	}
}

// Wakeup wakes one loop. Make it with a buffer of one, so changes that arrive while the loop is busy are coalesced.
type Wakeup chan struct{}

// Send never blocks.
func (w Wakeup) Send() {
	select {
	case w <- struct{}{}:
	default:
	}
}

// Wait blocks until a Send, until the other channel is closed, or until ctx ends.
func (w Wakeup) Wait(ctx context.Context, other <-chan struct{}) {
	select {
	case <-w:
	case <-other:
	case <-ctx.Done():
	}
}
