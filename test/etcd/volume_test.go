//go:build matrix && linux

package etcd

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/skewsafe/skewsafe/internal/tools/harness"
	"github.com/skewsafe/skewsafe/pkg/generated/clientset/versioned"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

var seeds = flag.Int("seeds", 4, "the number of random runs")

// A writer changes its own keys at random, and remembers what each may hold.
type writer struct {
	prefix  string
	random  *rand.Rand
	largest int
	// possible has one value for a key whose last write was answered, and more otherwise. "" means absent.
	possible map[string][]string
	refused  int
}

// write makes one write or delete. A refusal for lack of room is no error for a write.
func (w *writer) write(ctx context.Context, client *clientv3.Client, keys int) error {
	key := fmt.Sprint(w.prefix, w.random.IntN(keys))
	var value string
	op := clientv3.OpDelete(key)
	if w.random.IntN(5) > 0 {
		value = fmt.Sprint(w.random.Uint64()) + strings.Repeat("v", w.random.IntN(w.largest))
		op = clientv3.OpPut(key, value)
	}
	if w.possible[key] == nil {
		w.possible[key] = []string{""}
	}
	_, err := client.Txn(ctx).Then(op).Commit()
	switch {
	case err == nil:
		w.possible[key] = []string{value}
	case errors.Is(err, rpctypes.ErrNoSpace) && op.IsPut():
		w.refused++
		return nil
	default:
		w.possible[key] = append(w.possible[key], value)
	}
	return err
}

func (w *writer) verify(v *volume) {
	v.t.Helper()
	for key, possible := range w.possible {
		response, err := v.client.Get(v.t.Context(), key)
		harness.Must(v.t, err)
		var value string
		if response.Count > 0 {
			value = string(response.Kvs[0].Value)
		}
		if !slices.Contains(possible, value) {
			v.t.Fatalf("%s is %.20q, want one of %.20q", key, value, possible)
		}
		w.possible[key] = []string{value}
	}
}

// crashUnderLoad kills etcd after that many writes, while the writers are busy.
func crashUnderLoad(v *volume, writers []*writer, keys, writes int) {
	v.t.Helper()
	ctx, cancel := context.WithCancel(v.t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	var done atomic.Int64
	var killing atomic.Bool
	for _, w := range writers {
		running.Go(func() {
			for ctx.Err() == nil {
				if err := w.write(ctx, v.client, keys); err != nil && !killing.Load() {
					v.t.Errorf("with %d bytes free: %v", v.free(), err)
					return
				}
				done.Add(1)
			}
		})
	}
	v.process.WaitUntil(v.t, "done with the writes", func() error {
		if done.Load() < int64(writes) {
			return fmt.Errorf("%d of %d", done.Load(), writes)
		}
		return nil
	})
	killing.Store(true)
	v.kill()
}

func TestRandomWritesDeletesAndCrashes(t *testing.T) {
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			size := (50 + random.IntN(100)) * mebibyte
			largest := []int{1_400_000, 100_000, 400_000, 60_000}[seed%4]
			v := newVolume(t, size)
			v.start()
			var writers []*writer
			for i := range uint64(4) {
				writers = append(writers, &writer{
					prefix:   fmt.Sprint("key/", i, "/"),
					random:   rand.New(rand.NewPCG(seed, i+1)),
					largest:  largest,
					possible: map[string][]string{},
				})
			}

			// This many writes amount to the volume's size.
			writes := 2 * size / largest
			for range 6 {
				// With few keys the history fills the volume, and with many the live data does.
				keys := []int{2, writes / 8, writes}[random.IntN(3)]
				crashUnderLoad(v, writers, keys, writes/2+random.IntN(2*writes))
				v.start()
				for _, w := range writers {
					w.verify(v)
				}
			}
			if !slices.ContainsFunc(writers, func(w *writer) bool { return w.refused > 0 }) {
				t.Error("the volume was never full")
			}

			t.Log("Writes resume once everything is deleted.")
			for _, w := range writers {
				for key := range w.possible {
					_, err := v.client.Delete(t.Context(), key)
					harness.Must(t, err)
				}
			}
			v.put("last", largest)
			v.kill()
		})
	}
}

// put waits until a write of that many bytes succeeds.
func (v *volume) put(key string, bytes int) {
	v.t.Helper()
	v.process.WaitUntil(v.t, "accepting a write", func() error {
		ctx, cancel := context.WithTimeout(v.t.Context(), harness.Timeout)
		defer cancel()
		_, err := v.client.Put(ctx, key, strings.Repeat("v", bytes))
		return err
	})
}

func (v *volume) wantCount(prefix string, want int64) {
	v.t.Helper()
	response, err := v.client.Get(v.t.Context(), prefix, clientv3.WithPrefix(), clientv3.WithCountOnly())
	harness.Must(v.t, err)
	if response.Count != want {
		v.t.Errorf("%s has %d keys, want %d", prefix, response.Count, want)
	}
}

func TestNoRoomToDefragment(t *testing.T) {
	v := newVolume(t, 300*mebibyte)
	v.start()
	for i := range 175 {
		v.put(fmt.Sprintf("key/%03d", i), 1_000_000)
	}
	v.kill()
	v.start()
	v.process.WaitUntil(t, "rid of the long log", func() error {
		if free := v.free(); free < 80*mebibyte {
			return fmt.Errorf("%d bytes are free", free)
		}
		return nil
	})
	v.fill(filepath.Join(v.root, "unrelated"), 40*mebibyte)
	_, err := v.client.Delete(t.Context(), "key/", clientv3.WithRange("key/100"))
	harness.Must(t, err)

	t.Log("75 MB are live, and the free pages take more than the volume has left.")
	for i := range 60 {
		v.put(fmt.Sprint("new/", i), 1_000_000)
	}
	v.kill()
	v.start()
	v.wantCount("key/", 75)
	v.wantCount("new/", 60)
}

func TestPartialCopyThatFillsTheVolumeIsRemoved(t *testing.T) {
	v := newVolume(t, 100*mebibyte)
	v.start()
	for i := range 20 {
		v.put(fmt.Sprint("key/", i), 1_000_000)
	}
	v.kill()
	v.fill(v.path("data/member/snap/db.tmp.123"), 0)
	v.start()
	v.wantCount("key/", 20)
	v.put("new", 1_000_000)
}

// fillWithKeys writes until etcd refuses or exits, and returns the number of writes that it acknowledged.
func (v *volume) fillWithKeys() int {
	value := strings.Repeat("v", 1_000_000)
	for count := 0; ; count++ {
		ctx, cancel := context.WithTimeout(v.t.Context(), 30*time.Second)
		_, err := v.client.Put(ctx, fmt.Sprintf("key/%04d", count), value)
		cancel()
		if err != nil {
			v.t.Logf("after %d writes, with %d bytes free: %v", count, v.free(), err)
			return count
		}
	}
}

func (v *volume) deleteKeys(count int) {
	v.t.Helper()
	_, err := v.client.Delete(v.t.Context(), "key/", clientv3.WithRange(fmt.Sprintf("key/%04d", count)))
	harness.Must(v.t, err)
}

func TestQuotaOnTheShippedVolume(t *testing.T) {
	v := newVolume(t, 4096*mebibyte*95/100) // ext4 reserves the rest
	v.start()
	count := v.fillWithKeys()
	database, err := os.Stat(v.path("data/member/snap/db"))
	harness.Must(t, err)
	if database.Size() < 2000*mebibyte {
		t.Fatalf("writes stopped at %d bytes, but the quota is 2 GiB", database.Size())
	}
	v.deleteKeys(count / 10)
	v.put("new", 1_000_000)
	v.kill()
	v.start()
	v.wantCount("key/", int64(count-count/10))
}

// Stock etcd has the log files of 64 MB that earlier releases used, and nothing keeps it from filling its volume.
func TestVolumeThatStockEtcdFilled(t *testing.T) {
	v := newVolume(t, 300*mebibyte)
	harness.Must(t, os.Mkdir(v.path(""), 0o700))
	socket := "unix://" + v.path("etcd.sock")
	v.process = harness.StartProcess(t, controlplane.Build(t, controlplane.EtcdProgram), "--data-dir="+v.path("data"),
		"--listen-client-urls="+socket, "--advertise-client-urls="+socket, "--listen-peer-urls=http://127.0.0.1:0")
	v.put("first", 1)
	count := v.fillWithKeys()
	v.process.Wait(t)
	controlplane.WantText(t, v.process.Logs(), "no space left on device")

	v.start()
	acknowledged := clientv3.WithRange(fmt.Sprintf("key/%04d", count))
	response, err := v.client.Get(t.Context(), "key/", acknowledged, clientv3.WithCountOnly())
	harness.Must(t, err)
	if response.Count != int64(count) {
		t.Errorf("%d of %d keys are left", response.Count, count)
	}
	v.deleteKeys(count / 2)
	v.put("new", 1_000_000)
}

func TestMigrationFinishesOnAVolumeThatIsMostlyFull(t *testing.T) {
	const (
		volumeBytes = 200 * mebibyte
		freePercent = 36
		objectBytes = 200_000
		poolJSON    = `{"kind":"WorkerPool","apiVersion":"skewsafe.example.com/v1beta1",` +
			`"metadata":{"name":%q,"namespace":"default","uid":"1","annotations":{"a":%q}},"spec":{"size":1,"image":"i"}}`
	)
	host := controlplane.StartHost(t, "1.34")
	v := newVolume(t, volumeBytes)
	v.start()
	var name string
	for random := rand.New(rand.NewPCG(1, 1)); v.databaseBytes() < volumeBytes*(100-freePercent)/100; {
		name = fmt.Sprint("p", random.Uint64())
		key := controlplane.WorkerPoolKey(controlplane.EtcdPrefix, "default", name)
		_, err := v.client.Put(t.Context(), key, fmt.Sprintf(poolJSON, name, strings.Repeat("x", objectBytes)))
		harness.Must(t, err)
	}
	v.kill()

	server := host.StartServer(t, controlplane.ServerOptions{
		Flags: []string{"--embedded-etcd-dir=" + v.path(""), "--storage-migration-qps=0", "--watch-cache=false"},
	})
	api := versioned.NewForConfigOrDie(server.Config()).SkewsafeV1()
	for processed, isComplete := int64(0), false; !isComplete; {
		server.WaitUntil(t, "making progress", func() error {
			record, err := api.StorageRecords().Get(t.Context(), "workerpools", metav1.GetOptions{})
			if err != nil {
				return err
			}
			migration := record.Status.Migration
			isComplete = migration != nil && meta.IsStatusConditionTrue(record.Status.Conditions, "Migrated")
			if !isComplete && (migration == nil || migration.Processed == processed) {
				return fmt.Errorf("the record is %+v", record.Status)
			}
			processed = migration.Processed
			return nil
		})
		patch := fmt.Appendf(nil, `{"metadata":{"labels":{"k":"%d"}}}`, processed)
		_, err := api.WorkerPools("default").Patch(t.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{})
		harness.Must(t, err)
	}
}

func (v *volume) databaseBytes() int {
	status, err := v.client.Status(v.t.Context(), v.client.Endpoints()[0])
	harness.Must(v.t, err)
	return int(status.DbSize)
}
