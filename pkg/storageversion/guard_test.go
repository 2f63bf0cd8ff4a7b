package storageversion

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/storage"
)

// Each of the first five tests reproduces the race that one part of the protocol prevents. Without that part the test
// fails, at the latest when its fleet checks the invariants.

// A write is conditional on the epoch.
func TestWriteHeldUntilAfterAMigrationIsNotStoredInTheOldEncoding(t *testing.T) {
	f := newFleet(t)
	old, current := f.start("1.0", "1.0"), f.start("1.1", "1.1")
	f.check(old.create(t.Context(), "earlier", `{"size":1}`))

	held := current.holdBefore("/widgets/late")
	created := inBackground(func() error { return current.create(t.Context(), "late", `{"size":2}`) })
	held.wait()
	old.stop()
	f.waitSettled(stable)
	held.open()

	f.check(created())
	f.wantStored("late", stable+`"`, `"count":2`)
}

// The encoder and the guard come from one snapshot.
func TestUpdateThatBeganBeforeASwitchDoesNotPassTheGuardOfAfter(t *testing.T) {
	f := newFleet(t)
	old, current := f.start("1.0", "1.0"), f.start("1.1", "1.1")
	f.check(old.create(t.Context(), "a", `{"size":1}`))

	migration, update := current.holdBefore("/widgets/a"), f.newGate()
	patched := inBackground(func() error { return current.patch("a", `{"spec":{"size":2}}`, update.pass) })
	update.wait()
	old.stop()
	migration.wait() // The replica has seen the switch, and the object is still as the update read it.
	update.open()

	f.check(patched())
	f.wantStored("a", stable+`"`, `"count":2`)
	migration.open()
	f.waitSettled(stable)
	f.wantStored("a", `"count":2`)
}

// A join is conditional on the epoch.
func TestJoinThatWasCheckedBeforeASwitchDoesNotLandAfterIt(t *testing.T) {
	f := newFleet(t)
	first := f.start("1.0", "1.0")
	f.start("1.1", "1.1")

	late := f.replica("1.0", "1.0")
	join := late.holdBefore("members/")
	late.run()
	join.wait()
	first.stop()
	f.waitSettled(stable)
	join.open()

	late.wantRefusal(stable)
	if late.served() {
		t.Error("the replica served")
	}
}

// A switch of the storage version is conditional on no replica having joined.
func TestSwitchThatWasAgreedBeforeAJoinDoesNotLandAfterIt(t *testing.T) {
	f := newFleet(t)
	first, current := f.start("1.0", "1.0"), f.start("1.1", "1.1")

	switching := current.holdBefore("state/")
	landed := current.holdAfter("state/")
	first.stop()
	switching.wait()
	late := f.start("1.0", "1.0")
	switching.open()
	landed.wait()
	landed.open()

	f.check(late.create(t.Context(), "a", `{"size":1}`))
	f.wantStored("a", beta)
	f.waitReason(agreed, "MixedPreferences")
}

// The end of a migration is conditional on the epoch, not on the name of the storage version.
func TestMigrationDoesNotFinishAcrossASwitchAwayAndBack(t *testing.T) {
	f := newFleet(t)
	old, slow := f.start("1.0", "1.0"), f.start("1.1", "1.1")
	f.check(old.create(t.Context(), "a", `{"size":1}`))

	lastRewrite := slow.holdAfter("/widgets/a")
	old.stop()
	lastRewrite.wait()
	rejoin := slow.expire()
	back := f.start("1.1", "1.0")
	f.waitSettled(beta)
	back.stop()
	rejoin.open()
	f.eventually("the switch back", func() bool {
		e := slow.entry()
		return e.EncodingVersion == stable && slices.Equal(e.PersistedVersions, []string{beta, stable}) && strings.Contains(f.raw(f.stateKey()), `"encoding":"`+stable+`"`)
	})
	f.wantStored("a", beta)
	lastRewrite.open()

	f.waitSettled(stable)
	f.wantStored("a", stable+`"`)
}

func TestExpiredReplicaReadsAndDeletesButStoresNothing(t *testing.T) {
	f := newFleet(t)
	r := f.start("1.1", "1.1")
	f.check(r.create(t.Context(), "a", `{"size":1}`))
	rejoin := r.expire()
	rejoin.wait()

	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
	defer cancel()
	f.check(r.get("a"))
	err := r.create(ctx, "b", `{"size":1}`)
	if delay, _ := apierrors.SuggestsClientDelay(err); !apierrors.IsServiceUnavailable(err) || delay != 1 {
		t.Errorf("got %v, want a 503 with Retry-After", err)
	}
	f.check(r.remove("a", storage.DeleteOptions{}))
	if f.raw(f.objectKey("a")) != "" || f.raw(f.objectKey("b")) != "" {
		t.Error("the delete was not stored, or the refused create was")
	}

	waiting := inBackground(func() error { return r.create(t.Context(), "b", `{"size":1}`) })
	rejoin.open()
	f.check(waiting())
}

func TestWriteBeforeJoiningWaitsForIt(t *testing.T) {
	f := newFleet(t)
	r := f.replica("1.1", "1.1")
	f.check(r.build())
	wantText(t, "readiness", fmt.Sprint(r.keeper.checkReady(nil)), "has not joined")

	created := inBackground(func() error { return r.create(t.Context(), "a", `{"size":1}`) })
	r.run()
	f.check(created())
	f.eventually("readiness", func() bool { return r.keeper.checkReady(nil) == nil })
}

func TestConflictsAreNotTakenForFences(t *testing.T) {
	f := newFleet(t)
	r := f.start("1.1", "1.1")
	f.check(r.create(t.Context(), "a", `{"size":1}`))
	if err := r.create(t.Context(), "a", `{"size":1}`); !storage.IsExist(err) {
		t.Errorf("a second create: got %v, want AlreadyExists", err)
	}

	held := r.holdBefore("/widgets/a")
	patched := inBackground(func() error { return r.patch("a", `{"spec":{"size":2}}`) })
	held.wait()
	f.check(r.patch("a", `{"metadata":{"labels":{"k":"v"}}}`))
	held.open()
	f.check(patched())
	f.wantStored("a", `"count":2`, `"k":"v"`)
}
