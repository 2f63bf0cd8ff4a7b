package storageversion

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apiserver/pkg/storage"
)

func TestEncodingFollowsTheFleetInBothDirections(t *testing.T) {
	f := newFleet(t)
	old := f.start("1.0", "1.0")
	old.createMany(3)
	const metadata = `"generation":7,"managedFields":[{"manager":"m","operation":"Apply","apiVersion":"` + beta + `"}]`
	f.check(old.patch("w0001", `{"metadata":{`+metadata+`}}`))

	held := f.start("1.1", "1.0")
	old.stop()
	f.check(held.create(t.Context(), "during", `{"size":1}`))
	f.wantStored("during", beta) // A finished rollout alone must not end the chance to roll back.

	raised := f.start("1.1", "1.1")
	f.waitReason(agreed, "MixedPreferences")
	held.stop()
	record := f.waitSettled(stable)
	if m := record.Migration; m.Total != 4 || m.Processed != 4 || record.OldestRelease != "1.1" {
		t.Errorf("after the migration: %+v, oldest release %s", m, record.OldestRelease)
	}
	f.wantStored("w0001", stable+`"`, `"count":1`, metadata)

	f.start("1.1", "1.0")
	raised.stop()
	if record := f.waitSettled(beta); record.OldestRelease != "1.0" {
		t.Errorf("after the rollback, the oldest release is %s", record.OldestRelease)
	}
	f.wantStored("w0001", beta, `"size":1`, metadata)
	f.check(f.start("1.0", "1.0").get("w0001"))
}

func TestMigrationLosesNoConcurrentUpdateAndRevivesNothing(t *testing.T) {
	f := newFleet(t)
	old, current := f.start("1.0", "1.0"), f.start("1.1", "1.1")
	old.createMany(2)
	first, second := current.holdBefore("w0000"), current.holdBefore("w0001")
	old.stop()
	first.wait()
	second.wait()
	f.check(current.patch("w0000", `{"spec":{"size":9}}`))
	f.check(current.remove("w0001", storage.DeleteOptions{}))
	first.open()
	second.open()

	f.waitSettled(stable)
	f.wantStored("w0000", `"count":9`)
	if stored := f.raw(f.objectKey("w0001")); stored != "" {
		t.Errorf("the deleted object is back: %s", stored)
	}
}

func TestNextLeaderResumesFromTheCursor(t *testing.T) {
	f := newFleet(t)
	old, leader, successor := f.start("1.0", "1.0"), f.replica("1.1", "1.1"), f.replica("1.1", "1.1")
	leader.options.MigrationQPS = 10 // Pages of ten.
	leader.run().waitServing()
	successor.run().waitServing()
	old.createMany(30)

	stuck := leader.holdBefore("w0015")
	old.stop()
	stuck.wait()
	if m := f.waitReason(migrated, "Migrating").Migration; m.Processed != 10 || m.Total != 30 {
		t.Errorf("in the second page: %+v", m)
	}
	// A pass that began anew would meet this, and would keep the old version in the state.
	f.put(f.objectKey("w0003"), "behind the cursor")
	leader.expire()

	// A scan follows a resumed pass, and does find that object. So this waits for the state, and not for Migrated.
	finished := f.waitRecord("the old version gone", func(r Record) bool { return len(r.State.PersistedVersions) == 1 })
	if m := finished.Migration; m.Processed != 30 {
		t.Errorf("at the end: %+v", m)
	}
	f.wantStored("w0015", stable+`"`)
}

func TestMigrationKeepsToItsRate(t *testing.T) {
	f := newFleet(t)
	old, current := f.start("1.0", "1.0"), f.replica("1.1", "1.1")
	current.options.MigrationQPS = 20
	current.run().waitServing()
	old.createMany(21)
	began := time.Now()
	old.stop()
	f.waitSettled(stable)
	if took := time.Since(began); took < time.Second { // A slow machine only makes it longer.
		t.Errorf("21 objects at 20 a second took %v", took)
	}
}

// The watch cache keeps each rewritten object's predecessor for a while, so the rate of bytes decides the memory.
func TestMigrationOfLargeObjectsKeepsToARateOfBytes(t *testing.T) {
	f := newFleet(t)
	for i := range 5 {
		f.put(f.objectKey(fmt.Sprint(i)), storedWidget(beta, fmt.Sprint(i), `{"color":"`+strings.Repeat("r", 1<<20)+`"}`))
	}
	r := f.replica("1.2", "1.2")
	r.options.MigrationQPS = 200
	began := time.Now()
	r.run()
	f.waitSettled(stable, color)
	if took := time.Since(began); took < 3*time.Second { // A slow machine only makes it longer.
		t.Errorf("5 MiB at 1 MiB a second, after a burst of 2, took %v", took)
	}
}

func TestMigrationSpansPagesAndGivesEachObjectItsOwnRevision(t *testing.T) {
	f := newFleet(t)
	const objects = 1000 + 3
	for i := range objects {
		f.put(f.objectKey(fmt.Sprint(i)), storedWidget(beta, fmt.Sprint(i), `{"size":1}`))
	}
	f.start("1.1", "1.1")
	if m := f.waitSettled(stable).Migration; m.Processed != objects {
		t.Errorf("got %+v, want %d objects", m, objects)
	}
	for _, events := range f.revisions() {
		if len(events) > 1 && strings.HasPrefix(string(events[0].Kv.Key), f.objectKey("")) {
			t.Fatalf("%d objects share a revision", len(events))
		}
	}
}

func TestMigrationKeepsObjectsEncrypted(t *testing.T) {
	f := newFleet(t)
	f.transformer = withKeys("test")

	old, current := f.start("1.0", "1.0"), f.start("1.1", "1.1")
	old.createMany(1)
	before := f.raw(f.objectKey("w0000"))
	old.stop()
	f.waitSettled(stable)
	if after := f.raw(f.objectKey("w0000")); after == before || strings.Contains(after, testGroup) {
		t.Errorf("not rewritten, or in the clear: %q", after)
	}
	f.check(current.get("w0000"))
}

func TestUndecodableObjectBlocksIsNamedAndCanBeDeleted(t *testing.T) {
	for name, stored := range map[string]string{
		"not JSON":      "\x00\xff",
		"empty object":  "{}",
		"another kind":  `{"apiVersion":"v1","kind":"Pod"}`,
		"a wrong type":  `{"apiVersion":"` + beta + `","kind":"Widget","spec":{"size":"big"}}`,
		"a missing key": "k8s:enc:aesgcm:v1:lost:xxxx",
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			old := f.start("1.0", "1.0")
			old.createMany(2)
			f.put(f.objectKey("bad"), stored)
			current := f.start("1.1", "1.1")
			old.stop()

			f.waitRecord("the switch", func(r Record) bool { return r.State.EncodingVersion == stable })
			record := f.waitReason(migrated, "UndecodableObjects")
			if m := record.Migration; m.Blocked != 1 || m.Blockers[0].Object != "bad" || len(record.State.PersistedVersions) != 2 {
				t.Errorf("got %+v and %+v", m, record.State)
			}
			wantText(t, "the condition", meta.FindStatusCondition(record.Conditions, migrated).Message, `"bad"`)
			f.eventually("readiness", func() bool { return current.keeper.checkReady(nil) == nil })
			f.wantStored("w0001", stable+`"`)
			f.check(current.patch("w0000", `{"spec":{"size":2}}`))

			f.check(current.remove("bad", unreadable()))
			if m := f.waitSettled(stable).Migration; m.Blocked != 0 {
				t.Errorf("after the deletion: %+v", m)
			}
		})
	}
}

func TestRecordNamesOnlyTheFirstBlockers(t *testing.T) {
	f := newFleet(t)
	for i := range 20 + 5 {
		f.put(f.objectKey(fmt.Sprint(i)), `{"apiVersion":"`+beta+`","kind":"`+strings.Repeat("x", 5000))
	}
	f.start("1.1", "1.1")
	if m := f.waitReason(migrated, "UndecodableObjects").Migration; m.Blocked != 20+5 || len(m.Blockers) != 20 {
		t.Errorf("%d blocked, %d named", m.Blocked, len(m.Blockers))
	}
}

func storedWidget(apiVersion, name, spec string) string {
	return fmt.Sprintf(`{"kind":"Widget","apiVersion":%q,"metadata":{"name":%q},"spec":%s}`, apiVersion, name, spec)
}
