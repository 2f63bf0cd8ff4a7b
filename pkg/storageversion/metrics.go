package storageversion

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/klog/v2"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/coordinator"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
)

// quotaInterval is long because the quota changes only when etcd restarts.
const quotaInterval = time.Minute

var (
	encodingVersion = newGauge("encoding",
		"1 for the version in which objects are written, 0 for the others.", "version")
	persistedVersions = newGauge("persisted",
		"1 for each version that may be in etcd, 0 for the others.", "version")
	liveReplicas = newGauge("members",
		"Live replicas that store the resource.")
	conditions = newGauge("condition",
		"1 if the storage record's condition is true, 0 if it is false. The conditions are Agreed and Migrated.",
		"condition")
	remainingObjects = newGauge("migration_remaining_objects",
		"Objects that the running migration has yet to visit.")
	blockedObjects = newGauge("migration_blocked_objects",
		"Objects that keep the migration from completing.")
	migratedObjects = newCounter("migrated_objects_total",
		"Objects that this replica rewrote in the current storage version.")
	fencedWrites = newCounter("fenced_writes_total",
		"Write attempts that etcd rejected because the storage record changed or the replica's lease expired.")

	// k8s.io/apiserver exports the database's size, as apiserver_storage_size_bytes.
	etcdQuota = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Name: "skewsafe_storage_etcd_quota_bytes",
		Help: "The database size at which the etcd that stores the group refuses writes. +Inf if it has no quota.",
	}, []string{"group"})

	registerMetrics = sync.OnceFunc(func() {
		legacyregistry.MustRegister(encodingVersion, persistedVersions, liveReplicas, remainingObjects, blockedObjects,
			migratedObjects, fencedWrites, conditions, etcdQuota)
	})
)

func newGauge(name, help string, labels ...string) *metrics.GaugeVec {
	options := &metrics.GaugeOpts{Namespace: "skewsafe", Subsystem: "storage", Name: name, Help: help}
	return metrics.NewGaugeVec(options, append([]string{"group", "resource"}, labels...))
}

func newCounter(name, help string) *metrics.CounterVec {
	options := &metrics.CounterOpts{Namespace: "skewsafe", Subsystem: "storage", Name: name, Help: help}
	return metrics.NewCounterVec(options, []string{"group", "resource"})
}

// observe sets the gauges from each view and logs each new state, until ctx ends.
func observe(ctx context.Context, current func() *coordinator.View, resources []*coordinator.Resource) {
	var previous record.Snapshot
	for {
		v := current()
		for _, r := range resources {
			e := v.Entries[r.ID]
			if e.Epoch != previous.Entries[r.ID].Epoch {
				klog.FromContext(ctx).Info("Storage record changed", "resource", r.ID, "encoding", e.EncodingVersion,
					"persisted", e.PersistedVersions, "allowedFields", e.AllowedFields, "persistedFields", e.PersistedFields)
			}
			setGauges(v.Snapshot, r)
		}
		previous = v.Snapshot
		select {
		case <-v.Outdated():
		case <-ctx.Done():
			return
		}
	}
}

func setGauges(s record.Snapshot, r *coordinator.Resource) {
	e := s.Entries[r.ID]
	group, resource := r.ID.Group, r.ID.Resource
	oneIf := map[bool]float64{true: 1}
	for _, version := range r.Support.DecodableVersions {
		encodingVersion.WithLabelValues(group, resource, version).Set(oneIf[version == e.EncodingVersion])
		persistedVersions.WithLabelValues(group, resource, version).Set(oneIf[slices.Contains(e.PersistedVersions, version)])
	}
	liveReplicas.WithLabelValues(group, resource).Set(float64(len(s.Replicas(r.ID))))
	var m record.Migration
	if e.Record.Migration != nil {
		m = *e.Record.Migration
	}
	remainingObjects.WithLabelValues(group, resource).Set(float64(m.Total - m.Processed))
	blockedObjects.WithLabelValues(group, resource).Set(float64(m.Blocked))
	for _, name := range []string{record.Agreed, record.Migrated} {
		if condition := meta.FindStatusCondition(e.Record.Conditions, name); condition != nil {
			conditions.WithLabelValues(group, resource, name).Set(oneIf[condition.Status == metav1.ConditionTrue])
		} else {
			conditions.DeleteLabelValues(group, resource, name)
		}
	}
}

// observeQuota polls etcd's quota until ctx ends, so that no scrape waits for it. A failed poll keeps the last value.
func observeQuota(ctx context.Context, quota func(context.Context) (int64, error), groups []string) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		bytes, err := quota(ctx)
		if err != nil {
			klog.FromContext(ctx).V(2).Info("Could not update the metric of etcd's quota", "err", err)
			return
		}
		value := float64(bytes)
		if bytes < 0 {
			value = math.Inf(1)
		}
		for _, group := range groups {
			etcdQuota.WithLabelValues(group).Set(value)
		}
	}, quotaInterval)
}
