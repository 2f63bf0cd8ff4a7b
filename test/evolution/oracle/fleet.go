package main

import (
	"cmp"
	"fmt"
	"net/http"
	"path"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/skewsafe/skewsafe/test/evolution/plan"
	"github.com/skewsafe/skewsafe/test/evolution/widgets"
)

// fleet is the replicas of one seed, and their operator.
type fleet struct {
	*world
	prefix string
	live   []*replica
	// highest is the latest release that has ever run.
	highest *build
	// promised is the oldest release to which the operator expects an ordinary rollback.
	promised int
	// encoding is the storage version at the last check, and converted is true if it has ever changed.
	encoding  string
	converted bool
}

func newFleet(w *world) *fleet {
	return &fleet{world: w, prefix: fmt.Sprint("/seed-", w.plan.Seed)}
}

func byRelease(a, b *replica) int { return cmp.Compare(a.index, b.index) }

func (f *fleet) newest() *replica { return slices.MaxFunc(f.live, byRelease) }

// evolve takes the fleet through the releases, with a detour after each rollout.
func (f *fleet) evolve() {
	const rounds = 8
	first := f.builds[0]
	if f.plan.Seed%4 == 3 {
		first = f.builds[1]
	}
	f.install(first)
	for range rounds {
		step := plan.Pick(f.random, []int{1, 1, 1, 2})
		next := f.builds[min(f.newest().index+step, len(f.builds)-1)]
		if !f.rollOut(next, nil) {
			f.finalize()
		}
		earlier := f.builds[max(0, f.newest().index-1-f.random.IntN(2))]
		switch f.random.IntN(7) {
		case 0:
			f.rollOut(earlier, nil)
		case 1:
			f.rollOut(f.newest().build, nil)
		case 2:
			f.rollOut(f.newest().build, plan.Pick(f.random, f.builds[:f.newest().index+1]))
		case 3, 4:
			f.finalize()
		case 5:
			f.finalize()
			f.rollBack(earlier)
		case 6:
			f.finalize()
			f.rollOut(f.newest().build, earlier)
		}
	}
	f.stopAllBut(0)
	if f.tally.ChecksOfOlderReleases == 0 || f.tally.GatedWrites == 0 {
		f.t.Fatalf("the run has tested too little: %+v", f.tally)
	}
}

// install starts the first replica, whose whole API must work at once.
func (f *fleet) install(b *build) {
	f.highest = b
	f.promised = b.index
	f.join(b, nil, b.index)
	if err := f.newest().create(func(slot, any) bool { return true }); err != nil {
		f.fail(plan.NeedlessRefusal, "a new installation: %v", err)
	}
	f.exercise()
}

// rollOut replaces the replicas, or stops halfway. It returns false if the release rightly refuses to start.
func (f *fleet) rollOut(b, minimum *build) bool {
	before := f.newest().build
	lowest := slices.MinFunc(f.live, byRelease).index
	byDefault := minimum == nil && !slices.ContainsFunc(f.live, func(r *replica) bool { return r.minimum != nil })
	finalizesPrevious := byDefault && b.index > f.highest.index
	if f.oneIn(5) {
		lowest = f.live[len(f.live)-1].index
		f.stopAllBut(0)
	}
	if !f.join(b, minimum, lowest) {
		if len(f.live) == 0 {
			f.join(before, nil, lowest)
		}
		return false
	}
	f.exercise()
	if len(f.live) > 2 || (len(f.live) == 2 && !f.oneIn(4)) {
		f.stopAllBut(1)
		if finalizesPrevious {
			f.wantAllowed(lowest)
		}
		f.exercise()
	}
	return true
}

// join adds a replica. lowest is the lowest release that runs, or else the last that ran.
func (f *fleet) join(b, minimum *build, lowest int) bool {
	flag := "the default minimum"
	if minimum != nil {
		flag = "the minimum " + minimum.Number()
	}
	f.note("%s starts, with %s.", b.Number(), flag)
	mayRefuse := f.mayRefuse(b)
	r, err := f.start(b, settings{prefix: f.prefix, minimum: minimum, watchCache: !f.oneIn(4)})
	if err != nil {
		f.note("It refuses: %v", err)
		f.tally.RefusedStarts++
		if !mayRefuse && !f.mayRefuse(b) {
			f.fail(plan.CannotStart, "%s: %v", b.Number(), err)
		}
		return false
	}
	f.tally.Starts++
	f.live = append(f.live, r)
	if b.index > f.highest.index {
		f.highest = b
	}
	// The next rollout finalizes the one before, and so does the flag. Nothing else does.
	if b.index > lowest {
		f.promised = max(f.promised, lowest)
	}
	if minimum != nil {
		f.promised = max(f.promised, minimum.index)
	}
	if b.Number() == f.unnumbered.Number() {
		f.wantUnnumberedRefused()
	}
	return true
}

// mayRefuse reports whether the record rules out a release, or lists a version that it has dropped.
func (f *fleet) mayRefuse(b *build) bool {
	record := f.snapshot().record
	lacks := func(apiVersion string) bool { return !slices.Contains(b.Versions, path.Base(apiVersion)) }
	return record.OldestRelease != "" &&
		(b.index < f.indexOf(record.OldestRelease) || slices.ContainsFunc(record.State.PersistedVersions, lacks))
}

func (f *fleet) wantUnnumberedRefused() {
	if _, err := f.start(f.unnumbered, settings{prefix: f.prefix}); err == nil {
		f.fail(plan.NotRefused, "a second build starts as %s", f.unnumbered.Release)
	}
}

// stopAllBut stops the replicas in the order in which they started, until n remain.
func (f *fleet) stopAllBut(n int) {
	for len(f.live) > n {
		f.note("%s stops.", f.live[0].Number())
		f.live[0].stop()
		f.live = f.live[1:]
	}
}

// exercise writes through every replica, while any migration runs, and then judges the record.
func (f *fleet) exercise() {
	const writes = 12
	for range writes {
		plan.Pick(f.random, f.live).writeAtRandom()
	}
	for _, name := range f.names() {
		plan.Pick(f.random, f.live).touch(name)
	}
	f.checkRoutes()
	f.check()
}

// restartWith replaces every replica with one of the newest release.
func (f *fleet) restartWith(minimum *build) *replica {
	if !f.join(f.newest().build, minimum, slices.MinFunc(f.live, byRelease).index) {
		f.fail(plan.CannotStart, "a second replica of %s is refused", f.newest().Number())
	}
	f.stopAllBut(1)
	return f.live[0]
}

// finalize raises the minimum to the newest release, after which its whole API must work.
func (f *fleet) finalize() {
	r := f.restartWith(f.newest().build)
	f.await(plan.Stuck, func() error {
		record := f.snapshot().record
		if path.Base(record.State.EncodingVersion) != r.Versions[len(r.Versions)-1] ||
			len(record.State.PersistedVersions) > 1 || !meta.IsStatusConditionTrue(record.Conditions, "Agreed") {
			return fmt.Errorf("the record is %+v", record)
		}
		return nil
	})
	f.wantAllowed(r.index)
	f.exercise()
}

// wantAllowed waits until the only replica accepts what the releases up to a finalized one have added.
func (f *fleet) wantAllowed(finalized int) {
	r := f.live[0]
	name := plan.Pick(f.random, f.names())
	for _, s := range r.slots() {
		field, _ := r.Field(s.field)
		content := f.newContent(field, f.objects[name][s].content)
		if since := f.since(s.field, content); since > 0 && since <= finalized {
			f.await(plan.NeedlessRefusal, func() error { return r.set(name, s, content) })
		}
	}
}

// rollBack follows the manual: it removes what the target lacks, lowers the minimum, waits, and rolls the target out.
func (f *fleet) rollBack(target *build) {
	for _, name := range f.names() {
		for _, s := range f.newest().slots() {
			if content := f.objects[name][s].content; content != nil && f.since(s.field, content) > target.index {
				f.must(f.newest().set(name, s, nil))
			}
		}
	}
	r := f.restartWith(target)
	scan := path.Join("/apis", widgets.Kind.Group, r.anyVersion(), "storagestatus", "widgets", "scan")
	r.mustSucceed(r.do(request{method: http.MethodPost, path: scan}))

	// Nothing brings back the values of a removed field, or the field owners of a dropped version.
	anyField := func(plan.Field) bool { return true }
	f.promised = max(target.index, f.lastRemoval(f.highest, anyField), f.lastDrop(f.highest))
	f.await(plan.LostRollback, func() error {
		if record := f.snapshot().record; f.indexOf(record.OldestRelease) > f.promised {
			return fmt.Errorf("the record does not return to %s: %+v", f.builds[f.promised].Number(), record)
		}
		return nil
	})
	f.exercise()
	f.rollOut(target, nil)
}
