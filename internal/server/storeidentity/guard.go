package storeidentity

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/klog/v2"
	apiregistration "k8s.io/kube-aggregator/pkg/client/clientset_generated/clientset/typed/apiregistration/v1"
)

const (
	// interval is the time between attempts at start, and between checks of the store while the server runs.
	interval = 2 * time.Second
	// attemptTimeout bounds one attempt, which may list every object.
	attemptTimeout = 5 * time.Minute
)

// A Guard keeps a server from serving a store that is not its own. Call CheckStore, and then Serve.
type Guard struct {
	store           Store
	apiServiceNames []string

	// These are nil if there is no ConfigMap.
	record      *record
	namespaces  corev1client.NamespaceInterface
	apiServices apiregistration.APIServiceInterface
	// watches call their argument whenever the ConfigMap or an APIService changes, until their context ends.
	watches []func(ctx context.Context, changed func())

	// claimed is true once this replica has recorded its store. A store has no UID while etcd is too full to write one.
	claimed bool
}

// A refusal is an error that another attempt would not change.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// CheckStore fails if the ConfigMap names another store. Call it before anything writes to the store. It waits while
// kube-apiserver or etcd is unreachable.
func (g *Guard) CheckStore(ctx context.Context) error {
	if g.record == nil {
		return nil
	}
	return retryUntilRefused(ctx, func(ctx context.Context) error {
		_, _, err := g.loadMatchingRecord(ctx)
		return err
	})
}

// Serve checks the objects if the server was installed again, records the store, and calls serve. If the store is
// replaced while serve runs, Serve cancels its context and returns the reason. Nothing else stops a running server.
func (g *Guard) Serve(ctx context.Context, serve func(context.Context) error) error {
	if g.record == nil {
		return serve(ctx)
	}
	var storeUIDs sets.Set[types.UID]
	err := retryUntilRefused(ctx, func(ctx context.Context) (err error) {
		storeUIDs, err = g.claimStore(ctx)
		return err
	})
	if err != nil || ctx.Err() != nil {
		return err
	}

	serving, stopServing := context.WithCancel(ctx)
	// A rollout may empty the ConfigMap while this replica is in its shutdown delay.
	background, stopBackground := context.WithCancel(context.WithoutCancel(ctx))
	changed := make(chan struct{}, 1)
	notify := func() {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	for _, watch := range g.watches {
		go watch(background, notify)
	}
	var workers sync.WaitGroup
	var replaced error
	workers.Go(func() { g.maintainRecord(background, changed) })
	workers.Go(func() {
		defer stopServing()
		replaced = g.waitForReplacement(serving, storeUIDs, notify)
	})
	err = serve(serving)
	stopServing()
	stopBackground()
	workers.Wait()
	return errors.Join(replaced, err)
}

// retryUntilRefused calls attempt until it succeeds or is refused. It returns nil if ctx ends first.
func retryUntilRefused(ctx context.Context, attempt func(context.Context) error) error {
	err := wait.PollUntilContextCancel(ctx, interval, true, func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
		defer cancel()
		err := attempt(ctx)
		if err == nil || errors.As(err, &refusal{}) {
			return true, err
		}
		klog.FromContext(ctx).Error(err, "Cannot check the store's identity yet")
		return false, nil
	})
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// loadMatchingRecord returns the ConfigMap and the store's UIDs, if the ConfigMap permits that store. It reads them in
// that order, because another replica writes them in the opposite one.
func (g *Guard) loadMatchingRecord(ctx context.Context) (*corev1.ConfigMap, sets.Set[types.UID], error) {
	configMap, err := g.record.load(ctx)
	if err != nil {
		return nil, nil, err
	}
	current, err := g.getStoreUIDs(ctx)
	if err != nil {
		return nil, nil, err
	}
	recorded := parseUIDs(configMap.Data[storeKey])
	if !isSameStore(recorded, current) && !overlap(recorded, parseUIDs(configMap.Data[abandonStoreKey])) {
		return nil, nil, g.newStoreMismatchError(recorded, current)
	}
	return configMap, current, nil
}

// claimStore makes the checks of a start, and records the store. It returns the store's UIDs.
func (g *Guard) claimStore(ctx context.Context) (sets.Set[types.UID], error) {
	configMap, current, err := g.loadMatchingRecord(ctx)
	if err != nil || current.Len() == 0 {
		return nil, err
	}
	claimed := configMap.DeepCopy()
	if !isSameStore(parseUIDs(claimed.Data[storeKey]), current) {
		for _, key := range recordKeys {
			delete(claimed.Data, key) // It describes the abandoned store.
		}
	}
	registered, err := g.getAPIServiceUIDs(ctx)
	if err != nil {
		return nil, err
	}
	// While the server has no APIService, it is not told of namespaces that are deleted.
	if earlier := parseUIDs(claimed.Data[apiServicesKey]); earlier.Len() > 0 && !overlap(earlier, registered) {
		if err := g.refuseNewOrphans(ctx, parseAcceptance(claimed.Data[acceptedOrphansKey])); err != nil {
			return nil, err
		}
	}
	addStoreUIDs(claimed, current)
	delete(claimed.Data, abandonStoreKey)
	if err := g.record.save(ctx, configMap, claimed); err != nil {
		return nil, err
	}
	g.claimed = true
	return current, nil
}

// waitForReplacement returns a refusal once the store has none of the known UIDs, or nil when ctx ends. It calls
// changed when the store gains a UID.
func (g *Guard) waitForReplacement(ctx context.Context, known sets.Set[types.UID], changed func()) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(interval):
		}
		current, err := g.getStoreUIDs(ctx)
		switch {
		case err != nil:
			klog.FromContext(ctx).V(2).Info("Cannot check the store's identity", "err", err)
		case !isSameStore(known, current):
			return g.newStoreMismatchError(known, current)
		case !known.IsSuperset(current):
			known = known.Union(current)
			changed()
		}
	}
}

func isSameStore(recorded, current sets.Set[types.UID]) bool {
	return recorded.Len() == 0 || overlap(recorded, current)
}

func (g *Guard) newStoreMismatchError(recorded, current sets.Set[types.UID]) error {
	found := "holds other data"
	if current.Len() == 0 {
		found = "is empty"
	}
	accept := g.record.formatPatchCommand(abandonStoreKey, fmt.Sprintf("%q", sets.List(recorded)[0]))
	return refusal{fmt.Errorf("the store %s, and is not the one that the ConfigMap %s records. Serving it would "+
		"make the garbage collector delete everything that the missing objects own. Nothing was deleted. "+
		"To go back, use the earlier volume, --etcd-servers and --etcd-prefix, or restore a backup. "+
		"To accept this store, run: %s", found, g.record.name, accept)}
}

func (g *Guard) getStoreUIDs(ctx context.Context) (sets.Set[types.UID], error) {
	uids, err := g.store.UIDs(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot read from etcd: check --etcd-servers and the --etcd-*file flags: %w", err)
	}
	return sets.New(uids...), nil
}

func (g *Guard) getAPIServiceUIDs(ctx context.Context) (sets.Set[types.UID], error) {
	uids := sets.New[types.UID]()
	for _, name := range g.apiServiceNames {
		apiService, err := g.apiServices.Get(ctx, name, metav1.GetOptions{})
		if err == nil {
			uids.Insert(apiService.UID)
		} else if !apierrors.IsNotFound(err) {
			return nil, refuseIfForbidden(err, "get, list and watch on the APIService "+name)
		}
	}
	return uids, nil
}

// refuseIfForbidden turns a 403 into a refusal that names the permission, and returns any other err unchanged.
func refuseIfForbidden(err error, permission string) error {
	if apierrors.IsForbidden(err) {
		return refusal{fmt.Errorf("cannot check the store's identity: grant %s: %w", permission, err)}
	}
	return err
}
