package embeddedetcd

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// These tests only pretend that the volume is small. test/etcd uses real ones.

// withFree returns l for a volume whose free space the test sets.
func withFree(l limits, bytes int64) (limits, *atomic.Int64) {
	free := &atomic.Int64{}
	free.Store(bytes)
	l.free = func(string) (int64, error) { return free.Load(), nil }
	return l, free
}

func TestFullVolumeRefusesOnlyWrites(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	limits, free := withFree(small, 1<<30)
	e, client := startWithClient(t, t.TempDir(), limits)
	swap(t, e, "kept")
	wantFull := func(want bool) {
		t.Helper()
		_, putErr := client.Put(ctx, "other", "")
		_, txnErr := client.Txn(ctx).Then(clientv3.OpPut("other", "")).Commit()
		_, leaseErr := client.Grant(ctx, 60)
		for _, err := range []error{putErr, txnErr, leaseErr} {
			if errors.Is(err, rpctypes.ErrNoSpace) != want {
				t.Errorf("a write with %d bytes free: got %v", free.Load(), err)
			}
		}
		status, err := client.Status(ctx, e.Endpoint)
		check(t, err)
		if strings.Contains(fmt.Sprint(status.Errors), "NOSPACE") != want || (status.DbSizeQuota < small.quota) != want {
			t.Errorf("the status with %d bytes free has errors %q and quota %d", free.Load(), status.Errors, status.DbSizeQuota)
		}
	}

	free.Store(small.reserve)
	wantFull(true)
	deleted, err := client.Txn(ctx).Then(clientv3.OpGet("key"), clientv3.OpDelete("key")).Commit()
	check(t, err)
	if deleted.Responses[0].GetResponseRange().Count != 1 {
		t.Error("the key was lost")
	}
	free.Store(1 << 30)
	wantFull(false)
}

func TestWritesReuseFreePagesWhereThereIsNoRoomToDefragment(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	limits, free := withFree(unattended, 1<<30)
	e, client := startWithClient(t, dir, limits)
	fill(t, client, func(i int) string { return fmt.Sprintf("key-%03d", i) })
	_, err := client.Delete(t.Context(), "key-", clientv3.WithRange("key-040"))
	check(t, err)
	check(t, client.Close())
	e.Close()
	file := filepath.Join(dir, databasePath)
	before, err := os.Stat(file)
	check(t, err)
	wantCopied := func(want bool) {
		t.Helper()
		e, _ := startWithClient(t, dir, limits)
		defer e.Close()
		swap(t, e, value)
		after, err := os.Stat(file)
		check(t, err)
		if os.SameFile(before, after) == want {
			t.Errorf("with %d bytes free: defragmented is %t", free.Load(), !want)
		}
	}

	free.Store(2 * small.reserve) // less than the live data
	wantCopied(false)
	free.Store(1 << 30)
	wantCopied(true)
}

func TestNewDirectoryOnATinyVolumeIsRefused(t *testing.T) {
	t.Parallel()
	limits, _ := withFree(defaultLimits, 20<<20)
	if _, err := start(t.Context(), t.TempDir(), limits); err == nil || !strings.Contains(err.Error(), "at least 48 MiB") {
		t.Errorf("got %v", err)
	}
}
