package quota

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	quotav1 "k8s.io/apiserver/pkg/quota/v1"
)

// A transaction raises status.used of a namespace's quotas for one batch of creates.
type transaction struct {
	plugin    *plugin
	namespace string
	// pending are the reservations that have no result yet.
	pending []reservation
	// updated are the quotas that already count the batch. A retry must not charge them again.
	updated sets.Set[types.UID]
}

// reserveBatch is a batchHandler. It retries after a conflict for as long as a create is waiting.
func (p *plugin) reserveBatch(namespace string, batch []reservation) {
	ctx, cancel := context.WithTimeout(context.Background(), reservationTimeout)
	defer cancel()
	t := &transaction{plugin: p, namespace: namespace, pending: batch, updated: sets.New[types.UID]()}
	for len(t.pending) > 0 {
		start := time.Now()
		conflict, err := t.tryCommit(ctx)
		if !conflict {
			for _, r := range t.pending {
				r.result <- err
			}
			return
		}
		// Without jitter, the same replica could lose to another at every attempt.
		time.Sleep(rand.N(time.Since(start) + time.Millisecond))
	}
}

// tryCommit lists the quotas, even if this replica wrote them last. A replica that skipped the list would update so
// often that the others could never complete a list and an update in between.
func (t *transaction) tryCommit(ctx context.Context) (conflict bool, err error) {
	client := t.plugin.client.CoreV1().ResourceQuotas(t.namespace)
	list, err := client.List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil // This control plane has no quota API.
	} else if err != nil {
		return false, t.plugin.classifyError(ctx, err, readPermission, t.namespace)
	}
	quotas := slices.DeleteFunc(list.Items, func(quota corev1.ResourceQuota) bool { return t.updated.Has(quota.UID) })
	for i, charged := range t.chargePending(quotas) {
		if quotav1.Equals(quotas[i].Status.Used, charged.Status.Used) {
			continue
		}
		_, err := client.UpdateStatus(ctx, &charged, metav1.UpdateOptions{})
		if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
			return true, nil
		} else if err != nil {
			return false, t.plugin.classifyError(ctx, err, writePermission, t.namespace)
		}
		t.updated.Insert(charged.UID)
	}
	return false, nil
}

// chargePending returns the quotas with the usage of the pending creates added. It refuses those that exceed a quota,
// and drops those that no longer wait.
func (t *transaction) chargePending(quotas []corev1.ResourceQuota) []corev1.ResourceQuota {
	limited := t.plugin.limited
	if t.updated.Len() > 0 {
		limited = nil // An earlier attempt found the covering quota, which quotas may now lack.
	}
	var admissible []reservation
	for _, r := range t.pending {
		if r.ctx.Err() != nil {
			continue
		}
		var err error
		if quotas, err = chargeQuotas(quotas, r.attributes, limited); err != nil {
			r.result <- err
		} else {
			admissible = append(admissible, r)
		}
	}
	t.pending = admissible
	return quotas
}
