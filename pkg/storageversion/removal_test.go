package storageversion

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
)

const label = `{"metadata":{"labels":{"k":"v"}}}`

// shrinking returns the builds of 1.0, and of 1.1, which removes spec.legacy and spec.items[*].extra.
func shrinking() (old, current binary) {
	type (
		before struct {
			Legacy string    `json:"legacy,omitempty"`
			Size   int       `json:"size"`
			Items  []newItem `json:"items,omitempty"`
		}
		after struct {
			Size  int       `json:"size"`
			Items []oldItem `json:"items,omitempty"`
		}
	)
	old = binaryWith[before, none]().released("1.0")
	return old, binaryWith[after, none]().released("1.1", old)
}

// wantOldest checks the stored record as it is now, without waiting.
func (f *fleet) wantOldest(release, droppedBy string) {
	f.t.Helper()
	var stored Record
	f.check(json.Unmarshal([]byte(f.raw(f.root()+"records/widgets")), &stored))
	if stored.OldestRelease != release || stored.FieldsDroppedBy != droppedBy {
		f.t.Fatalf("the oldest release is %s, and fields were dropped by %q", stored.OldestRelease, stored.FieldsDroppedBy)
	}
}

// countReads makes the replica count the reads of etcd that return a key with this in it.
func (r *replica) countReads(key string) *atomic.Int64 {
	r.check(r.build())
	var reads atomic.Int64
	r.gates.onRead = func(response *clientv3.GetResponse) error {
		for _, kv := range response.Kvs {
			if strings.Contains(string(kv.Key), key) {
				reads.Add(1)
				break
			}
		}
		return nil
	}
	return &reads
}

// waitCached waits until the watch cache has the widget as etcd does.
func (r *replica) waitCached(name string) {
	r.t.Helper()
	r.eventually("the watch cache", func() bool {
		cached := r.newOne()
		err := r.store.Get(r.t.Context(), storeKey(name), storage.GetOptions{ResourceVersion: "0"}, cached)
		return err == nil && strings.Contains(jsonOf(cached), fmt.Sprintf(`"resourceVersion":"%d"`, r.revisionOf(name)))
	})
}

func TestRemovedValuesSurviveUpdatesUntilFinalization(t *testing.T) {
	f := newFleet(t)
	oldBuild, newBuild := shrinking()
	old, current := f.startOf(oldBuild, "1.0", byDefault), f.startOf(newBuild, "1.1", byDefault)
	f.check(old.create(t.Context(), "a", `{"legacy":"x","size":1,"items":[{"name":"n","extra":"y"}]}`))
	current.waitCached("a")
	before := f.revisionOf("a")
	f.check(current.patch("a", `{}`))
	if f.revisionOf("a") != before {
		t.Error("an empty update was stored")
	}
	f.check(errorOf(current.replace("a", `{"spec":{"size":2,"items":[{"name":"m"},{"name":"n","size":3}]}}`)))
	f.wantStored("a", `"spec":{"legacy":"x","size":2,"items":[{"name":"m"},{"name":"n","extra":"y","size":3}]}`)

	// The new release must keep what the old one wrote last, and not what it remembers.
	f.check(old.patch("a", `{"spec":{"legacy":"z"}}`))
	current.waitCached("a")
	f.check(current.patch("a", label))
	f.wantStored("a", `"legacy":"z"`)
	f.check(old.patch("a", `{"spec":{"legacy":""}}`))
	current.waitCached("a")
	f.check(current.patch("a", `{"spec":{"size":3}}`))
	f.wantStored("a", `"spec":{"size":3,`, `"extra":"y"`)
	f.wantOldest("1.0", "")
	old.stop()
	current.stop()

	// Finalizing ends the claim, but it returns as long as nothing was dropped.
	raised := f.startOf(newBuild, "1.1", "1.1")
	f.waitOldest("1.1")
	lowered := f.startOf(newBuild, "1.1", "1.0")
	f.waitOldest("1.0")
	lowered.stop()
	raised.eventually("finalization", func() bool { return raised.entry().Finalized.String() == "1.1" })
	f.check(raised.patch("a", `{"spec":{"size":4}}`))
	f.wantStored("a", `"spec":{"size":4,"items":[{"name":"m"},{"name":"n","size":3}]}`)
	raised.stop()
	f.startOf(oldBuild, "1.0", "1.0").read("a")
	f.wantOldest("1.1", "1.1")
}

func TestValueThatCannotBeKeptEndsTheClaimBeforeTheWrite(t *testing.T) {
	f := newFleet(t)
	oldBuild, newBuild := shrinking()
	old, current := f.startOf(oldBuild, "1.0", byDefault), f.startOf(newBuild, "1.1", byDefault)
	f.check(old.create(t.Context(), "a", `{"legacy":"x","items":[{"size":1,"extra":"y"}]}`))
	write := current.holdBefore("/widgets/a")
	replaced := inBackground(func() error { return errorOf(current.replace("a", `{"spec":{"items":[{"size":2}]}}`)) })
	write.wait()
	f.wantOldest("1.1", "1.1")
	write.open()
	f.check(replaced())
	f.wantStored("a", `"legacy":"x"`, `"items":[{"size":2}]`)
	f.check(old.patch("a", label))
}

func TestUpdateOfAKeptValueDoesNotReadEtcd(t *testing.T) {
	f := newFleet(t)
	oldBuild, newBuild := shrinking()
	old := f.startOf(oldBuild, "1.0", byDefault)
	f.check(old.create(t.Context(), "listed", `{"legacy":"x"}`))
	r := f.replicaOf(newBuild, "1.1", byDefault)
	reads := r.countReads(f.objectKey(""))
	r.run().waitServing()
	f.eventually("readiness", func() bool { return r.keeper.checkReady(nil) == nil })
	f.check(old.create(t.Context(), "watched", `{"legacy":"x"}`))
	for i, name := range []string{"listed", "watched", "listed"} {
		r.waitCached(name)
		before := reads.Load()
		f.check(r.patch(name, fmt.Sprintf(`{"spec":{"size":%d}}`, i+1)))
		if reads.Load() != before {
			t.Errorf("update %d read the object", i)
		}
		f.wantStored(name, fmt.Sprintf(`"legacy":"x","size":%d`, i+1))
	}
}

func TestProtobufEndsTheClaimOnlyForAnObjectWithARemovedValue(t *testing.T) {
	f := newFleet(t)
	b := podBinary("v1").released("1.0")
	b.history += "1.0 add " + stable + " Widget spec.legacy string#99\n1.1 remove " + stable + " Widget spec.legacy\n"
	spec := protowire.AppendString(protowire.AppendTag(nil, 99, protowire.BytesType), "x")
	pod, err := (&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "held"}}).Marshal()
	f.check(err)
	pod = protowire.AppendBytes(protowire.AppendTag(pod, 2, protowire.BytesType), spec)
	envelope, err := (&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: stable, Kind: "Widget"}, Raw: pod}).Marshal()
	f.check(err)
	f.put(f.objectKey("held"), "k8s\x00"+string(envelope))

	r := f.replicaOf(b, "1.1", "1.0").storeProtobuf().run().waitServing()
	f.check(r.create(t.Context(), "plain", `{}`))
	f.check(r.patch("plain", label))
	f.wantOldest("1.0", "")
	f.check(r.patch("held", label))
	f.wantOldest("1.1", "1.1")
}

func TestRemovalUnderAnEarlierLibraryNeverCountsAsKept(t *testing.T) {
	oldBuild, newBuild := shrinking()
	upgraded := newBuild
	upgraded.history = strings.Replace(newBuild.history, "spec.legacy string", "spec.legacy ?", 1)
	for name, c := range map[string]struct {
		build                    binary
		release, running, oldest string
	}{
		"it is running":               {newBuild, "1.1", "1.1", "1.1"},
		"the history shows it":        {upgraded, "1.1", "", "1.1"},
		"it may have run":             {newBuild, "1.2", "", "1.1"},
		"only the release before ran": {newBuild, "1.2", "1.0", "1.0"},
		"the removal came later":      {newBuild, "1.1", "", "1.0"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			f.startOf(oldBuild, "1.0", byDefault).stop()
			f.asEarlierLibrary()
			if c.running != "" { // It leads, and so the stored record stays as it is.
				f.putEarlierMember(c.running, "1.0", record.Support{PreferredVersion: stable, DecodableVersions: []string{stable}})
			}
			status := f.startOf(c.build, c.release, byDefault).keeper.status(t.Context(), testGroup)
			if status.OldestRelease != c.oldest || status.Records[0].OldestRelease != c.oldest {
				t.Errorf("got %s", jsonOf(status))
			}
		})
	}
}

// dropOwners is an update in which the field manager has deleted the entries of a version.
func (r *replica) dropOwners(name, apiVersion string) error {
	update := func(object runtime.Object, _ storage.ResponseMeta) (runtime.Object, *uint64, error) {
		metadata, err := meta.Accessor(object)
		r.check(err)
		metadata.SetManagedFields(slices.DeleteFunc(slices.Clone(metadata.GetManagedFields()), func(e metav1.ManagedFieldsEntry) bool {
			return e.APIVersion == apiVersion
		}))
		return object, nil, nil
	}
	return r.store.GuaranteedUpdate(r.t.Context(), storeKey(name), r.newOne(), false, nil, update, nil)
}

const owners = `"managedFields":[{"manager":"a","operation":"Apply","apiVersion":"` + stable + `"},` +
	`{"manager":"b","operation":"Update","apiVersion":"` + beta + `"}]`

func TestOlderReplicaKeepsTheOwnersOfANewerVersion(t *testing.T) {
	f := newFleet(t)
	old := f.start("1.0", byDefault)
	old.createMany(1)
	f.check(f.start("1.1", byDefault).patch("w0000", `{"metadata":{`+owners+`}}`))
	f.check(old.dropOwners("w0000", stable))
	f.wantStored("w0000", owners)

	// An applier has one entry, whichever version it uses.
	const reapplied = `"managedFields":[{"manager":"a","operation":"Apply","apiVersion":"` + beta + `"}]`
	f.check(errorOf(old.replace("w0000", `{"metadata":{`+reapplied+`}}`)))
	f.wantStored("w0000", reapplied)
}

func TestOwnersOfADroppedVersionStayUntilFinalization(t *testing.T) {
	f := newFleet(t)
	old := f.start("1.2", byDefault)
	old.createMany(1)
	f.check(old.patch("w0000", `{"metadata":{`+owners+`}}`))
	old.stop()
	held := f.start("1.3", byDefault)
	f.check(held.dropOwners("w0000", beta))
	f.wantStored("w0000", owners)
	f.wantOldest("1.2", "")
	held.stop()

	f.check(f.start("1.3", "1.3").dropOwners("w0000", beta))
	f.wantStored("w0000", stable+`"}]`)
	f.wantOldest("1.3", "1.3")
}
