package state

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

var (
	now     = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	earlier = now.Add(-time.Second)
)

// Every state of the table is in epoch 1, and has had one list if it has a version.
func in(phase Phase, edits ...edit) State {
	s := State{Phase: phase, Epoch: 1, Lists: 1}
	if phase != Off && phase != Unprobed && phase != Absent {
		s.Version = "v1"
	}
	s.Watching = phase == Compiling || phase == Loaded
	for _, edit := range edits {
		edit(&s)
	}
	return s
}

type edit func(*State)

func failing(reason string, since time.Time) edit {
	return func(s *State) {
		s.Watching = false
		s.Failure = reason
		s.FailedSince = since
	}
}

func missing(since time.Time) edit { return func(s *State) { s.MissingSince = since } }
func beta(s *State)                { s.Version = "v1beta1" }
func nextEpoch(s *State)           { s.Epoch++ }
func nextList(s *State)            { s.Lists++ }
func watching(s *State)            { s.Watching = true }

var events = map[string]Event{
	"served":        Probed{Version: "v1"},
	"other version": Probed{Version: "v1beta1"},
	"not served":    Probed{},
	"probe failed":  ProbeFailed{Reason: "new"},
	"listed":        Listed{Epoch: 1},
	"old list":      Listed{Epoch: 0},
	"compiled":      Compiled{List: 1},
	"old compile":   Compiled{List: 0},
	"interrupted":   Interrupted{Reason: "new"},
	"refused":       Refused{Reason: "new"},
}

// Each case is tried with every event. An event that it does not name must change nothing.
func TestEveryTransition(t *testing.T) {
	old := failing("old", earlier)
	fails := failing("new", now)
	failsAgain := failing("new", earlier)
	type changes = map[string]State
	for name, tc := range map[string]struct {
		from State
		want changes
	}{
		"off": {in(Off), nil},
		"unprobed": {in(Unprobed), changes{
			"served":        in(Loading, nextEpoch),
			"other version": in(Loading, nextEpoch, beta),
			"not served":    in(Absent),
			"probe failed":  in(Unprobed, fails),
		}},
		"absent": {in(Absent), changes{
			"served":        in(Loading, nextEpoch),
			"other version": in(Loading, nextEpoch, beta),
			"probe failed":  in(Absent, fails),
		}},
		"absent and stale": {in(Absent, old), changes{
			"served":        in(Loading, nextEpoch),
			"other version": in(Loading, nextEpoch, beta),
			"not served":    in(Absent),
			"probe failed":  in(Absent, failsAgain),
		}},
		"loading": {in(Loading), changes{
			"other version": in(Loading, beta),
			"not served":    in(Loading, missing(now)),
			"probe failed":  in(Loading, fails),
			"listed":        in(Compiling, nextList),
			"interrupted":   in(Loading, fails),
			"refused":       in(Forbidden, nextEpoch, fails),
		}},
		"compiling": {in(Compiling), changes{
			"other version": in(Compiling, beta),
			"not served":    in(Compiling, missing(now)),
			"listed":        in(Compiling, nextList),
			"compiled":      in(Loaded),
			"interrupted":   in(Compiling, fails),
			"refused":       in(Forbidden, nextEpoch, fails),
		}},
		"compiling and interrupted": {in(Compiling, old), changes{
			"other version": in(Compiling, old, beta),
			"not served":    in(Compiling, old, missing(now)),
			"probe failed":  in(Compiling, failsAgain),
			"listed":        in(Compiling, nextList),
			"compiled":      in(Loaded, old),
			"interrupted":   in(Compiling, failsAgain),
			"refused":       in(Forbidden, nextEpoch, failsAgain),
		}},
		"loaded": {in(Loaded), changes{
			"other version": in(Loaded, beta),
			"not served":    in(Loaded, missing(now)),
			"listed":        in(Loaded, nextList),
			"interrupted":   in(Loaded, fails),
			"refused":       in(Forbidden, nextEpoch, fails),
		}},
		"loaded and stale": {in(Loaded, old), changes{
			"other version": in(Loaded, old, beta),
			"not served":    in(Loaded, old, missing(now)),
			"probe failed":  in(Loaded, failsAgain),
			"listed":        in(Loaded, old, nextList, watching),
			"interrupted":   in(Loaded, failsAgain),
			"refused":       in(Forbidden, nextEpoch, failsAgain),
		}},
		"loaded, stale and listed again": {in(Loaded, old, watching), changes{
			"other version": in(Loaded, old, watching, beta),
			"not served":    in(Loaded, old, watching, missing(now)),
			"listed":        in(Loaded, old, watching, nextList),
			"compiled":      in(Loaded),
			"interrupted":   in(Loaded, failsAgain),
			"refused":       in(Forbidden, nextEpoch, failsAgain),
		}},
		"loaded and lately missing": {in(Loaded, missing(earlier)), changes{
			"served":        in(Loaded),
			"other version": in(Loaded, beta),
			"probe failed":  in(Loaded),
			"listed":        in(Loaded, missing(earlier), nextList),
			"interrupted":   in(Loaded, missing(earlier), fails),
			"refused":       in(Forbidden, missing(earlier), nextEpoch, fails),
		}},
		"forbidden": {in(Forbidden, old), changes{
			"other version": in(Forbidden, old, beta),
			"not served":    in(Forbidden, old, missing(now)),
			"listed":        in(Compiling, nextList),
			"refused":       in(Forbidden, failsAgain),
		}},
	} {
		for eventName, event := range events {
			want, changes := tc.want[eventName]
			if !changes {
				want = tc.from
			}
			if diff := cmp.Diff(want, Next(tc.from, event, now)); diff != "" {
				t.Errorf("%s, then %s (-want +got):\n%s", name, eventName, diff)
			}
		}
	}
	for _, phase := range []Phase{Loading, Compiling, Loaded, Forbidden} {
		if got := Next(in(phase, missing(now.Add(-AbsenceGrace))), Probed{}, now); got != in(Absent) {
			t.Errorf("%s, then absent for the grace period: got %+v", phase, got)
		}
	}
}

// world follows a run without the state machine's counters. It numbers events, and remembers when things happened.
type world struct {
	absent, served bool
	missingSince   time.Time
	gapAt          int            // when the API last appeared or was forbidden
	requests       []listRequest  // in flight
	requestedAt    map[uint64]int // of each list that the reader has, by number
	enforcedFrom   int            // when the newest compiled list was requested
}

type listRequest struct {
	epoch uint64
	at    int
}

// event returns a random event. Lists and compilations finish late, and in any order.
func (w *world) event(random *rand.Rand, s State, step int, clock time.Time) Event {
	switch random.IntN(9) {
	case 0:
		if !w.served {
			w.gapAt = step
		}
		w.served = true
		w.absent = false
		w.missingSince = time.Time{}
		return Probed{Version: fmt.Sprint("v", random.IntN(2))}
	case 1:
		if w.missingSince.IsZero() {
			w.missingSince = clock
		}
		if !w.served || clock.Sub(w.missingSince) >= AbsenceGrace {
			w.served = false
			w.absent = true
		}
		return Probed{}
	case 2:
		w.missingSince = time.Time{}
		return ProbeFailed{Reason: "unreachable"}
	case 3:
		if w.served && s.Phase != Forbidden {
			w.gapAt = step
		}
		return Refused{Reason: "forbidden"}
	case 4, 5:
		w.requests = append(w.requests, listRequest{epoch: s.Epoch, at: step})
		i := len(w.requests) - 1 - random.IntN(min(len(w.requests), 3))
		w.requestedAt[s.Lists+1] = w.requests[i].at
		return Listed{Epoch: w.requests[i].epoch}
	case 6, 7:
		list := s.Lists - min(s.Lists, random.Uint64N(2))
		w.enforcedFrom = max(w.enforcedFrom, w.requestedAt[list])
		return Compiled{List: list}
	}
	return Interrupted{Reason: "401"}
}

func TestInvariant(t *testing.T) {
	phases := map[Phase]int{}
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		w := &world{requestedAt: map[uint64]int{}}
		s := State{Phase: Unprobed}
		clock := now
		for step := 1; step <= 200; step++ {
			clock = clock.Add(time.Duration(random.IntN(40)) * time.Second)
			event := w.event(random, s, step, clock)
			next := Next(s, event, clock)
			where := fmt.Sprintf("seed %d, step %d: %+v, then %#v, gives %+v", seed, step, s, event, next)

			if next.Usable() && !w.absent && w.enforcedFrom <= w.gapAt {
				t.Fatalf("usable without a compiled list from after the last gap: %s", where)
			}
			switch event.(type) {
			case Interrupted, ProbeFailed:
				if s.Usable() && !next.Usable() {
					t.Fatalf("an outage made it unusable: %s", where)
				}
			}
			if next.Phase == Loaded && !next.Watching && next.Stale().IsZero() {
				t.Fatalf("no watch is open, and it is not stale: %s", where)
			}
			s = next
			phases[s.Phase]++
		}
	}
	for _, phase := range []Phase{Unprobed, Absent, Loading, Compiling, Loaded, Forbidden} {
		if phases[phase] < 100 {
			t.Errorf("the runs were %s only %d times", phase, phases[phase])
		}
	}
}
