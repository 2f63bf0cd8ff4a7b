package storageversion

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
)

// unreadyReplica is a replica whose /readyz fails until isReady is set.
type unreadyReplica struct {
	*replica
	handler http.Handler
	isReady atomic.Bool
}

func (f *fleet) startUnready(release string) *unreadyReplica {
	r := &unreadyReplica{replica: f.replicaOf(binaryOf(min(release, "1.2")), release, byDefault)}
	f.check(r.build())
	r.handler = r.config.BuildHandlerChainFunc(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Path != readyzPath || !r.isReady.Load() {
			http.Error(w, "informer-sync failed", http.StatusInternalServerError)
		}
	}), &r.config.Config)
	r.run().waitServing()
	r.probeReadiness(http.StatusInternalServerError)
	return r
}

func (r *unreadyReplica) probeReadiness(wantCode int) {
	r.t.Helper()
	response := httptest.NewRecorder()
	r.handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, readyzPath, nil))
	if response.Code != wantCode {
		r.t.Fatalf("got %d %s, want %d", response.Code, response.Body, wantCode)
	}
}

func (r *unreadyReplica) becomeReady() {
	r.isReady.Store(true)
	r.probeReadiness(http.StatusOK)
}

func (f *fleet) waitMinimum(minimum string) {
	f.t.Helper()
	f.waitReleases("the minimum "+minimum, func(r record.Releases) bool { return r.Minimum.String() == minimum })
}

func TestReleasesThatWereNeverReadyLeaveTheRollbackSafe(t *testing.T) {
	f := newFleet(t)
	old := f.start("1.0", byDefault)
	old.createMany(1)
	old.stop()
	f.startUnready("1.1").wantMinimum("1.0").stop()
	f.startUnready("1.2").wantMinimum("1.0").stop()
	f.start("1.0", byDefault)
	f.wantStored("w0000", beta)
}

func TestReleaseThatWasNeverReadyIsNotFinalized(t *testing.T) {
	for name, isStopped := range map[string]bool{"stopped": true, "still running": false} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			f.start("1.0", byDefault).stop()
			unready := f.startUnready("1.1")
			if isStopped {
				unready.stop()
			}
			f.start("1.2", byDefault).wantMinimum("1.0")
		})
	}
}

func TestAdoptingReleaseThatWasNeverReadyIsNotFinalized(t *testing.T) {
	f := newFleet(t)
	f.put(f.objectKey("a"), storedWidget(beta, "a", `{"size":1}`))
	f.startUnready("1.1").stop()
	f.start("1.2", byDefault).wantMinimum("1.0")
}

func TestFirstReadyReplicaOfThreeFinalizesThePreviousRelease(t *testing.T) {
	f := newFleet(t)
	f.start("1.0", byDefault).stop()
	f.start("1.1", byDefault).stop()
	f.startUnready("1.3") // An abandoned rollout does not make that of 1.2 a rollback.
	f.startUnready("1.2")
	second := f.startUnready("1.2")
	f.startUnready("1.2").wantMinimum("1.0")
	second.becomeReady()
	f.waitMinimum("1.1")
}

func TestReplicaThatNobodyProbesDetectsItsOwnReadiness(t *testing.T) {
	f := newFleet(t)
	f.start("1.0", byDefault).stop()
	f.start("1.1", byDefault).stop()
	f.startUnready("1.2").isReady.Store(true)
	f.waitMinimum("1.1")
}

func TestRollbackBesideTheHigherReleaseFinalizesNothing(t *testing.T) {
	f := newFleet(t)
	f.start("1.0", byDefault).stop()
	old := f.start("1.1", "1.0")
	newest := f.startOf(binaryOf("1.2"), "1.3", byDefault)
	middle := f.start("1.2", byDefault)
	newest.stop()
	old.stop()
	f.waitReleases("the end of the rollback", func(r record.Releases) bool { return r.Last.String() == "1.2" })
	middle.stop()
	f.start("1.2", byDefault).wantMinimum("1.0")
}
