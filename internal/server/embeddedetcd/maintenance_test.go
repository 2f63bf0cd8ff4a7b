package embeddedetcd

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/util/wait"
)

var (
	value = strings.Repeat("v", 100_000)
	// small limits make maintenance due after a few writes. With unattended limits only a start does any.
	small      = smallLimits(20 * time.Millisecond)
	unattended = smallLimits(math.MaxInt64)
)

func smallLimits(interval time.Duration) limits {
	l := defaultLimits
	l.quota, l.reserve, l.slack, l.interval = 8<<20, 512<<10, 1<<20, interval
	return l
}

func startWithClient(t *testing.T, dir string, limits limits) (*Etcd, *clientv3.Client) {
	t.Helper()
	e, err := start(t.Context(), dir, limits)
	check(t, err)
	t.Cleanup(e.Close)
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{e.Endpoint}, Logger: zap.NewNop()})
	check(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return e, client
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	condition := func(context.Context) (bool, error) { return holds(), nil }
	if err := wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, time.Minute, true, condition); err != nil {
		t.Fatalf("waiting for %s: %v", what, err)
	}
}

// fill writes until etcd refuses, to the keys that name returns.
func fill(t *testing.T, client *clientv3.Client, name func(int) string) {
	t.Helper()
	for i := range 10_000 {
		_, err := client.Put(t.Context(), name(i), value)
		if errors.Is(err, rpctypes.ErrNoSpace) {
			return
		}
		check(t, err)
	}
	t.Fatal("etcd never became full")
}

func databaseSize(t *testing.T, dir string) int64 {
	t.Helper()
	info, err := os.Stat(filepath.Join(dir, databasePath))
	check(t, err)
	return info.Size()
}

func TestStartRecoversAnEtcdThatIsFullOfHistory(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	e, client := startWithClient(t, dir, unattended)
	fill(t, client, func(int) string { return "key" })
	check(t, client.Close())
	e.Close()

	e, _ = startWithClient(t, dir, unattended)
	if swap(t, e, "new") != value {
		t.Error("the value was lost")
	}
	if size := e.server.Server.Backend().Size(); size > small.slack {
		t.Errorf("the database has %d bytes", size)
	}
}

func TestStaleAlarmIsClearedWhileRunning(t *testing.T) {
	t.Parallel()
	e, client := startWithClient(t, t.TempDir(), small)
	for _, member := range []uint64{uint64(e.server.Server.MemberID()), 1} {
		_, err := e.server.Server.Alarm(t.Context(), &etcdserverpb.AlarmRequest{
			Action:   etcdserverpb.AlarmRequest_ACTIVATE,
			Alarm:    etcdserverpb.AlarmType_NOSPACE,
			MemberID: member,
		})
		check(t, err)
	}
	eventually(t, "a write", func() bool {
		_, err := client.Put(t.Context(), "key", "")
		return err == nil
	})
}

// startFull starts an etcd whose live data fills the quota.
func startFull(t *testing.T, limits limits) (*Etcd, *clientv3.Client) {
	t.Helper()
	dir := t.TempDir()
	e, client := startWithClient(t, dir, unattended)
	fill(t, client, func(i int) string { return fmt.Sprint("key-", i) })
	check(t, e.server.Server.Defragment())
	limits.quota = e.server.Server.Backend().Size()
	check(t, client.Close())
	e.Close()
	return startWithClient(t, dir, limits)
}

func TestFullEtcdAcceptsWritesAgainAfterDeletes(t *testing.T) {
	t.Parallel()
	_, client := startFull(t, small)
	if _, err := client.Put(t.Context(), "key", ""); !errors.Is(err, rpctypes.ErrNoSpace) {
		t.Fatalf("a write while the live data fills the quota: got %v", err)
	}
	_, err := client.Delete(t.Context(), "key-", clientv3.WithRange("key-5"))
	check(t, err)
	eventually(t, "a write", func() bool {
		_, err := client.Put(t.Context(), "key", value)
		return err == nil
	})
	kept, err := client.Get(t.Context(), "key-5")
	if err != nil || kept.Count != 1 {
		t.Errorf("a key that was not deleted is lost: %v", err)
	}
}

func TestPagesThatAReadHeldDuringTheCompactionAreReclaimed(t *testing.T) {
	t.Parallel()
	e, client := startFull(t, unattended)
	_, err := client.Delete(t.Context(), "key-", clientv3.WithPrefix())
	check(t, err)

	m := &maintainer{server: e.server.Server, guard: e.guard, limits: e.guard.limits}
	m.previousRevision = m.server.KV().Rev()
	m.server.Backend().ForceCommit()
	read := m.server.Backend().ConcurrentReadTx()
	err = m.compactIfDue(t.Context())
	read.RUnlock()
	check(t, err)

	eventually(t, "the database to shrink", func() bool {
		return m.check(t.Context()) && m.server.Backend().Size() < small.slack
	})
}

func TestSmallHistoryIsKept(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	e, _ := startWithClient(t, dir, small)
	for _, value := range []string{"first", "second"} {
		swap(t, e, value)
	}
	e.Close()
	_, client := startWithClient(t, dir, small)
	_, err := client.Get(t.Context(), "key", clientv3.WithRev(2))
	check(t, err)
}

// This test is not parallel, because it measures the heap.
func TestMemoryAndDiskFollowTheLiveData(t *testing.T) {
	const writes = 600
	bound := int64(writes * len(value) / 3)
	heap := func() int64 {
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	dir := t.TempDir()
	roomy := small
	roomy.quota = defaultLimits.quota
	e, client := startWithClient(t, dir, roomy)
	before := heap()

	// A watch that keeps up must not notice the maintenance.
	events := client.Watch(t.Context(), "key", clientv3.WithCreatedNotify())
	<-events
	for range writes {
		_, err := client.Put(t.Context(), "key", value)
		check(t, err)
		if response := <-events; len(response.Events) != 1 {
			t.Fatalf("the watch got %d events: %v", len(response.Events), response.Err())
		}
	}
	eventually(t, "the database to shrink", func() bool { return databaseSize(t, dir) < bound })
	if grown := heap() - before; grown > bound {
		t.Errorf("the heap grew by %d bytes", grown)
	}
	check(t, client.Close())
	e.Close()

	before = heap()
	startWithClient(t, dir, roomy)
	if grown := heap() - before; grown > bound {
		t.Errorf("after a restart the heap has %d bytes more", grown)
	}
}
