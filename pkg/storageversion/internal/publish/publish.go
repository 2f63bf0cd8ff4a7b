// Package publish mirrors a storage record to the kube-apiserver's StorageVersion API.
package publish

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	hostv1alpha1 "k8s.io/api/apiserverinternal/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/coordinator"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
)

const (
	hostTimeout = 10 * time.Second
	// confirmDelay gives the storage version GC controller time to erase an entry, before it counts as published.
	confirmDelay = time.Second
	// idleInterval is how often the kube-apiserver is checked when nothing changes.
	idleInterval = 5 * time.Minute
	// heldInterval is used instead while --storage-version-publishing=required may be blocking writes.
	heldInterval = 2 * time.Second
	// After an erasure, the delay before the next write doubles from minBackoff to maxBackoff.
	minBackoff = 10 * time.Second
	maxBackoff = 10 * time.Minute
)

var errErased = errors.New("kube-controller-manager erases entries that have no Lease in kube-system: " +
	"set --storage-version-lease and grant access to Leases there, or set --storage-version-publishing=off")

// Records reads and writes the storage record.
type Records interface {
	View() *coordinator.View
	Read(context.Context) (*coordinator.View, error)
	UpdateRecord(context.Context, *coordinator.View, *coordinator.Resource, func(*record.StoredRecord)) error
}

// Publisher is the job that keeps one resource's StorageVersion current.
type Publisher struct {
	resource *coordinator.Resource
	records  Records
	host     kubernetes.Interface
	leases   *leases // Nil without --storage-version-lease.

	// written is the status written last, for as long as reads show that it is still there.
	written   *hostv1alpha1.StorageVersionStatus
	writtenAt time.Time
	backoff   time.Duration
}

// New returns a publisher. withLeases makes it hold a Lease in kube-system for each replica.
func New(resource *coordinator.Resource, records Records, host kubernetes.Interface, withLeases bool) *Publisher {
	p := &Publisher{resource: resource, records: records, host: host}
	if withLeases {
		p.leases = &leases{client: host.CoordinationV1().Leases(metav1.NamespaceSystem), renewed: map[string]time.Time{}}
	}
	return p
}

// Trigger implements coordinator.Job.
func (p *Publisher) Trigger(v *coordinator.View) string {
	id := p.resource.ID
	if !v.Leads(v.Publishers(id)) {
		return ""
	}
	return fmt.Sprint(v.Guard(id), names(v.Replicas(id)))
}

// Run implements coordinator.Job.
func (p *Publisher) Run(ctx context.Context, v *coordinator.View) (time.Duration, error) {
	fresh, shown, err := p.publish(ctx)
	if err == nil {
		v = fresh
	} else {
		p.written = nil
	}
	if (err == nil && !shown) || apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		return confirmDelay, nil
	}
	if ctx.Err() != nil {
		return 0, ctx.Err()
	}

	id := p.resource.ID
	condition, delay := p.report(v, err)
	before := meta.FindStatusCondition(v.Entries[id].Record.Conditions, record.Published)
	if before == nil || before.Reason != condition.Reason {
		klog.FromContext(ctx).Info("Publishing storage versions", "state", condition.Reason, "detail", condition.Message)
	}
	return delay, p.records.UpdateRecord(ctx, v, p.resource, func(stored *record.StoredRecord) {
		meta.SetStatusCondition(&stored.Conditions, condition)
		if shown {
			stored.ShownReplicas = names(v.Replicas(id))
		}
	})
}

// report returns the Published condition for the result of publish, and when to check again.
func (p *Publisher) report(v *coordinator.View, err error) (metav1.Condition, time.Duration) {
	id := p.resource.ID
	if err == nil {
		// Re-check with exponential backoff, because the GC controller may delete the entry late.
		delay := min(max(time.Since(p.writtenAt), confirmDelay), idleInterval)
		if delay == idleInterval {
			p.backoff = 0
		}
		message := fmt.Sprintf("The StorageVersion %s shows %s.", p.objectName(), v.Entries[id].EncodingVersion)
		return record.True(record.Published, "Shown", message), delay
	}

	delay := idleInterval
	if slices.ContainsFunc(v.Replicas(id), func(r record.Replica) bool { return r.Publishing == record.PublishRequired }) {
		delay = heldInterval
	}
	message := err.Error() + "."
	switch {
	case errors.Is(err, errErased):
		p.backoff = min(max(2*p.backoff, minBackoff), maxBackoff)
		return record.False(record.Published, "Erased", message), p.backoff
	case errors.Is(err, errNotServed):
		return record.False(record.Published, "NotServed", message), delay
	case apierrors.IsForbidden(err):
		message += " Grant that, or set --storage-version-publishing=off."
		return record.False(record.Published, "Forbidden", message), delay
	default:
		return record.False(record.Published, "HostUnavailable", message), min(delay, minBackoff)
	}
}

// Withdraw removes the entries if no publisher is left to do it. Call it after this replica has left the record.
func (p *Publisher) Withdraw(ctx context.Context) error {
	id := p.resource.ID
	if p.written == nil && len(p.records.View().Entries[id].Record.ShownReplicas) == 0 {
		return nil
	}
	v, err := p.records.Read(ctx)
	if err == nil && len(v.Publishers(id)) == 0 {
		_, _, err = p.publish(ctx)
	}
	return err
}

func (p *Publisher) objectName() string { return p.resource.ID.Group + "." + p.resource.ID.Resource }

// publish updates the StorageVersion from a fresh view. shown is true if it was already up to date.
//
// It reads the StorageVersion, then etcd, then updates on the condition that the StorageVersion is unchanged. So an
// update is never older than what it replaces, even if this replica pauses and another takes over.
func (p *Publisher) publish(ctx context.Context) (v *coordinator.View, shown bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, hostTimeout)
	defer cancel()
	withServedVersions, err := probe(ctx, p.host.Discovery())
	if err != nil {
		return nil, false, err
	}
	client := p.host.InternalV1alpha1().StorageVersions()
	object, err := client.Get(ctx, p.objectName(), metav1.GetOptions{})
	missing := apierrors.IsNotFound(err)
	if missing {
		object = &hostv1alpha1.StorageVersion{ObjectMeta: metav1.ObjectMeta{Name: p.objectName()}}
	} else if err != nil {
		return nil, false, err
	}
	if missing && p.written == nil { // Create drops the status.
		if object, err = client.Create(ctx, object, metav1.CreateOptions{}); err != nil {
			return nil, false, err
		}
		missing = false
	}
	if v, err = p.records.Read(ctx); err != nil {
		return nil, false, err
	}
	if p.leases != nil {
		if err := p.leases.sync(ctx, names(v.Replicas(p.resource.ID)), object.Status.StorageVersions); err != nil {
			return nil, false, err
		}
	}

	status := statusOf(v.Snapshot, p.resource.ID, withServedVersions)
	switch {
	case sameStatus(object.Status, status):
		return v, true, nil
	case p.written != nil && sameStatus(*p.written, status):
		if p.leases != nil {
			clear(p.leases.renewed)
		}
		return nil, false, errErased
	case missing:
		p.written = nil // The next run creates it.
		return v, false, nil
	}
	object.Status = status
	if _, err := client.UpdateStatus(ctx, object, metav1.UpdateOptions{}); err != nil {
		return nil, false, err
	}
	p.written = &status
	p.writtenAt = time.Now()
	return v, false, nil
}

func names(replicas []record.Replica) []string {
	var names []string
	for _, r := range replicas {
		names = append(names, r.Name)
	}
	return names
}
