package tracker

import (
	"maps"
	"slices"
	"time"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/state"
)

// AdmissionQuery is the query of the reader that feeds admission. If an API has this reader, its status is that
// reader's.
const AdmissionQuery = "admission"

// Reader holds the state of one query of an API. A query is a path and its selectors.
type Reader struct {
	api   *API
	query string

	state state.State
	users int
}

// Open returns the reader of a query. Call Close when the query ends.
func (a *API) Open(query string) (r *Reader) {
	a.update(func() {
		if a.readers[query] == nil {
			a.readers[query] = &Reader{api: a, query: query, state: a.discovered}
		}
		r = a.readers[query]
		r.users++
	})
	return r
}

// Close undoes one Open. After the last one, the reader's failures are no longer reported.
func (r *Reader) Close() {
	r.api.update(func() {
		r.users--
		if r.users == 0 {
			delete(r.api.readers, r.query)
		}
	})
}

// API returns what the reader reads.
func (r *Reader) API() *API { return r.api }

// State returns the reader's state.
func (r *Reader) State() state.State {
	r.api.tracker.mu.Lock()
	defer r.api.tracker.mu.Unlock()
	return r.state
}

// Send gives the reader an event.
func (r *Reader) Send(event state.Event) {
	r.api.update(func() { r.state = state.Next(r.state, event, time.Now()) })
}

// Loaded sends Listed and Compiled at once, for a list that needs no compiling.
func (r *Reader) Loaded(listed state.Listed) {
	r.api.update(func() {
		now := time.Now()
		r.state = state.Next(r.state, listed, now)
		r.state = state.Next(r.state, state.Compiled{List: r.state.Lists}, now)
	})
}

// Check returns "" if admission may rely on the reader. Otherwise it returns the reason, and whether the reader is only
// loading, so that waiting briefly may help.
func (r *Reader) Check() (reason string, transient bool) {
	r.api.tracker.mu.Lock()
	defer r.api.tracker.mu.Unlock()
	reason = r.api.unusable(r.state)
	return reason, reason != "" && !r.state.Usable() && r.state.Failure == "" && !r.api.tracker.stopped()
}

// deciding returns the state that the API's status shows: that of admission, or else of the worst reader.
func (a *API) deciding() state.State {
	if r := a.readers[AdmissionQuery]; r != nil {
		return r.state
	}
	if len(a.readers) == 0 {
		return a.discovered
	}
	var states []state.State
	for _, query := range slices.Sorted(maps.Keys(a.readers)) {
		states = append(states, a.readers[query].state)
	}
	return slices.MaxFunc(states, func(x, y state.State) int { return severity(x) - severity(y) })
}

func severity(s state.State) int {
	switch {
	case s.Phase == state.Forbidden:
		return 3
	case !s.Usable():
		return 2
	case !s.Stale().IsZero():
		return 1
	}
	return 0
}
