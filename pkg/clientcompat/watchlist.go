package clientcompat

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/klog/v2"
)

const (
	// maxClientWait is how long clients wait for a probe before they are refused.
	maxClientWait = 3 * time.Second
	// probeTimeout is how long a probe goes on, so that slow storage is still recognized.
	probeTimeout = 30 * time.Second
	// probeInterval is the least time between the starts of two probes of one target.
	probeInterval = 5 * time.Second
)

// errRefused has the form of the answer of a server whose WatchList gate is off, after which client-go lists and then
// watches. It would retry the streaming list after 429, 410 or "too large resource version".
var errRefused = apierrors.NewInvalid(schema.GroupKind{Group: metav1.GroupName, Kind: "ListOptions"}, "",
	field.ErrorList{field.Forbidden(field.NewPath("sendInitialEvents"),
		"this resource's storage is not known to support streaming lists: list, and then watch")})

// A target is what one probe decides. Storage often has separate code for a watch across all namespaces.
type target struct {
	resource    schema.GroupVersionResource
	inNamespace bool
}

// A probe is one attempt to find out whether a target's storage finishes a streaming list.
type probe struct {
	namespace string
	started   time.Time
	waitUntil time.Time
	done      chan struct{}
	err       error // Read it only after done is closed.
}

func (p *probe) finished() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// wait returns nil if the storage has sent the bookmark by the time that clients stop waiting.
func (p *probe) wait() error {
	if p.finished() {
		return p.err
	}
	select {
	case <-p.done:
		return p.err
	case <-time.After(time.Until(p.waitUntil)):
		return errNoBookmark
	}
}

// watchListFilter passes on a streaming list only if a probe has shown that the storage finishes it. A refusal is
// always safe, because clients fall back to a list. Without the bookmark they would wait forever.
type watchListFilter struct {
	next       http.Handler
	serializer runtime.NegotiatedSerializer
	send       probeFunc

	mu     sync.Mutex
	probes map[target]*probe // the latest of each target
	logged sets.Set[schema.GroupVersionResource]
}

func newWatchListFilter(next http.Handler, serializer runtime.NegotiatedSerializer, send probeFunc) *watchListFilter {
	return &watchListFilter{
		next:       next,
		serializer: serializer,
		send:       send,
		probes:     map[target]*probe{},
		logged:     sets.New[schema.GroupVersionResource](),
	}
}

func (f *watchListFilter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	info, ok := request.RequestInfoFrom(r.Context())
	if !ok || !awaitsBookmark(r, info) || r.UserAgent() == probeUserAgent {
		f.next.ServeHTTP(w, r)
		return
	}
	resource := schema.GroupVersionResource{Group: info.APIGroup, Version: info.APIVersion, Resource: info.Resource}
	p := f.latestProbe(resource, info.Namespace)
	switch err := p.wait(); {
	case err == nil:
		f.next.ServeHTTP(w, r)
	case isRefusal(err) && p.namespace == info.Namespace:
		// The server refuses by itself, so the client gets the server's own words.
		responsewriters.ErrorNegotiated(err, f.serializer, resource.GroupVersion(), w, r)
	default:
		f.logOnce(resource, err)
		responsewriters.ErrorNegotiated(errRefused, f.serializer, resource.GroupVersion(), w, r)
	}
}

// awaitsBookmark reads the client's own query. The options that reach storage would mislead, because k8s.io/apiserver
// sets SendInitialEvents on a plain watch too.
func awaitsBookmark(r *http.Request, info *request.RequestInfo) bool {
	return info.IsResourceRequest && info.Verb == "watch" && info.Subresource == "" &&
		isTrue(r.URL.RawQuery, "sendInitialEvents") && isTrue(r.URL.RawQuery, "allowWatchBookmarks")
}

// isTrue reads a boolean parameter as apimachinery does. Unlike URL.Query, it does not allocate.
func isTrue(query, name string) bool {
	for parameter := range strings.SplitSeq(query, "&") {
		if key, value, _ := strings.Cut(parameter, "="); key == name {
			return value != "0" && !strings.EqualFold(value, "false")
		}
	}
	return false
}

// isRefusal reports whether err rejects the request itself, rather than the probe's user or the moment.
func isRefusal(err error) bool {
	return apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsMethodNotSupported(err) ||
		apierrors.IsNotFound(err)
}

// latestProbe returns the probe that decides a request, and starts one if need be. Only success is final.
func (f *watchListFilter) latestProbe(resource schema.GroupVersionResource, namespace string) *probe {
	key := target{resource: resource, inNamespace: namespace != ""}
	f.mu.Lock()
	defer f.mu.Unlock()
	last := f.probes[key]
	if last != nil && (!last.finished() || last.err == nil || time.Since(last.started) < probeInterval) {
		return last
	}
	now := time.Now()
	p := &probe{namespace: namespace, started: now, waitUntil: now.Add(maxClientWait), done: make(chan struct{})}
	if last != nil && errors.Is(last.err, errNoBookmark) {
		p.waitUntil = now // The result is unlikely to differ, so no client waits for it.
	}
	f.probes[key] = p
	go f.run(key, p)
	return p
}

func (f *watchListFilter) run(key target, p *probe) {
	defer close(p.done)
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	p.err = f.send(ctx, key.resource, p.namespace)
	if apierrors.IsNotFound(p.err) {
		// Requests for resources that do not exist must not fill the map.
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.probes, key)
	}
}

func (f *watchListFilter) logOnce(resource schema.GroupVersionResource, cause error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if isRefusal(cause) || f.logged.Has(resource) {
		return
	}
	f.logged.Insert(resource)
	klog.InfoS("Refusing streaming lists until the storage finishes one. Clients fall back to a list",
		"resource", resource.GroupResource().String(), "version", resource.Version, "cause", cause)
}
