package admission

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/apis"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/discovery"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/tracker"
)

const (
	// retryInterval applies to a paramKind that discovery lacks, and to a write's request for forbidden parameters.
	retryInterval    = 2 * time.Second
	discoveryTimeout = 10 * time.Second
	// fetchTimeout bounds a request whose failure does not reject the write, as it does in kube-apiserver.
	fetchTimeout = time.Second
	// maxFetched bounds the response to a request that every concurrent write may send.
	maxFetched = 20
)

var (
	errNotServed = errors.New("kube-apiserver does not serve it")
	// errLoading marks a failure that may pass without anyone's action. No failurePolicy applies to it.
	errLoading    = errors.New("its parameters are not loaded yet")
	errNoResponse = fmt.Errorf("%w: discovery has not responded", errLoading)
)

// paramKind reads the parameters of one kind. Nothing waits for it except a write that needs one of them, because their
// API may be unavailable, or be served by this server.
type paramKind struct {
	schema.GroupVersionKind
	admission *Admission
	resource  atomic.Pointer[paramResource]
	changes   tracker.Wakeup
	stop      context.CancelFunc

	mu sync.Mutex // guards these fields, and those of every watch
	// refs has what each paramRef selects. Its Namespace is empty if the paramRef has none.
	refs map[tracker.Scope]enforcement
	// lastUse has the namespaces in which writes needed a paramRef that no watch of all namespaces had loaded.
	lastUse map[paramUse]time.Time
	watches map[tracker.Scope]*parameterWatch
}

// paramResource is what discovery says about a paramKind.
type paramResource struct {
	apis.API
	namespaced bool
	err        error
}

// startParamKind calls discovered each time that the kind's resource changes.
func (a *Admission) startParamKind(kind schema.GroupVersionKind, discovered func()) *paramKind {
	ctx, stop := context.WithCancel(a.ctx)
	k := &paramKind{
		GroupVersionKind: kind,
		admission:        a,
		changes:          make(tracker.Wakeup, 1),
		stop:             stop,
		lastUse:          map[paramUse]time.Time{},
		watches:          map[tracker.Scope]*parameterWatch{},
	}
	k.resource.Store(&paramResource{err: errNoResponse})
	go k.run(ctx, discovered)
	return k
}

func (k *paramKind) setRefs(refs map[tracker.Scope]enforcement) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.refs = refs
	k.changes.Send()
}

// run waits until discovery lists the kind. Upstream's RESTMapper reloads all of discovery every 30 seconds, so
// it finds a new kind late, and fails while kube-apiserver is unreachable.
func (k *paramKind) run(ctx context.Context, discovered func()) {
	for ctx.Err() == nil {
		resource, err := k.discover(ctx)
		if err != nil {
			resource.err = fmt.Errorf("cannot find its paramKind %s in %s: %w", k.Kind, k.GroupVersion(), err)
		}
		// A failed request does not replace a response.
		if err == nil || !errors.Is(k.resource.Load().err, errNotServed) {
			k.resource.Store(&resource)
			discovered()
		}
		if err == nil {
			k.runWatches(ctx)
		}
		discovery.Pause(ctx, retryInterval, nil)
		k.admission.throttle(ctx, tracker.Scope{}, true)
	}
}

func (k *paramKind) discover(ctx context.Context) (paramResource, error) {
	var list metav1.APIResourceList
	request := k.admission.kubeClient.Discovery().RESTClient().Get().AbsPath(apis.GroupVersionPath(k.GroupVersion()))
	switch err := request.Timeout(discoveryTimeout).Do(ctx).Into(&list); {
	case apierrors.IsForbidden(err):
		return paramResource{}, err
	case err != nil && !apierrors.IsNotFound(err):
		return paramResource{}, fmt.Errorf("%w: %w", errLoading, err)
	}
	for _, resource := range list.APIResources {
		if resource.Kind == k.Kind && !strings.Contains(resource.Name, "/") {
			api := apis.API{Group: k.Group, Resource: resource.Name, Kind: k.Kind, Versions: []string{k.Version}}
			return paramResource{API: api, namespaced: resource.Namespaced}, nil
		}
	}
	return paramResource{}, errNotServed
}

// read returns the objects for a write. If no watch has them, it asks kube-apiserver, so that neither a new binding nor
// a new permission has to wait for a list of the whole kind. If that fails too, it waits for the watch until ctx ends.
func (k *paramKind) read(ctx context.Context, use paramUse, selector labels.Selector) ([]runtime.Object, error) {
	cached, w, err := k.readCache(use, selector)
	for errors.Is(err, errLoading) && w != nil && w.isStarting() && discovery.Pause(ctx, pollInterval, nil) {
		cached, w, err = k.readCache(use, selector)
	}
	if !errors.Is(err, errLoading) {
		// A missing object may just have been created, and a missing permission granted.
		isMissing := err == nil && len(cached) == 0 && use.ref.Name != "" && w.Reader.State().Watching
		if isMissing || err != nil && time.Since(time.UnixMilli(w.refusedAt.Load())) >= retryInterval {
			ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
			defer cancel()
			if fetched, err := k.fetch(ctx, use, selector); err == nil {
				return fetched, nil
			}
			w.refusedAt.Store(time.Now().UnixMilli())
		}
		return cached, err
	}
	fetched, fetchErr := k.fetch(ctx, use, selector)
	switch {
	case fetchErr == nil:
		return fetched, nil
	case apierrors.IsForbidden(fetchErr):
		return nil, use.getNarrowestScope().Refusal(k.resource.Load().API, fetchErr.Error())
	case w != nil:
		w.allowRelist()
	}
	for {
		if cached, _, err := k.readCache(use, selector); !errors.Is(err, errLoading) {
			return cached, err
		}
		if !discovery.Pause(ctx, pollInterval, nil) {
			return nil, fmt.Errorf("%w: cannot read %s: %w", errLoading, k.resource.Load().GroupResource(), fetchErr)
		}
	}
}

func (k *paramKind) fetch(ctx context.Context, use paramUse, selector labels.Selector) ([]runtime.Object, error) {
	scope := use.getNarrowestScope()
	options := metav1.ListOptions{FieldSelector: scope.FieldSelector(), LabelSelector: scope.Selector}
	options.Limit = maxFetched
	client := k.admission.dynamicClient.Resource(k.GroupVersion().WithResource(k.resource.Load().Resource))
	list, err := client.Namespace(scope.Namespace).List(ctx, options)
	switch {
	case apierrors.IsNotFound(err):
		return nil, nil // The CustomResourceDefinition was deleted, and its objects with it.
	case err != nil:
		return nil, err
	case list.GetContinue() != "":
		return nil, fmt.Errorf("the paramRef selects more than %d, which are still being listed", maxFetched)
	}
	var objects []runtime.Object
	for _, item := range list.Items {
		// An aggregated API may ignore selectors.
		if (scope.Name == "" || scope.Name == item.GetName()) && selector.Matches(labels.Set(item.GetLabels())) {
			objects = append(objects, &item)
		}
	}
	return objects, nil
}
