package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/evolution/plan"
)

// world is the run of one seed.
type world struct {
	t      controlplane.T
	etcd   *controlplane.Etcd
	plan   plan.Plan
	random *rand.Rand

	// builds are the plan's releases.
	builds     []*build
	unnumbered *build
	// objects is what clients were told is stored.
	objects map[string]object
	serial  int

	trace []string
	tally struct{ Starts, RefusedStarts, Writes, GatedWrites, Checks, ChecksOfOlderReleases int }
}

func newWorld(t controlplane.T, etcd *controlplane.Etcd, p plan.Plan) *world {
	w := &world{t: t, etcd: etcd, plan: p, random: rand.New(rand.NewPCG(p.Seed, 1)), objects: map[string]object{}}
	w.note("protobuf: %t; the key of the items: %s", p.Protobuf, p.ItemKey)
	for _, r := range p.Releases {
		w.note("%s", r)
	}
	return w
}

func (w *world) note(format string, args ...any) {
	w.trace = append(w.trace, fmt.Sprintf(format, args...))
}

func (w *world) fail(fault plan.Fault, format string, args ...any) {
	w.t.Fatalf("%s: %s", fault, fmt.Sprintf(format, args...))
}

func (w *world) must(err error) { controlplane.Must(w.t, err) }

// next returns a number that the run has not used.
func (w *world) next() int {
	w.serial++
	return w.serial
}

func (w *world) oneIn(n int) bool { return w.random.IntN(n) == 0 }

// await polls finely at first, because a run waits hundreds of times.
func (w *world) await(fault plan.Fault, check func() error) {
	began := time.Now()
	for err := check(); err != nil; err = check() {
		if time.Since(began) > time.Minute || w.t.Context().Err() != nil {
			w.fail(fault, "%v", err)
		}
		time.Sleep(2*time.Millisecond + time.Since(began)/4)
	}
}

// firstBuild returns the index of the first release for which holds is true, or -1.
func (w *world) firstBuild(holds func(*build) bool) int { return slices.IndexFunc(w.builds, holds) }
