package storageversion

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/storage"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/coordinator"
)

const (
	smallQuota = 4 << 20
	noSpace    = "database space exceeded"
)

// fill writes until etcd raises its alarm.
func (f *fleet) fill() {
	f.eventually("a full etcd", func() bool {
		_, err := f.etcd.Put(f.t.Context(), "/ballast", strings.Repeat("x", 200_000))
		return coordinator.IsFull(err)
	})
}

// compact does what the API server's compactor does every 5 minutes.
func (f *fleet) compact() {
	response, err := f.etcd.Get(f.t.Context(), "/ballast")
	f.check(err)
	_, _ = f.etcd.Compact(f.t.Context(), response.Header.Revision, clientv3.WithCompactPhysical()) // Fails if nothing is new.
}

// recoverSpace does what an operator does.
func (f *fleet) recoverSpace() {
	f.compact()
	_, err := f.etcd.Defragment(f.t.Context(), f.etcd.Endpoints()[0])
	f.check(err)
	_, err = f.etcd.AlarmDisarm(f.t.Context(), &clientv3.AlarmMember{})
	f.check(err)
}

func TestFullEtcdLeavesReadsAndDeletesWorking(t *testing.T) {
	for name, before := range map[string]func(*fleet){
		"with a record": func(f *fleet) { f.start("1.1", "1.1").stop() },
		"at adoption":   func(*fleet) {},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleetWithQuota(t, smallQuota)
			before(f)
			for _, name := range []string{"a", "b"} {
				f.put(f.objectKey(name), storedWidget(stable, name, `{"count":1}`)+"\n")
			}
			f.fill()

			r := f.start("1.1", "1.1")
			f.eventually("readiness", func() bool { return r.keeper.checkReady(nil) == nil })
			r.waitListed(`"name":"b"`)
			f.check(r.remove("a", storage.DeleteOptions{}))
			f.check(r.patch("b", `{}`))
			for _, err := range []error{r.create(t.Context(), "c", `{"size":1}`), r.patch("b", `{"spec":{"size":2}}`)} {
				// With Retry-After, client-go would keep its caller waiting for ten more attempts.
				if _, retry := apierrors.SuggestsClientDelay(err); !apierrors.IsServiceUnavailable(err) || retry {
					t.Errorf("got %#v, want a 503 without Retry-After", err)
				}
				wantText(t, "the error", fmt.Sprint(err), noSpace)
			}
			status := r.keeper.status(t.Context(), testGroup)
			wantText(t, "the status", jsonOf(status), noSpace, `"encoding":"`+stable)

			f.recoverSpace()
			f.check(r.create(t.Context(), "c", `{"size":1}`))
			f.waitSettled(stable)
		})
	}
}

func TestFullEtcdStillRefusesAReleaseThatCannotReadIt(t *testing.T) {
	f := newFleetWithQuota(t, smallQuota)
	f.start("1.1", "1.1").stop()
	f.fill()
	f.replica("1.0", "1.0").run().wantRefusal(stable)
}

func TestFailedUpdateOfTheDetailsKeepsTheLease(t *testing.T) {
	f := newFleetWithQuota(t, smallQuota)
	r := f.start("1.1", "1.1")
	member := r.member()
	f.fill()
	failed := r.holdAfter("members/")
	r.keeper.SetDetails(json.RawMessage(`"hello"`))
	failed.wait()
	failed.open()
	wantText(t, "a write", fmt.Sprint(r.create(t.Context(), "a", `{"size":1}`)), noSpace)
	wantText(t, "the status", r.keeper.status(t.Context(), testGroup).WriteError, noSpace)

	f.recoverSpace()
	f.eventually("the details", func() bool { return strings.Contains(string(r.member().Value), "hello") })
	if now := r.member(); now.Lease != member.Lease || now.CreateRevision != member.CreateRevision {
		t.Error("the replica gave up its lease")
	}
}

// putLargeWidgets stores widgets of 20 kB in the beta version.
func (f *fleet) putLargeWidgets(objects int) {
	// Writing in random order puts migrated and unmigrated objects in the same pages, which a compaction must copy.
	for _, i := range rand.New(rand.NewPCG(1, 1)).Perm(objects) {
		f.put(f.objectKey(fmt.Sprint(i)), storedWidget(beta, fmt.Sprint(i), `{"color":"`+strings.Repeat("r", 20_000)+`"}`))
	}
	f.compact() // This commits the writes, so that etcd reports their size.
}

func TestMigrationPausesInsteadOfFillingEtcd(t *testing.T) {
	const objects = 125 // Over 60% of the quota, so the migration needs several rounds.
	f := newFleetWithQuota(t, smallQuota)
	f.putLargeWidgets(objects)
	r := f.start("1.2", "1.2")
	if m := f.waitReason(migrated, "EtcdNearQuota").Migration; m != nil && m.Processed == objects {
		t.Fatalf("it paused at the end: %+v", m)
	}
	f.check(r.create(t.Context(), "meanwhile", `{"size":1}`))

	f.eventually("the migration", func() bool {
		f.put("/compact_rev_key", "") // The compactor writes too, and only a write lets etcd reuse freed pages.
		f.compact()
		// Compaction copies pages, which in so small a database can take the file itself near the quota.
		if strings.Contains(r.entry().Record.Cursor.Waiting.Message, "defragment") {
			f.check(errorOf(f.etcd.Defragment(t.Context(), f.etcd.Endpoints()[0])))
		}
		return len(r.entry().PersistedVersions) == 1
	})
	alarms, err := f.etcd.AlarmList(t.Context())
	f.check(err)
	if len(alarms.Alarms) > 0 {
		t.Errorf("etcd raised %s", etcdserverpb.AlarmType_NOSPACE)
	}
}

func TestMigrationWithoutSpaceGivesTheSizesAndAFixThatWorks(t *testing.T) {
	f := newFleetWithQuota(t, 4*smallQuota)
	f.putLargeWidgets(100)
	r := f.replica("1.2", "1.2")
	f.check(r.build())
	space, err := r.keeper.etcd.Space(t.Context())
	f.check(err)
	r = f.replica("1.2", "1.2")
	r.options.EtcdQuotaBytes = space.Size*100/98 + 100_000
	r.run().waitServing()
	compactUntil := func(what string, condition func() bool) {
		f.eventually(what, func() bool {
			f.compact()
			return condition()
		})
	}
	var message string
	compactUntil("a pause that no compaction ends", func() bool {
		message = r.entry().Record.Cursor.Waiting.Message
		return strings.Contains(message, "Delete objects")
	})
	wantText(t, "the message", message, "MiB is in use", "its quota is 2.", "--storage-migration-etcd-quota")

	f.check(errorOf(f.etcd.Delete(t.Context(), f.objectKey("2"), clientv3.WithRange(f.objectKey("99")))))
	f.recoverSpace()
	compactUntil("the migration", func() bool { return len(r.entry().PersistedVersions) == 1 })
}
