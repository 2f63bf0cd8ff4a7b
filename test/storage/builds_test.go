//go:build released || matrix

package storage

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1beta1"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

// starter starts a replica of one build.
type starter func(flags ...string) *replica

func (f *fleet) starterOf(program string) starter {
	return func(flags ...string) *replica {
		f.t.Helper()
		return f.startWith(controlplane.ServerOptions{Program: program, Flags: flags})
	}
}

// withEachEarlierBuild runs a test with the last release's binary, and under the build tag "matrix" with those of
// the earlier releases too.
func withEachEarlierBuild(t *testing.T, test func(t *testing.T, f *fleet, startEarlier starter)) {
	t.Parallel()
	commits := map[string]string{"last": controlplane.ReleasedCommit(t)}
	if controlplane.Matrix {
		commits["first"] = controlplane.FirstCommit
		commits["second"] = controlplane.SecondCommit
	}
	for name, commit := range commits {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			test(t, f, f.starterOf(controlplane.ServerAt(t, commit)))
		})
	}
}

// createFull stores a pool with metadata and a status. It retries, because a new field is allowed shortly after the
// last replica agrees.
func (r *replica) createFull(pool *v1beta1.WorkerPool) {
	r.t.Helper()
	pool.Labels = map[string]string{"team": "video"}
	pool.Annotations = map[string]string{"note": "größe <1>"}
	pool.Finalizers = []string{"example.com/hold"}
	var created *v1beta1.WorkerPool
	controlplane.Eventually(r.t, "the creation of "+pool.Name, func() (err error) {
		created, err = r.pools.Create(r.t.Context(), pool, metav1.CreateOptions{})
		return err
	})
	created.Status = v1beta1.WorkerPoolStatus{ObservedGeneration: 1, Replicas: 2}
	meta.SetStatusCondition(&created.Status.Conditions, metav1.Condition{Type: "Ready", Status: "True", Reason: "Up"})
	r.check(errorOf(r.pools.UpdateStatus(r.t.Context(), created, metav1.UpdateOptions{})))
}

// list returns every pool without its resource version, which a migration changes.
func (r *replica) list() []v1beta1.WorkerPool {
	r.t.Helper()
	list, err := r.pools.List(r.t.Context(), metav1.ListOptions{})
	r.check(err)
	for i := range list.Items {
		list.Items[i].ResourceVersion = ""
	}
	return list.Items
}

func (r *replica) wantPools(want []v1beta1.WorkerPool) {
	r.t.Helper()
	if diff := cmp.Diff(want, r.list()); diff != "" || len(want) == 0 {
		r.t.Fatalf("the %d pools differ (-want +got):\n%s", len(want), diff)
	}
}

// waitSafe waits until etcd holds pools in one version only, and the oldest safe release is the given one.
func (r *replica) waitSafe(encoding, oldestRelease string) {
	r.t.Helper()
	r.waitRecord("storage in "+encoding+" that release "+oldestRelease+" can read", func(s status) bool {
		return slices.Equal(s.PersistedVersions, []string{encoding}) && s.OldestCompatibleRelease == oldestRelease &&
			meta.IsStatusConditionTrue(s.Conditions, "Agreed") && meta.IsStatusConditionTrue(s.Conditions, "Migrated")
	})
}
