package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/skewsafe/skewsafe/pkg/generated/clientset/versioned"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

const (
	noRateLimit   = "--storage-migration-qps=0"
	preferV1beta1 = "--min-compatibility-version=skewsafe=1.0"
	// With preferV1, what release 1.3 adds is still gated.
	preferV1 = "--min-compatibility-version=skewsafe=1.2"
)

func rate(objects int, seconds float64) sample { return sample{"rate": float64(objects) / seconds} }

// ourMigration measures a server with those flags.
func (b *bench) ourMigration(objects int, flags ...string) side {
	return func(t controlplane.T) sample {
		s := newStore(t, b.newest)
		old := s.fillAsV1beta1(t, objects)
		s.serve(t, controlplane.Skewsafe, append(flags, preferV1)...)
		return rate(objects, s.timeRewrites(t, objects, func() { old.Stop(t) }))
	}
}

// rawRewrites puts each object's bytes back into etcd unchanged. A running server adds its own cost, because it
// decodes every write for its watch cache.
func (b *bench) rawRewrites(withServer bool) side {
	const workers = 32 // As many as a migration has.
	return func(t controlplane.T) sample {
		s := newStore(t, b.newest)
		old := s.fillAsV1beta1(t, b.objects)
		if withServer {
			s.serve(t, controlplane.Skewsafe, preferV1beta1)
		}
		old.Stop(t)
		stored, err := s.Client.Get(t.Context(), poolKey(""), clientv3.WithPrefix())
		must(t, err)
		rewrite := func(ctx context.Context, i int) error {
			kv := stored.Kvs[i]
			unchanged := clientv3.Compare(clientv3.ModRevision(string(kv.Key)), "=", kv.ModRevision)
			_, err := s.Client.Txn(ctx).If(unchanged).Then(clientv3.OpPut(string(kv.Key), string(kv.Value))).Commit()
			return err
		}
		return rate(b.objects, s.timeRewrites(t, b.objects, func() { inParallel(t, workers, b.objects, rewrite) }))
	}
}

func (b *bench) migration(t controlplane.T) []result {
	all := interleave(t, b.repeats, b.ourMigration(b.objects, noRateLimit), b.rawRewrites(true), b.rawRewrites(false))
	what := fmt.Sprintf("Migration of %d, unlimited", b.objects)
	return []result{
		{what, "objects/s", "raw etcd, with a server", atLeast(0.5), all[0].of("rate"), all[1].of("rate")},
		{what, "objects/s", "raw etcd, alone", atLeast(0.4), all[0].of("rate"), all[2].of("rate")},
	}
}

func (b *bench) foreground(t controlplane.T) []result {
	// Few clients leave the machine idle enough for a migration to show in their latency.
	const workers = 2
	measure := func(migrating bool) side {
		return func(t controlplane.T) sample {
			s := newStore(t, b.newest)
			old := s.fillAsV1beta1(t, full.objects) // Even in a quick run, the migration must outlast the requests.
			c := s.serve(t, controlplane.Skewsafe, preferV1)
			c.apply(t, workers, b.size.writes/10, "warm")
			if migrating {
				s.timeRewrites(t, 1, func() { old.Stop(t) })
			}
			p99 := c.apply(t, workers, b.size.writes/2, "foreground").p99Millis
			if still := c.migrated(t) != nil; still != migrating {
				t.Fatalf("a migration was running at the end: %t, want %t", still, migrating)
			}
			return sample{"p99": p99}
		}
	}
	all := interleave(t, b.repeats, measure(true), measure(false))
	const what = "Apply during a migration, p99"
	return []result{{what, "ms", "no migration", atMost(2), all[0].of("p99"), all[1].of("p99")}}
}

// migrated returns nil if etcd holds objects of only one version.
func (c *client) migrated(t controlplane.T) error {
	records := versioned.NewForConfigOrDie(c.Config()).SkewsafeV1().StorageRecords()
	record, err := records.Get(t.Context(), "workerpools", metav1.GetOptions{})
	must(t, err)
	if len(record.Status.PersistedVersions) > 1 {
		return errors.New("still migrating")
	}
	return nil
}

// migrateWatchingMemory stops the old replica, and returns the duration and peak memory of the migration that follows.
func (s store) migrateWatchingMemory(t controlplane.T, n int, old, migrator *client) (seconds, peakMiB float64) {
	seconds = s.timeRewrites(t, n, func() {
		old.Stop(t)
		for began := time.Now(); time.Since(began) < 5*controlplane.Timeout; {
			sleep(t, 500*time.Millisecond)
			peakMiB = max(peakMiB, migrator.residentMiB(t))
			if migrator.migrated(t) == nil {
				return
			}
		}
	})
	return seconds, peakMiB
}
