package storageversion

import (
	"encoding/json"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
)

func TestReleaseThatCannotReadWhatIsStoredNeverServes(t *testing.T) {
	for name, c := range map[string]struct {
		wrote, starts [2]string
		words         []string
	}{
		"too old":           {[2]string{"1.1", "1.1"}, [2]string{"1.0", "1.0"}, []string{stable, "the newer release", "--min-compatibility-version=widgetry=1.0"}},
		"dropped a version": {[2]string{"1.0", "1.0"}, [2]string{"1.3", "1.2"}, []string{beta, "the previous release", "--min-compatibility-version=widgetry=1.2"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			writer := f.start(c.wrote[0], c.wrote[1])
			writer.createMany(1)
			writer.stop()
			before := f.raw(f.stateKey())

			refused := f.replica(c.starts[0], c.starts[1]).run()
			refused.wantRefusal(c.words...)
			if refused.served() || f.raw(f.stateKey()) != before {
				t.Fatal("it served, or changed the record")
			}

			// Do as the message says.
			bridge := f.start("1.2", c.starts[1])
			support := bridge.keeper.coordinator.View().Members[testGroup][0].Resources["widgets"]
			f.waitSettled(support.PreferredVersion, support.AllowedFields...)
			f.check(f.start(c.starts[0], c.starts[1]).get("w0000"))
		})
	}
}

func TestUnknownOrDamagedStateIsRefusedAndLeftAlone(t *testing.T) {
	for name, state := range map[string]string{
		"later format": `{"format":2,"encoding":"` + stable + `","persisted":["` + stable + `"]}`,
		"not JSON":     "?",
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			running := f.start("1.1", "1.1")
			f.put(f.stateKey(), state)
			running.wantRefusal("later format", "--min-compatibility-version=widgetry=1.1")
			starting := f.replica("1.1", "1.1").run()
			starting.wantRefusal("later format")
			if starting.served() || f.raw(f.stateKey()) != state {
				t.Error("it served, or rewrote the record")
			}
		})
	}
}

func TestDataFromBeforeAdoptionIsFoundAndRecorded(t *testing.T) {
	f := newFleet(t)
	f.put(f.objectKey("a"), storedWidget(stable, "a", `{"count":1}`))
	f.put(f.objectKey("b"), storedWidget(beta, "b", red))
	f.replica("1.0", "1.0").run().wantRefusal(stable)
	if state := f.raw(f.stateKey()); state != "" {
		t.Fatalf("a release that was refused left the record %s", state)
	}

	f.start("1.2", "1.0")
	f.waitReason(migrated, "FieldsInUse")
	for _, events := range f.revisions() {
		if kv := events[len(events)-1].Kv; string(kv.Key) == f.stateKey() {
			wantText(t, "the first state", string(kv.Value), `"encoding":"`+beta, `"persisted":["`+stable+`","`+beta+`"]`, `"persistedFields":["`+color)
			break
		}
	}
	f.wantStored("a", beta)
}

func TestMemberKeyHasAShortLeaseAndGoesAtShutdown(t *testing.T) {
	f := newFleet(t)
	r := f.start("1.1", "1.1")
	lease, err := f.etcd.TimeToLive(t.Context(), clientv3.LeaseID(r.member().Lease))
	f.check(err)
	if lease.GrantedTTL > 15 {
		t.Errorf("the lease lasts %d s", lease.GrantedTTL)
	}

	joined := r.member().CreateRevision
	r.keeper.SetDetails(json.RawMessage(`{"note":"hello"}`))
	f.eventually("the details", func() bool { return strings.Contains(f.raw(r.memberKey()), "hello") })
	if r.member().CreateRevision != joined {
		t.Error("new details fenced the replica's writes")
	}
	r.stop()
	if member := f.raw(r.memberKey()); member != "" {
		t.Errorf("after shutdown: %s", member)
	}
}

func TestLostRecordIsWrittenAgain(t *testing.T) {
	f := newFleet(t)
	r := f.start("1.1", "1.1")
	r.createMany(1)
	f.put(f.root()+"records/widgets", "damaged")
	f.waitSettled(stable)
	_, err := f.etcd.Delete(t.Context(), f.root(), clientv3.WithPrefix())
	f.check(err)
	f.waitSettled(stable)
	f.check(r.create(t.Context(), "after", `{"size":1}`))
}

func TestUnreadableMemberBlocksASwitch(t *testing.T) {
	f := newFleet(t)
	old := f.start("1.0", "1.0")
	f.start("1.1", "1.1")
	f.put(f.root()+"members/stranger", "?")
	old.stop()
	if record := f.waitReason(agreed, "UnreadableMember"); record.State.EncodingVersion != beta {
		t.Errorf("switched to %s", record.State.EncodingVersion)
	}
}
