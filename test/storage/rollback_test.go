package storage

import (
	"fmt"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1beta1"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

const drainTimeout = "spec.drainTimeoutSeconds"

func draining(name string) *v1beta1.WorkerPool {
	pool := newPool(name)
	pool.Spec.DrainTimeoutSeconds = new(int32(30))
	return pool
}

func (r *replica) wantFieldRefused() {
	r.t.Helper()
	for _, dryRun := range [][]string{nil, {metav1.DryRunAll}} {
		_, err := r.pools.Create(r.t.Context(), draining("refused"), metav1.CreateOptions{DryRun: dryRun})
		if !apierrors.IsInvalid(err) {
			r.t.Fatalf("dry run %v: got %v", dryRun, err)
		}
		r.wantText(err.Error(), drainTimeout, minimum("1.2"))
	}
}

// kubernetes/kubernetes#94741
func TestOlderReleaseRefusesUntilTheDataIsMigratedBack(t *testing.T) {
	f := newFleet(t)
	current := f.start()
	current.create(newPool("p"))
	f.wantStoredAs("p", stable)
	f.wantRefusal(emulate("1.0"), "release 1.0 cannot read", stable, minimum("1.0"))

	lowered := f.start(minimum("1.0"))
	current.Stop(t)
	lowered.waitMigrated(beta)
	f.wantStoredAs("p", beta)
	f.start(emulate("1.0")).get("p")
}

// gardener/gardener#7965
func TestVersionThatTheReleaseLacksIsFoundInDataWithoutARecord(t *testing.T) {
	f := newFleet(t)
	f.put(f.key("ancient"), `{"kind":"WorkerPool","apiVersion":"skewsafe.example.com/v1alpha1","metadata":{"name":"ancient"}}`)
	f.wantRefusal(minimum("1.1"), "cannot read", "skewsafe.example.com/v1alpha1")
}

func TestUnknownRecordFormatIsRefused(t *testing.T) {
	f := newFleet(t)
	f.put(f.recordKey("state/workerpools"), `{"format":2}`)
	f.wantRefusal(minimum("1.1"), "later format", minimum("1.3"))
}

func TestDataOfAServerWithoutTheLibraryIsAdopted(t *testing.T) {
	f := newFleet(t)
	stock := f.startWith(controlplane.ServerOptions{Program: controlplane.StockAPIServer, Flags: []string{
		"--encoding=v1beta1", "--disable-admission-plugins=MutatingAdmissionPolicy", // which this host lacks
	}})
	before := stock.create(newPool("p"))
	stock.Stop(t)

	adopter := f.start(minimum("1.0"))
	if s := adopter.waitMigrated(beta); s.OldestCompatibleRelease != "1.0" || adopter.get("p").ResourceVersion != before.ResourceVersion {
		t.Errorf("adoption rewrote the object, or recorded %+v", s)
	}
}

// kubernetes/kubernetes#46073
func TestNewFieldIsRefusedOrSurvives(t *testing.T) {
	f := newFleet(t)
	old, raised := f.start(emulate("1.1"), minimum("1.1")), f.start(minimum("1.2"))
	old.wantFieldRefused()
	raised.wantFieldRefused()

	old.Pause() // Its lease runs out, and the others move on without it.
	pool := draining("p")
	pool.Finalizers = []string{"example.com/hold"}
	controlplane.Eventually(t, "the field to be allowed", func() error { return errorOf(raised.pools.Create(t.Context(), pool, metav1.CreateOptions{})) })
	old.Resume()
	if err := old.patch("p", `{"spec":{"size":2}}`); err == nil {
		t.Error("the old replica updated the object")
	}
	if code := old.Wait(t); code != 1 {
		t.Errorf("the old replica exited with %d", code)
	}
	f.wantText(old.Logs(), "release 1.1 cannot read", drainTimeout, minimum("1.1"))
	f.wantText(f.raw(f.key("p")), `"drainTimeoutSeconds":30`)

	lowered := f.start(minimum("1.1"))
	lowered.wantFieldRefused()
	s := lowered.waitReason("Migrated", "FieldsInUse")
	if got := fmt.Sprint(s.Migration.Blockers); got != "[{default/p uses "+drainTimeout+"}]" || s.OldestCompatibleRelease != "1.2" {
		t.Errorf("blockers %s, oldest release %s", got, s.OldestCompatibleRelease)
	}
	f.check(lowered.pools.Delete(t.Context(), "p", metav1.DeleteOptions{}))
	f.check(lowered.patch("p", `{"metadata":{"finalizers":null}}`))
	lowered.waitRecord("release 1.1 to be safe", func(s status) bool { return s.OldestCompatibleRelease == "1.1" })
}
