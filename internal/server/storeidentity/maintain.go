package storeidentity

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"
)

// The delay after a failed sync doubles from minRetryDelay to maxRetryDelay.
const (
	minRetryDelay = 250 * time.Millisecond
	maxRetryDelay = time.Minute
)

// maintainRecord keeps the ConfigMap up to date until ctx ends. It only logs errors, because the server is serving.
func (g *Guard) maintainRecord(ctx context.Context, changed <-chan struct{}) {
	for delay := minRetryDelay; ctx.Err() == nil; {
		var retry <-chan time.Time
		if err := g.syncRecord(ctx); err == nil {
			delay = minRetryDelay
		} else {
			if !apierrors.IsConflict(err) && ctx.Err() == nil {
				klog.FromContext(ctx).Error(err, "Cannot record the store's identity")
			}
			retry = time.After(delay)
			delay = min(2*delay, maxRetryDelay)
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-retry:
		}
	}
}

// syncRecord restores an emptied ConfigMap, records new UIDs of the store and the APIServices, and updates the backup.
func (g *Guard) syncRecord(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	if !g.claimed {
		if _, err := g.claimStore(ctx); err != nil || !g.claimed {
			return err
		}
	}
	configMap, err := g.record.load(ctx)
	if err != nil {
		return err
	}
	storeUIDs, err := g.getStoreUIDs(ctx)
	if err != nil {
		return err
	}
	if !isSameStore(parseUIDs(configMap.Data[storeKey]), storeUIDs) {
		// In a rollout to another store, the old replicas must not undo what the new ones record.
		return fmt.Errorf("the ConfigMap %s records another store, so this replica would not start again with "+
			"the same volume, --etcd-servers and --etcd-prefix", g.record.name)
	}
	updated := configMap.DeepCopy()
	addStoreUIDs(updated, storeUIDs)
	installationErr := g.setInstallation(ctx, updated)
	if err := g.record.save(ctx, configMap, updated); err != nil {
		return err
	}
	return errors.Join(installationErr, g.record.saveBackup(ctx, updated))
}

// setInstallation puts the APIServices into configMap. For a new installation it also reports and accepts the orphans,
// which this replica is already serving. configMap is valid even after an error.
func (g *Guard) setInstallation(ctx context.Context, configMap *corev1.ConfigMap) error {
	registered, err := g.getAPIServiceUIDs(ctx)
	if err != nil || registered.Len() == 0 {
		return err
	}
	if !overlap(parseUIDs(configMap.Data[apiServicesKey]), registered) {
		delete(configMap.Data, acceptedOrphansKey)
	}
	configMap.Data[apiServicesKey] = formatUIDs(registered)
	if _, upToDate := configMap.Data[acceptedOrphansKey]; upToDate {
		return nil
	}
	orphans, err := g.findOrphans(ctx)
	if err != nil {
		return err
	}
	if len(orphans) > 0 {
		klog.FromContext(ctx).Error(errors.New(describeOrphans(orphans)),
			"Serving objects that have outlived their namespaces. To delete one, run: "+deleteCommand)
	}
	configMap.Data[acceptedOrphansKey] = newAcceptance(orphans).format()
	return nil
}
