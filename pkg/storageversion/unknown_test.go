package storageversion

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/fence"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
)

// forgetful starts an old build, and a new one whose new fields were recorded under the old release.
func forgetful(t *testing.T) (f *fleet, old, current *replica) {
	f = newFleet(t)
	old = f.startOf(binaryWith[oldSpec, oldStatus]().released("1.0"), "1.0", "1.0")
	current = f.replicaOf(binaryWith[newSpec, newStatus]().released("1.0"), "1.0", "1.0")
	current.options.AcceptChangedTypes = true
	return f, old, current.run().waitServing()
}

func (r *replica) waitListed(text string) {
	r.t.Helper()
	r.eventually("a list with "+text, func() bool { list, _ := r.list(); return strings.Contains(list, text) })
}

func TestUndeclaredFieldIsReadAroundReportedAndKept(t *testing.T) {
	f, old, current := forgetful(t)
	f.eventually("readiness", func() bool { return old.keeper.checkReady(nil) == nil })
	events, err := old.store.Watch(t.Context(), storeKey(""), storage.ListOptions{ResourceVersion: "0", Predicate: storage.Everything, Recursive: true})
	f.check(err)
	defer events.Stop()
	f.check(current.create(t.Context(), "a", `{"size":1,"items":[{"name":"x","extra":"1"},{"size":2,"extra":"2"}],"byName":{"k":{"extra":"3"}}}`))
	f.check(current.patch("a", `{"status":{"reason":"4"}}`))
	if event := <-events.ResultChan(); event.Type != watch.Added {
		t.Errorf("the watch got %+v", event)
	}
	old.waitListed(`"size":2`)
	condition := meta.FindStatusCondition(f.waitReason(record.FieldsKnown, "UnknownFields").Conditions, record.FieldsKnown)
	wantText(t, "the condition", condition.Message, "spec.items[*].extra", "spec.resources")

	f.check(errorOf(old.replace("a", `{"spec":{"size":5,"items":[{"size":2},{"name":"x","size":7},{"name":"y"}],"byName":{"k":{"size":8}}}}`)))
	wantText(t, "the new build's read", current.read("a"), `"size":5`, `"byName":{"k":{"size":8,"extra":"3"}}`, `"status":{"reason":"4"}`,
		`"items":[{"size":2,"extra":"2"},{"name":"x","size":7,"extra":"1"},{"name":"y"}]`)
	before := f.revisionOf("a")
	f.check(old.patch("a", `{}`))
	if f.revisionOf("a") != before {
		t.Error("an empty update was stored")
	}
	f.check(old.remove("a", storage.DeleteOptions{}))

	old.stop()
	f.waitRecord("the condition go", func(r Record) bool { return meta.FindStatusCondition(r.Conditions, record.FieldsKnown) == nil })
}

func TestUpdateThatWouldDropAnUndeclaredFieldIsRefusedUntilTheLossIsAccepted(t *testing.T) {
	f, old, current := forgetful(t)
	const changed = `"spec":{"items":[{"size":2}]}`
	for _, name := range []string{"accepted", "deleted"} {
		f.check(current.create(t.Context(), name, `{"items":[{"size":1,"extra":"x"}],"policy":"Never"}`))
		old.waitListed(name) // The update then starts from the cache, whose copy lacks the field.
		wantInvalid(t, errorOf(old.replace(name, `{`+changed+`}`)), "spec.items[*].extra", fence.DropAnnotation+"=spec.items[*].extra")
		f.wantStored(name, `"extra":"x"`)
	}

	f.check(errorOf(old.replace("accepted", `{"metadata":{"annotations":{"`+fence.DropAnnotation+`":"spec.items[*].extra"}},`+changed+`}`)))
	f.wantStored("accepted", `"items":[{"size":2}]`, `"policy":"Never"`)
	warned, err := old.replace("deleted", `{"metadata":{"deletionTimestamp":"2020-01-01T00:00:00Z"},`+changed+`}`)
	f.check(err)
	wantText(t, "the warnings", warned.text, "spec.items[*].extra was dropped")
}

func TestFieldsRemovedBeforeAdoptionAreIgnoredButLaterOnesAreNot(t *testing.T) {
	f := newFleet(t)
	f.put(f.objectKey("a"), storedWidget(beta, "a", `{"size":1,"ancient":{"x":1}}`))
	f.put(f.objectKey("b"), storedWidget(beta, "b", `{"size":1,"older":true}`))
	old := f.start("1.0", "1.0")
	f.check(old.patch("a", `{"spec":{"size":2}}`))
	f.wantStored("a", `"spec":{"size":2}`)
	old.waitListed(`"name":"b"`)
	if unknown := old.keeper.storage.resources[0].UnknownFields(old.entry().WriteRules); len(unknown) > 0 {
		t.Errorf("the replica reports %s", unknown)
	}
	old.stop()

	f.put(f.objectKey("later"), storedWidget(beta, "later", `{"size":1,"recent":true}`))
	r := f.start("1.1", "1.1")
	blockers := f.waitReason(migrated, "UnconvertibleObjects").Migration.Blockers
	wantText(t, "the blockers", fmt.Sprint(blockers), "[{later a rewrite would drop spec.recent")
	f.wantStored("b", `"spec":{"count":1}`)
	wantInvalid(t, r.patch("later", `{"spec":{"size":2}}`), "spec.recent")
	f.wantStored("later", `"recent":true`)
}

func TestReplicaThatIsTooOldFailsEveryReadOfAListedField(t *testing.T) {
	f := newFleet(t)
	old := f.replica("1.1", "1.1")
	old.etcdOptions.EnableWatchCache = false
	old.run().waitServing()
	current := f.start("1.2", "1.2")
	events, err := old.store.Watch(t.Context(), storeKey(""), storage.ListOptions{Predicate: storage.Everything, Recursive: true})
	f.check(err)
	defer events.Stop()
	allowing := current.holdBefore("state/")
	old.expire().wait()
	allowing.open()
	current.waitColorAllowed(true)
	f.check(current.create(t.Context(), "a", red))

	if event := <-events.ResultChan(); event.Type != watch.Error {
		t.Errorf("the watch got %+v", event)
	}
	wantText(t, "a list", fmt.Sprint(errorOf(old.list())), "does not know", color)
}

func TestFieldThatIsDeclaredLateIsFoundByAScan(t *testing.T) {
	f, old, current := forgetful(t)
	f.check(current.create(t.Context(), "a", `{"policy":"Never"}`))
	old.stop()
	current.stop()

	_, fixed := twoReleases()
	r := f.replicaOf(fixed, "1.1", "1.0")
	r.options.AcceptChangedTypes = true
	r.run().waitServing()
	f.check(r.patch("a", `{"spec":{"size":2}}`))
	f.waitRecord("the field on record", func(r Record) bool { return r.OldestRelease == "1.1" })
	f.wantStored("a", `"policy":"Never"`)
}

func TestUndecodableObjectIsReportedWithNoMigrationRunning(t *testing.T) {
	f := newFleet(t)
	r := f.start("1.1", "1.1")
	f.waitSettled(stable)
	f.put(f.objectKey("bad"), "?")
	wantText(t, "the blockers", fmt.Sprint(f.waitReason(migrated, "UndecodableObjects").Migration.Blockers), "bad")
	f.check(r.remove("bad", unreadable()))
	f.waitSettled(stable)
}

func TestScanOnRequestFindsWhatWasWrittenBehindTheServer(t *testing.T) {
	f := newFleetWithQuota(t, 0)
	r := f.start("1.1", "1.1")
	f.waitSettled(stable)
	f.put(f.objectKey("restored"), storedWidget(beta, "restored", `{"size":3}`))
	f.check(r.keeper.coordinator.RequestScan(t.Context(), widgets))
	f.eventually("the rewrite", func() bool { return strings.Contains(f.raw(f.objectKey("restored")), `"count":3`) })
}
