// Package robustness runs three replicas of mixed releases through an upgrade and a rollback under load and seeded
// faults, and then checks what clients saw against what etcd committed. docs/reliability.md describes it.
package robustness

import (
	"errors"
	"flag"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

var (
	firstSeed = flag.Uint64("first-seed", 1, "the first seed to run")
	seeds     = flag.Uint64("seeds", 1, "how many seeds to run")
	lanes     = flag.Uint64("lanes", 1, "how many seeds to run at once, each on a host and an etcd cluster of its own")
	released  = flag.Bool("released", false, "mix in the binary of the last release, which needs git history")
)

func TestRobustness(t *testing.T) {
	t.Parallel()
	s := &suite{t: t, queue: make(chan uint64, *seeds)}
	s.programs.current = controlplane.Build(t, controlplane.Skewsafe)
	if *released {
		s.programs.released = controlplane.Released(t)
	}
	for i := range *seeds {
		s.queue <- *firstSeed + i
	}
	close(s.queue)

	var running sync.WaitGroup
	for range min(*lanes, *seeds) {
		running.Go(func() {
			for len(s.queue) > 0 {
				if err := controlplane.Run(t.Context(), s.runLane); err != nil {
					t.Errorf("a lane did not start: %v", err)
					return
				}
			}
		})
	}
	running.Wait()
	if testing.Verbose() {
		fmt.Print("\n", s.total.markdown(), "\n") // t.Log would indent it.
	}
}

// suite hands out seeds to lanes, and adds up their counts.
type suite struct {
	t        *testing.T
	programs programs
	queue    chan uint64

	mu    sync.Mutex
	total tally
}

// runLane returns after a seed fails, so that no later seed inherits a broken host or etcd.
func (s *suite) runLane(scope controlplane.T) {
	l := newLane(scope)
	for seed := range s.queue {
		began := time.Now()
		r := l.run(scope.Context(), s.programs, seed)
		if r.err == nil && (r.counts[acknowledged] < 2*coldObjects || r.counts[watchEvents] < 2*coldObjects) {
			r.err = errors.New("too few writes or events to prove anything")
		}
		s.report(seed, r, time.Since(began))
		if r.err != nil {
			return
		}
	}
}

func (s *suite) report(seed uint64, r result, took time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.total.add(r.counts)
	s.total[seedsRun]++
	if r.err == nil {
		s.t.Logf("seed %d passed in %s", seed, took.Round(time.Second))
		return
	}
	s.total[seedsFailed]++
	s.t.Errorf("seed %d failed: %v\n%sThe history and logs are in %s. To repeat the plan: -first-seed=%d",
		seed, r.err, r.steps, r.save(s.t, seed), seed)
}
