package admission

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/discovery"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/proxy"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/state"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/tracker"
)

const (
	// namespaceRetention is how long the watch of one namespace lasts after the last write that needed it.
	namespaceRetention = time.Hour
	// reconcileInterval coalesces the changes of bindings and of watches.
	reconcileInterval = 100 * time.Millisecond
	// relistDelayFactor times the duration of a list is the delay before a change of bindings causes another one.
	relistDelayFactor = 10
	// listInterval and forbiddenListInterval separate the lists of one listClass.
	listInterval          = 10 * time.Millisecond
	forbiddenListInterval = 500 * time.Millisecond
)

// enforcement says whether a binding with a paramRef denies or mutates, and whether one does with failurePolicy Fail.
type enforcement struct{ enforces, fails bool }

// paramUse is a paramRef, and the namespace in which it is resolved, if that is known.
type paramUse struct {
	ref       tracker.Scope
	namespace string
}

// getScopes returns the requests that include the objects, from the widest to the narrowest. Each one is sent only
// while those before it are forbidden, so the number of watches depends on RBAC, and not on the number of bindings.
func (u paramUse) getScopes(namespaced bool) []tracker.Scope {
	scopes := []tracker.Scope{{}}
	if u.ref.Namespace == "" {
		scopes = append(scopes, tracker.Scope{Name: u.ref.Name, Selector: u.ref.Selector, EachNamespace: namespaced})
	}
	if u.namespace != "" {
		scopes = append(scopes, tracker.Scope{Namespace: u.namespace}, u.getNarrowestScope())
	}
	return slices.Compact(scopes)
}

func (u paramUse) getNarrowestScope() tracker.Scope {
	return tracker.Scope{Namespace: u.namespace, Name: u.ref.Name, Selector: u.ref.Selector}
}

// watchDemand is what the paramRefs need from one watch.
type watchDemand struct {
	refs sets.Set[tracker.Scope]
	// blocksWrites is true if some write is refused while the watch is unusable.
	blocksWrites bool
	// isNarrowest and hasNarrower say whether some paramRef has no narrower request, and whether some has one.
	isNarrowest, hasNarrower bool
}

func (k *paramKind) runWatches(ctx context.Context) {
	for ctx.Err() == nil {
		statusChanged := k.admission.tracker.Changed()
		k.reconcile(ctx)
		discovery.Pause(ctx, reconcileInterval, nil)
		untilExpiry, cancel := context.WithTimeout(ctx, time.Minute)
		k.changes.Wait(untilExpiry, statusChanged)
		cancel()
	}
}

// reconcile starts the watches that the paramRefs need, stops the others, and replaces those that keep the wrong
// objects. A watch stays in use until its successor has listed, so that it misses no change meanwhile.
func (k *paramKind) reconcile(ctx context.Context) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for scope, w := range k.watches {
		if next := w.successor; next != nil && (next.loadedRefs != nil || next.isForbidden()) {
			w.stop()
			k.watches[scope] = next
		}
		k.watches[scope].demand = watchDemand{refs: sets.New[tracker.Scope]()}
	}
	for ref := range k.refs {
		k.addDemand(ctx, paramUse{ref: ref, namespace: ref.Namespace})
	}
	maps.DeleteFunc(k.lastUse, func(_ paramUse, at time.Time) bool { return time.Since(at) > namespaceRetention })
	for use := range k.lastUse {
		k.addDemand(ctx, use)
	}
	for scope, w := range k.watches {
		demand := w.demand
		if demand.refs.Len() == 0 {
			for ; w != nil; w = w.successor {
				w.stop()
			}
			delete(k.watches, scope)
			continue
		}
		replaced := demand.hasNarrower && (!demand.isNarrowest || scope.EachNamespace)
		w.Reader.API().SetDemand(demand.blocksWrites, replaced)
		outdated := w.loadedRefs != nil && !w.loadedRefs.Equal(demand.refs) && !w.isForbidden()
		if outdated && w.mayRelist && w.successor == nil {
			w.successor = k.startWatch(ctx, scope)
			w.successor.demand = demand
		}
	}
}

func (k *paramKind) addDemand(ctx context.Context, use paramUse) {
	effect, bound := k.refs[use.ref]
	namespaced := k.resource.Load().namespaced
	if !bound || use.namespace != "" && !namespaced {
		return
	}
	scopes := use.getScopes(namespaced)
	for i, scope := range scopes {
		if k.watches[scope] == nil {
			k.watches[scope] = k.startWatch(ctx, scope)
		}
		demand := &k.watches[scope].demand
		demand.refs.Insert(use.ref)
		isNarrowest := i == len(scopes)-1
		demand.isNarrowest = demand.isNarrowest || isNarrowest
		demand.hasNarrower = demand.hasNarrower || !isNarrowest
		if forbidden := k.watches[scope].isForbidden(); isNarrowest || !forbidden {
			demand.blocksWrites = demand.blocksWrites || effect.fails || effect.enforces && !forbidden
			return
		}
	}
}

// findWatch returns the widest watch for the objects that is not forbidden, or else the narrowest, and whether it has
// loaded them. It returns nil if that watch has not been started yet.
func (k *paramKind) findWatch(use paramUse) (w *parameterWatch, loaded bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, scope := range use.getScopes(k.resource.Load().namespaced) {
		if w = k.watches[scope]; w == nil || !w.isForbidden() {
			break
		}
	}
	loaded = w != nil && w.loadedRefs.Has(use.ref)
	if use.namespace != use.ref.Namespace && (!loaded || w.Reader.API().Scope.Namespace != "") {
		if k.lastUse[use].IsZero() {
			k.changes.Send()
		}
		k.lastUse[use] = time.Now()
	}
	return w, loaded
}

// readCache also returns the watch that is responsible for the objects. That may be nil if the error is errLoading.
func (k *paramKind) readCache(use paramUse, selector labels.Selector) ([]runtime.Object, *parameterWatch, error) {
	w, loaded := k.findWatch(use)
	switch {
	case w != nil && w.isForbidden():
		return nil, w, use.getNarrowestScope().Refusal(k.resource.Load().API, w.Reader.State().Failure)
	case !loaded:
		return nil, w, errLoading
	case use.ref.Name == "":
		lister := cache.NewGenericLister(w.Objects, k.resource.Load().GroupResource())
		objects, err := lister.ByNamespace(use.namespace).List(selector)
		return objects, w, err
	}
	if object := w.Get(cache.NewObjectName(use.namespace, use.ref.Name).String()); object != nil {
		return []runtime.Object{object}, w, nil
	}
	return nil, w, nil
}

// parameterWatch keeps those of the objects in its scope that a paramRef selects.
type parameterWatch struct {
	proxy.Store
	kind      *paramKind
	started   time.Time
	stop      context.CancelFunc
	successor *parameterWatch
	demand    watchDemand

	// listedRefs are those of the last list that began, and loadedRefs those of the last one that is in the store.
	listedRefs, loadedRefs sets.Set[tracker.Scope]
	listStart              time.Time
	mayRelist              bool
	// refusedAt is when a write last failed to fetch the objects, in Unix milliseconds.
	refusedAt atomic.Int64
}

func (k *paramKind) startWatch(ctx context.Context, scope tracker.Scope) *parameterWatch {
	api := k.admission.tracker.AddParameter(k.resource.Load().API, scope)
	w := &parameterWatch{kind: k, started: time.Now(), demand: watchDemand{refs: sets.New[tracker.Scope]()}}
	w.Store = proxy.Store{Reader: api.Open(tracker.AdmissionQuery), Objects: newIndexer(), Decode: decodeParameter}
	w.BeginList = w.beginList
	w.Listed = w.endList
	ctx, w.stop = context.WithCancel(ctx)
	go func() {
		defer k.admission.tracker.Remove(api)
		w.Follow(ctx, k.admission.prober)
	}()
	return w
}

func (w *parameterWatch) isForbidden() bool { return w.Reader.State().Phase == state.Forbidden }

// isStarting reports whether the first list is likely to arrive soon, so that writes need not add to the host's load.
func (w *parameterWatch) isStarting() bool {
	return !w.Reader.State().Usable() && time.Since(w.started) < retryInterval
}

func (w *parameterWatch) beginList(ctx context.Context) proxy.Filter {
	w.kind.admission.throttle(ctx, w.Reader.API().Scope, w.isForbidden())
	w.kind.mu.Lock()
	defer w.kind.mu.Unlock()
	w.listStart = time.Now()
	w.listedRefs = w.demand.refs
	return proxy.NewFilter(w.listedRefs.UnsortedList()...)
}

func (w *parameterWatch) endList(listed state.Listed) {
	w.kind.mu.Lock()
	defer w.kind.mu.Unlock()
	if w.loadedRefs == nil {
		time.AfterFunc(relistDelayFactor*time.Since(w.listStart), w.allowRelist)
	}
	w.loadedRefs = w.listedRefs
	w.Reader.Loaded(listed)
	w.kind.changes.Send()
}

func (w *parameterWatch) allowRelist() {
	w.kind.mu.Lock()
	defer w.kind.mu.Unlock()
	w.mayRelist = true
	w.kind.changes.Send()
}

// decodeParameter bypasses Unstructured.UnmarshalJSON, which would parse the object three times.
func decodeParameter(data []byte) (runtime.Object, error) {
	object := &unstructured.Unstructured{}
	return object, json.Unmarshal(data, &object.Object)
}

// listClass has its own rate limit, so that a wide request never queues behind the narrow ones that it would replace.
type listClass struct{ inNamespace, hasSelector, isRetry bool }

// throttle limits the rate of lists, because narrow Roles may need thousands, of which many may stay forbidden.
func (a *Admission) throttle(ctx context.Context, scope tracker.Scope, isRetry bool) {
	interval := listInterval
	if isRetry {
		interval = forbiddenListInterval
	}
	hasSelector := scope.Name != "" || scope.Selector != ""
	class := listClass{inNamespace: scope.Namespace != "", hasSelector: hasSelector, isRetry: isRetry}
	ticks, _ := a.listTicks.LoadOrStore(class, time.Tick(interval))
	select {
	case <-ticks.(<-chan time.Time):
	case <-ctx.Done():
	}
}
