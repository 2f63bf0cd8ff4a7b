package publish

import (
	"context"
	"slices"
	"time"

	hostv1alpha1 "k8s.io/api/apiserverinternal/v1alpha1"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
)

// leaseDuration is that of a kube-apiserver's own Lease. The kube-apiserver deletes those that expire.
const leaseDuration = time.Hour

// leases maintains a Lease in kube-system for each running replica. The leader does this for all replicas, so that a
// Lease exists before its StorageVersion entry does, and is deleted even if its replica was killed.
type leases struct {
	client coordinationclient.LeaseInterface
	// renewed tells when each replica's Lease was last renewed.
	renewed map[string]time.Time
}

func (l *leases) sync(ctx context.Context, live []string, listed []hostv1alpha1.ServerStorageVersion) error {
	for _, entry := range listed {
		if _, ok := l.renewed[entry.APIServerID]; !ok {
			l.renewed[entry.APIServerID] = time.Time{} // An earlier publisher created it.
		}
	}
	for name := range l.renewed {
		if slices.Contains(live, name) {
			continue
		}
		if err := l.delete(ctx, name); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
		delete(l.renewed, name)
	}
	for _, name := range live {
		if time.Since(l.renewed[name]) < leaseDuration/4 {
			continue
		}
		if err := l.renew(ctx, name); err != nil {
			return err
		}
		l.renewed[name] = time.Now()
	}
	return nil
}

// delete skips a Lease that has a holderIdentity. Ours have none, and a name that was read from the StorageVersion
// could belong to a real kube-apiserver.
func (l *leases) delete(ctx context.Context, name string) error {
	lease, err := l.client.Get(ctx, name, metav1.GetOptions{})
	if err != nil || lease.Spec.HolderIdentity != nil {
		return err
	}
	return l.client.Delete(ctx, name, metav1.DeleteOptions{})
}

func (l *leases) renew(ctx context.Context, name string) error {
	// Set no holderIdentity: the peer proxy would treat the holder as a kube-apiserver to which it can forward
	// requests.
	spec := coordinationv1.LeaseSpec{
		RenewTime:            new(metav1.NowMicro()),
		LeaseDurationSeconds: new(int32(leaseDuration / time.Second)),
	}
	lease, err := l.client.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		labels := map[string]string{
			// The storage version GC controller selects this label up to 1.26,
			"k8s.io/component":                 "kube-apiserver",
			"apiserver.kubernetes.io/identity": "kube-apiserver", // and this one from 1.27.
		}
		lease = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}, Spec: spec}
		_, err = l.client.Create(ctx, lease, metav1.CreateOptions{})
		return err
	}
	if err != nil {
		return err
	}
	lease.Spec = spec
	_, err = l.client.Update(ctx, lease, metav1.UpdateOptions{})
	return err
}
