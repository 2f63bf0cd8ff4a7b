package storageversion

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/coordinator"
)

// wantOnlyBlocker waits for a pass that ends with that one blocker, and has migrated the 400 widgets after it.
func (f *fleet) wantOnlyBlocker(reason, name string, words ...string) {
	f.t.Helper()
	record := f.waitRecord("the end of a pass", func(r Record) bool { return r.Migration != nil && r.Migration.Processed == 401 })
	f.waitReason(migrated, reason)
	if m := record.Migration; m.Blocked != 1 || m.Blockers[0].Object != name || len(record.State.PersistedVersions) != 2 {
		f.t.Fatalf("got %+v and %+v", m, record.State)
	}
	wantText(f.t, "the reason", record.Migration.Blockers[0].Reason, words...)
	f.wantStored(name, beta)
	for i := range 400 {
		f.wantStored(fmt.Sprint("small", i), stable+`"`)
	}
}

func (f *fleet) putSmallWidgets() {
	for i := range 400 {
		f.put(f.objectKey(fmt.Sprint("small", i)), storedWidget(beta, fmt.Sprint("small", i), `{"size":1}`))
	}
}

func TestMigrationContinuesPastAnObjectThatIsTooLargeToRewrite(t *testing.T) {
	f := newFleetWithQuota(t, 0)
	const limit = 3 << 19 // etcd's default. The guard's comparisons count toward it too.
	for size := limit; ; size -= 50 {
		big := storedWidget(beta, "big", `{"color":"`+strings.Repeat("r", size)+`"}`)
		if _, err := f.etcd.Put(t.Context(), f.objectKey("big"), big); !coordinator.IsTooLarge(err) {
			f.check(err)
			break
		}
	}
	f.putSmallWidgets()
	f.start("1.2", "1.2")
	f.wantOnlyBlocker("UnconvertibleObjects", "big", "more than etcd accepts")
}

func TestMigrationContinuesPastAnObjectThatItsConversionWouldChange(t *testing.T) {
	f := newFleetWithQuota(t, 0)
	f.put(f.objectKey("odd"), storedWidget(beta, "odd", `{"size":13}`))
	f.putSmallWidgets()
	f.startOf(lossyBinary(true), "1.1", "1.1")
	f.wantOnlyBlocker("UnconvertibleObjects", "odd", "would change it")
}

func TestMigrationContinuesPastAnObjectWhoseConversionPanics(t *testing.T) {
	f := newFleetWithQuota(t, 0)
	f.put(f.objectKey("odd"), storedWidget(beta, "odd", `{"size":13}`))
	f.putSmallWidgets()
	up := func(s plainBeta) plainStable { return plainStable{s.Size * (s.Size - 13) / (s.Size - 13)} }
	b := newBinary(bothVersions, up, func(s plainStable) plainBeta { return plainBeta(s) })
	f.startOf(b.released("1.1", binaryOf("1.0")), "1.1", "1.1")
	f.wantOnlyBlocker("UndecodableObjects", "odd", "divide by zero")
}

// flakyKMS stores values as they are, unless it is down.
type flakyKMS struct {
	err  error
	down atomic.Bool
	// cachesKey lets it encrypt, and read its own probe, while it is down. KMS v2 does.
	cachesKey bool
}

func (k *flakyKMS) TransformFromStorage(_ context.Context, data []byte, _ value.Context) ([]byte, bool, error) {
	if k.down.Load() && (!k.cachesKey || strings.Contains(string(data), "Widget")) {
		return nil, false, k.err
	}
	return data, false, nil
}

func (k *flakyKMS) TransformToStorage(_ context.Context, data []byte, _ value.Context) ([]byte, error) {
	if k.down.Load() && !k.cachesKey {
		return nil, k.err
	}
	return data, nil
}

func TestKMSOutageIsRetriedAndBlamesNoObject(t *testing.T) {
	for name, kms := range map[string]*flakyKMS{
		"v1": {err: fmt.Errorf("error while decrypting key: %q", "connection refused")},
		"v2": {err: fmt.Errorf("failed to decrypt DEK: %w", status.Error(codes.Unavailable, "connection refused")), cachesKey: true},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			f.transformer = kms
			old, _ := f.start("1.0", "1.0"), f.start("1.1", "1.1")
			old.createMany(3)
			kms.down.Store(true)
			old.stop()
			if record := f.waitReason(migrated, "Retrying"); record.Migration != nil {
				t.Errorf("got %+v", record.Migration)
			}
			kms.down.Store(false)
			f.waitSettled(stable)
		})
	}
}

func TestMigrationReadsLittleAtOnceAndShrinksReadsThatTimeOut(t *testing.T) {
	f := newFleetWithQuota(t, 0)
	f.start("1.0", "1.0").stop() // The first scan reads more at once.
	f.putSmallWidgets()          // They make the reads grow, just before the large ones.
	for i := range 40 {
		f.put(f.objectKey(fmt.Sprint("tall", i)), storedWidget(beta, fmt.Sprint("tall", i), `{"color":"`+strings.Repeat("r", 250_000)+`"}`))
	}
	r := f.replica("1.2", "1.2")
	r.etcdOptions.EnableWatchCache = false
	f.check(r.build())
	var largest, timeouts atomic.Int64
	r.gates.onRead = func(response *clientv3.GetResponse) error {
		var size int64
		for _, kv := range response.Kvs {
			size += int64(len(kv.Value))
		}
		largest.Store(max(largest.Load(), size))
		if size > 600_000 { // This etcd is slow.
			timeouts.Add(1)
			return context.DeadlineExceeded
		}
		return nil
	}
	r.run()
	f.waitSettled(stable, color)
	if timeouts.Load() == 0 || largest.Load() > 5<<20 {
		t.Errorf("%d reads timed out, and the largest had %d bytes", timeouts.Load(), largest.Load())
	}
}
