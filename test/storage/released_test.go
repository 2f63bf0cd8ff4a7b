//go:build released || matrix

package storage

import (
	"fmt"
	"path/filepath"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

const resize = `{"spec":{"size":5}}`

// The replica that starts first is the leader and writes the record, so each build takes a turn.
func TestMixedFleetThatAReleasedBuildLeads(t *testing.T) {
	withEachEarlierBuild(t, func(_ *testing.T, f *fleet, startEarlier starter) { testMixedFleet(f, startEarlier, f.start) })
}

func TestMixedFleetThatAReleasedBuildFollows(t *testing.T) {
	withEachEarlierBuild(t, func(_ *testing.T, f *fleet, startEarlier starter) { testMixedFleet(f, f.start, startEarlier) })
}

func testMixedFleet(f *fleet, startLeader, startFollower starter) {
	leader, follower := startLeader(minimum("1.2")), startFollower(minimum("1.2"))
	leader.createFull(draining("a"))
	follower.createFull(draining("b"))
	f.check(follower.patch("a", resize))
	f.check(leader.patch("b", resize))
	follower.wantPools(leader.list())

	for _, name := range []string{"a", "b"} {
		f.wantText(f.raw(f.key(name)), `"spec":{"replicas":5,"template":{"image":"worker:1"},"drainTimeoutSeconds":30}`)
	}
	for _, r := range []*replica{leader, follower} {
		r.waitSafe(stable, "1.2")
		controlplane.Eventually(f.t, "both replicas, with their host APIs", func() error {
			list, err := r.api.ServerReplicas().List(f.t.Context(), metav1.ListOptions{})
			f.check(err)
			if len(list.Items) != 2 || len(list.Items[0].Status.HostAPIs) == 0 || len(list.Items[1].Status.HostAPIs) == 0 {
				return fmt.Errorf("the replicas are %+v", list.Items)
			}
			return nil
		})
	}
}

func TestReleasedAndCurrentBuildsMigrateWhatTheOtherStored(t *testing.T) {
	withEachEarlierBuild(t, func(t *testing.T, f *fleet, startEarlier starter) {
		wantBothStoredAs := func(encoding string) {
			t.Helper()
			f.wantStoredAs("old", encoding)
			f.wantStoredAs("new", encoding)
		}
		earlier := startEarlier(minimum("1.0"))
		earlier.createFull(newPool("old"))

		current := f.start(minimum("1.1"))
		current.createFull(newPool("new"))
		wantBothStoredAs(beta)
		pools := earlier.list()

		earlier.Stop(t)
		current.waitSafe(stable, "1.1")
		wantBothStoredAs(stable)
		current.wantPools(pools)

		earlier = startEarlier(minimum("1.0"))
		earlier.wantPools(pools)
		current.Stop(t)
		earlier.waitSafe(beta, "1.0")
		wantBothStoredAs(beta)
		earlier.wantPools(pools)
	})
}

func TestRollbackToAReleasedBuildWithDefaultFlags(t *testing.T) {
	withEachEarlierBuild(t, func(t *testing.T, f *fleet, startEarlier starter) {
		earlier := startEarlier()
		earlier.createFull(newPool("old"))
		pools := earlier.list()
		earlier.Stop(t)

		current := f.start()
		current.wantPools(pools)
		f.check(current.patch("old", resize))
		current.createFull(newPool("new"))
		pools = current.list()
		current.Stop(t)

		earlier = startEarlier()
		earlier.wantPools(pools)
		f.check(earlier.patch("new", resize))
	})
}

func TestReleasedAndCurrentBuildsOpenOneEmbeddedEtcd(t *testing.T) {
	withEachEarlierBuild(t, func(t *testing.T, f *fleet, startEarlier starter) {
		dir := "--embedded-etcd-dir=" + filepath.Join(controlplane.TempDir(t), "etcd")
		r := startEarlier(dir)
		r.createFull(newPool("first"))

		for i, step := range []struct {
			graceful bool
			next     starter
		}{
			{true, f.start},
			{true, startEarlier},
			{false, f.start},
			{false, startEarlier},
		} {
			// Enough writes for etcd to take a snapshot, from which the next build has to start.
			for size := range 150 {
				f.check(r.patch("first", fmt.Sprintf(`{"spec":{"size":%d}}`, size)))
			}
			r.createFull(newPool(fmt.Sprint("step-", i)))
			pools := r.list()
			if step.graceful {
				r.Stop(t)
			}
			r.Kill()
			r = step.next(dir)
			r.wantPools(pools)
		}
	})
}
