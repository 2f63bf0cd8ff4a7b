package storage

import (
	"net/http"
	"strconv"
	"strings"
	"testing"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	applyv1beta1 "github.com/skewsafe/skewsafe/pkg/generated/applyconfiguration/skewsafe/v1beta1"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

func errorOf[T any](_ T, err error) error { return err }

func (r *replica) patch(name, patch string, subresource ...string) error {
	return errorOf(r.pools.Patch(r.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...))
}

func TestEveryKindOfWriteIsTurnedDownWhenTheEpochMovesUnderIt(t *testing.T) {
	f := newFleet(t)
	tap := f.startTap()
	r, ctx := f.start(tap.flag), t.Context()
	pool := newPool("p")
	pool.Finalizers = []string{"example.com/hold"}
	apply := func() error {
		change := applyv1beta1.WorkerPool("p", metav1.NamespaceDefault).WithSpec(applyv1beta1.WorkerPoolSpec().WithImage("worker:3"))
		return errorOf(r.pools.Apply(ctx, change, metav1.ApplyOptions{FieldManager: "test", Force: true}))
	}
	create := func() error { return errorOf(r.pools.Create(ctx, pool, metav1.CreateOptions{})) }
	remove := func() error { return r.pools.Delete(ctx, "p", metav1.DeleteOptions{}) }

	steps := []struct {
		kind  string
		write func() error
	}{
		{"create", create},
		{"update", func() error {
			changed := pool.DeepCopy()
			changed.Spec.Image = "worker:2"
			return errorOf(r.pools.Update(ctx, changed, metav1.UpdateOptions{}))
		}},
		{"patch", func() error { return r.patch("p", `{"spec":{"size":2}}`) }},
		{"apply", apply},
		{"status", func() error { return r.patch("p", `{"status":{"replicas":2}}`, "status") }},
		{"scale", func() error {
			scale := &autoscalingv1.Scale{ObjectMeta: metav1.ObjectMeta{Name: "p"}, Spec: autoscalingv1.ScaleSpec{Replicas: 5}}
			return errorOf(r.pools.UpdateScale(ctx, "p", scale, metav1.UpdateOptions{}))
		}},
		{"delete with a finalizer", remove},
		{"removal of the last finalizer", func() error { return r.patch("p", `{"metadata":{"finalizers":null}}`) }},
		{"create by apply", apply},
		{"delete", remove},
		{"create by apply", apply},
		{"delete collection", func() error { return r.pools.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}) }},
	}
	state := f.recordKey("state/workerpools")
	for _, step := range steps {
		before := f.raw(f.key("p"))
		if tap.during("p", step.write, func() { f.put(state, f.raw(state)) }) {
			t.Errorf("%s: etcd accepted it under the old epoch", step.kind)
		}
		if f.raw(f.key("p")) == before {
			t.Errorf("%s: the second attempt stored nothing", step.kind)
		}
	}
	if !tap.during("p", create, func() {}) {
		t.Error("the control, under an epoch that stays, was turned down too")
	}
	// A write is fenced twice if its retry uses a view that was read just before the epoch moved.
	const series = `skewsafe_storage_fenced_writes_total{group="skewsafe.example.com",resource="workerpools"} `
	_, rest, _ := strings.Cut(r.fetch("/metrics").Body, series)
	count, _, _ := strings.Cut(rest, "\n")
	if fenced, _ := strconv.Atoi(count); fenced < len(steps) {
		t.Errorf("the metric counts %q fenced writes, want at least %d", count, len(steps))
	}
}

func TestWriteInTheOldEncodingThatArrivesAfterAMigrationIsNotStored(t *testing.T) {
	f := newFleet(t)
	tap := f.startTap()
	old, current := f.start(emulate("1.0")), f.start(tap.flag, minimum("1.2"))
	current.create(newPool("earlier"))
	f.wantStoredAs("earlier", beta)

	create := func() error {
		return errorOf(current.pools.Create(t.Context(), newPool("late"), metav1.CreateOptions{}))
	}
	if tap.during("late", create, func() { old.Stop(t); current.waitMigrated(stable) }) {
		t.Error("etcd accepted the write that was held up")
	}
	f.wantStoredAs("earlier", stable)
	f.wantStoredAs("late", stable)
}

func TestWriteThatMustWaitGets503BeforeItsDeadlineAndReadsGoOn(t *testing.T) {
	f := newFleet(t)
	f.start().create(newPool("p"))
	r := f.start("--storage-version-publishing=required") // This host has no StorageVersion API.
	r.waitReason("Published", "NotServed")

	response, err := controlplane.Do(t, r.Config(), http.MethodDelete, "/apis/"+beta+"/namespaces/default/workerpools/p?timeout=5s", nil, strings.NewReader(""))
	f.check(err)
	if response.Code != http.StatusServiceUnavailable || response.Header.Get("Retry-After") != "1" {
		t.Errorf("got %+v", response)
	}
	f.wantText(response.Body, "--storage-version-publishing is required", "does not serve storageversions")
	r.get("p")
}

func TestOldReplicaAnswers503ForAVersionThatOnlyOthersServe(t *testing.T) {
	f := newFleet(t)
	old := f.start(emulate("1.0"))
	old.create(newPool("owner"))
	path := "/apis/" + stable + "/namespaces/default/workerpools/owner"
	if code := old.fetch(path).Code; code != http.StatusNotFound {
		t.Errorf("alone: got %d", code)
	}
	if discovery := old.fetch("/apis/" + beta).Body; strings.Contains(discovery, "storageVersionHash") {
		t.Errorf("discovery has a hash that a switch would make untrue: %s", discovery)
	}
	f.start(minimum("1.2"))
	old.waitReason("Agreed", "MixedPreferences")
	if response := old.fetch(path); response.Code != http.StatusServiceUnavailable || response.Header.Get("Retry-After") == "" {
		t.Errorf("beside a newer replica: got %+v", response)
	}
}
