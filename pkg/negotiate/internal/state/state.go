// Package state is the state machine of one reader of one kube-apiserver API. It is pure: no I/O, clock or lock.
//
// Its invariant is that [State.Usable] is true only if the API is absent or off, or if the reader has compiled a
// complete list that was taken after the API last appeared or stopped being forbidden. During an outage the reader
// stays usable with the objects that it has, and [State.Stale] returns when the outage began.
package state

import "time"

// AbsenceGrace is how long discovery must keep reporting an API as absent before its objects are dropped.
const AbsenceGrace = time.Minute

// WatchEnded is the Failure between the end of a watch and the next list.
const WatchEnded = "the watch ended, and the server is listing again"

// Phase is a reader's progress in loading its API.
type Phase string

const (
	// Off means that the operator has switched the API off. No event changes that.
	Off Phase = "Off"
	// Unprobed means that discovery has not yet said whether the API is served.
	Unprobed Phase = "Unprobed"
	// Absent means that no usable version is served.
	Absent Phase = "Absent"
	// Loading means that the API is served, and the reader has no list yet.
	Loading Phase = "Loading"
	// Compiling means that the reader has a list, which is not yet in effect.
	Compiling Phase = "Compiling"
	// Loaded means that a complete list is in effect.
	Loaded Phase = "Loaded"
	// Forbidden means that the API is served, and the reader may not list or watch it.
	Forbidden Phase = "Forbidden"
)

// State is all that is known about one reader.
type State struct {
	Phase Phase
	// Version is the version in use, or "" for none.
	Version string
	// Epoch counts how often the API has appeared or become forbidden. A list from an earlier epoch is ignored.
	Epoch uint64
	// Lists counts the lists that were accepted.
	Lists uint64
	// Watching is true from a list until its watch is interrupted.
	Watching bool
	// Failure is the latest reason why the reader is not up to date, and FailedSince the time of the first one.
	Failure     string
	FailedSince time.Time
	// MissingSince is when discovery began to report the version in use as absent.
	MissingSince time.Time
}

// Usable reports whether a decision may be based on what the reader holds.
func (s State) Usable() bool {
	return s.Phase == Loaded || s.Phase == Absent || s.Phase == Off
}

// Stale returns since when a usable reader may have missed changes, or the zero time if it is up to date.
func (s State) Stale() time.Time {
	switch {
	case !s.Usable():
		return time.Time{}
	case !s.FailedSince.IsZero():
		return s.FailedSince
	}
	return s.MissingSince
}

// Event is something that discovery or the reader has observed.
type Event interface{ isEvent() }

type (
	// Probed is a successful probe of discovery. Version is "" if none is served.
	Probed struct{ Version string }
	// ProbeFailed is a probe of discovery that failed.
	ProbeFailed struct{ Reason string }
	// Listed is a complete list with an open watch. Epoch is State.Epoch from before the list was requested.
	Listed struct{ Epoch uint64 }
	// Compiled means that the list with this number, a value of State.Lists, is in effect.
	Compiled struct{ List uint64 }
	// Interrupted is a broken watch, or a failed list or watch that is not a confirmed 403.
	Interrupted struct{ Reason string }
	// Refused is a confirmed 403.
	Refused struct{ Reason string }
)

func (Probed) isEvent()      {}
func (ProbeFailed) isEvent() {}
func (Listed) isEvent()      {}
func (Compiled) isEvent()    {}
func (Interrupted) isEvent() {}
func (Refused) isEvent()     {}

// Next returns the state after an event.
func Next(s State, event Event, now time.Time) State {
	if s.Phase == Off {
		return s
	}
	switch event := event.(type) {
	case Probed:
		return s.probed(event.Version, now)
	case ProbeFailed:
		// The grace period counts only uninterrupted absence.
		s.MissingSince = time.Time{}
		if s.Watching || s.Phase == Forbidden {
			return s
		}
		return s.failed(event.Reason, now)
	}
	if s.Version == "" {
		return s // Any other event is a late one, from a version that is no longer served.
	}
	switch event := event.(type) {
	case Listed:
		return s.listed(event.Epoch)
	case Compiled:
		return s.compiled(event.List)
	case Interrupted:
		if s.Phase == Forbidden {
			return s // Only a successful list ends a 403.
		}
		s.Watching = false
		return s.failed(event.Reason, now)
	case Refused:
		if s.Phase != Forbidden {
			s.Phase = Forbidden
			s.Epoch++
		}
		s.Watching = false
		return s.failed(event.Reason, now)
	}
	return s
}

func (s State) probed(version string, now time.Time) State {
	switch {
	case version != "" && s.Version == "":
		return State{Phase: Loading, Version: version, Epoch: s.Epoch + 1, Lists: s.Lists}
	case version != "":
		s.Version = version
		s.MissingSince = time.Time{}
		return s
	case s.Version != "" && s.MissingSince.IsZero():
		s.MissingSince = now
		return s
	case s.Version != "" && now.Sub(s.MissingSince) < AbsenceGrace:
		return s
	}
	return State{Phase: Absent, Epoch: s.Epoch, Lists: s.Lists}
}

func (s State) listed(epoch uint64) State {
	if epoch != s.Epoch {
		return s
	}
	s.Lists++
	s.Watching = true
	if s.Phase == Loaded {
		return s // The previous list stays in effect, and stale, until this one is compiled.
	}
	s.Phase = Compiling
	return s.recovered()
}

func (s State) compiled(list uint64) State {
	if list != s.Lists || s.Phase != Compiling && s.Phase != Loaded {
		return s
	}
	s.Phase = Loaded
	if !s.Watching {
		return s
	}
	return s.recovered()
}

func (s State) failed(reason string, now time.Time) State {
	s.Failure = reason
	if s.FailedSince.IsZero() {
		s.FailedSince = now
	}
	return s
}

func (s State) recovered() State {
	s.Failure = ""
	s.FailedSince = time.Time{}
	return s
}
