package robustness

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

const (
	// etcdQuota is quick to fill, and far above what a seed stores.
	etcdQuota  = 8 << 20
	ballastKey = "/ballast"
)

// recorder keeps every change under a prefix as it happens, because compaction removes it from etcd.
type recorder struct {
	etcd *controlplane.Etcd
	// revision is the last that the recorder has received.
	revision atomic.Int64

	mu      sync.Mutex
	changes []change
}

// startRecorder records until t's context ends. It watches all keys, so that it reaches every revision.
func startRecorder(t controlplane.T, etcd *controlplane.Etcd, prefix string) *recorder {
	r := &recorder{etcd: etcd}
	first := r.etcdRevision(t)
	r.revision.Store(first)
	responses := etcd.Client.Watch(t.Context(), "/", clientv3.WithPrefix(), clientv3.WithRev(first+1))
	go func() {
		for response := range responses {
			r.add(prefix, response.Events)
		}
	}()
	return r
}

func (r *recorder) add(prefix string, events []*clientv3.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range events {
		if key, ok := strings.CutPrefix(string(e.Kv.Key), prefix); ok {
			r.changes = append(r.changes, change{e.Kv.ModRevision, key, string(e.Kv.Value)})
		}
		r.revision.Store(e.Kv.ModRevision)
	}
}

func (r *recorder) recorded() []change {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.changes
}

// catchUp waits until the recorder has everything up to etcd's current revision, and returns that revision.
func (r *recorder) catchUp(t controlplane.T) int64 {
	current := r.etcdRevision(t)
	controlplane.Eventually(t, "the recorder to catch up", func() error {
		if at := r.revision.Load(); at < current {
			return fmt.Errorf("it is at revision %d of %d", at, current)
		}
		return nil
	})
	return current
}

func (r *recorder) etcdRevision(t controlplane.T) (revision int64) {
	retryEtcd(t, "etcd's revision", func(ctx context.Context) error {
		response, err := r.etcd.Client.Get(ctx, "/")
		if err == nil {
			revision = response.Header.Revision
		}
		return err
	})
	return revision
}

// retryEtcd repeats a call until it succeeds. Each attempt has a timeout, since one can be lost with etcd's leader.
func retryEtcd(t controlplane.T, what string, call func(context.Context) error) {
	controlplane.Eventually(t, what, func() error {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		return call(ctx)
	})
}

// compact discards all of etcd's history, once the recorder has it, and returns the current revision.
func (r *recorder) compact(t controlplane.T) int64 {
	revision := r.catchUp(t)
	retryEtcd(t, "a compaction", func(ctx context.Context) error {
		_, err := r.etcd.Client.Compact(ctx, revision, clientv3.WithCompactPhysical())
		if errors.Is(err, rpctypes.ErrCompacted) {
			return nil
		}
		return err
	})
	return revision
}

// fillEtcd writes until etcd reaches its quota and raises the NOSPACE alarm.
func (l *lane) fillEtcd(t controlplane.T) {
	ballast := strings.Repeat("x", 1<<20)
	retryEtcd(t, "etcd to be full", func(ctx context.Context) error {
		if _, err := l.etcd.Client.Put(ctx, ballastKey, ballast); !errors.Is(err, rpctypes.ErrNoSpace) {
			return errors.Join(errors.New("it is not full yet"), err)
		}
		return nil
	})
}

// freeEtcd recovers as etcd's manual says: delete, compact, defragment each member, and disarm the alarm.
func (l *lane) freeEtcd(t controlplane.T, r *recorder) {
	l.restartEtcd(t) // A member that missed the defragmentation would raise the alarm again.
	client := l.etcd.Client
	retryEtcd(t, "the deletion of the ballast", func(ctx context.Context) error {
		_, err := client.Delete(ctx, ballastKey)
		return err
	})
	revision := r.compact(t)
	for _, url := range l.etcd.URLs() {
		retryEtcd(t, "the defragmentation of "+url, func(ctx context.Context) error {
			if _, err := client.Defragment(ctx, url); err != nil {
				return err
			}
			status, err := client.Status(ctx, url)
			if err == nil && (status.Header.Revision < revision || status.DbSize > etcdQuota/2) {
				return fmt.Errorf("it has %d bytes at revision %d", status.DbSize, status.Header.Revision)
			}
			return err
		})
	}
	retryEtcd(t, "etcd to accept a write", func(ctx context.Context) error {
		if _, err := client.AlarmDisarm(ctx, &clientv3.AlarmMember{}); err != nil {
			return err
		}
		_, err := client.Put(ctx, ballastKey, "")
		return err
	})
}

// restartEtcd starts any member that was killed.
func (l *lane) restartEtcd(t controlplane.T) {
	for _, m := range l.etcd.Members {
		if !m.Running() {
			m.Restart(t)
		}
	}
}

// clearEtcd deletes what earlier seeds stored, so that it never adds up to the quota.
func (l *lane) clearEtcd(t controlplane.T) {
	retryEtcd(t, "an empty etcd", func(ctx context.Context) error {
		_, err := l.etcd.Client.Delete(ctx, "/", clientv3.WithPrefix())
		return err
	})
}
