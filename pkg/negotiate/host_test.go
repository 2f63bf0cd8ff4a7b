package negotiate

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/apis"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/proxy"
)

const (
	flowSchemas = "flowschemas"
	levels      = "prioritylevelconfigurations"
	policies    = "validatingadmissionpolicies"
	bindings    = "validatingadmissionpolicybindings"
	namespaces  = "namespaces"
	configMaps  = "configmaps"
	webhooks    = "validatingwebhookconfigurations"
)

var widgets = API{Feature: "widgets", Group: "example.com", Resource: "widgets", Kind: "Widget", Versions: []string{"v2", "v1"}}

// serving is one kube-apiserver: the versions that it has of each resource.
type serving map[string][]string

// fakeHost is a control plane in memory. Tests run it in a synctest bubble, where time.Sleep moves a fake clock.
type fakeHost struct {
	mu       sync.Mutex
	backends []serving // take requests in turn; none while the host is unreachable
	turn     int
	token    string
	// fault, if it returns a code, answers in place of the host.
	fault    func(*http.Request) (code int, body string)
	revision int
	objects  map[string]map[string]*unstructured.Unstructured // by resource and name
	watches  map[*fakeWatch]bool
	requests []string
}

type fakeWatch struct {
	request  *http.Request
	resource string
	lines    chan string
}

func newFakeHost(backends ...serving) *fakeHost {
	return &fakeHost{
		backends: backends, token: "first", revision: 1,
		objects: map[string]map[string]*unstructured.Unstructured{}, watches: map[*fakeWatch]bool{},
	}
}

// onEveryHost are the kinds that a fakeHost always serves, at v1.
var onEveryHost = []apis.API{
	{Resource: namespaces, Kind: "Namespace"},
	{Resource: configMaps, Kind: "ConfigMap"},
	{Group: "admissionregistration.k8s.io", Resource: webhooks, Kind: "ValidatingWebhookConfiguration"},
	{Group: "admissionregistration.k8s.io", Resource: "mutatingwebhookconfigurations", Kind: "MutatingWebhookConfiguration"},
}

var namespaceInPath = regexp.MustCompile(`/namespaces/([^/]+)/`)

// selects reports whether a list or watch of ConfigMaps includes the object. Other resources are not filtered.
func selects(req *http.Request, object *unstructured.Unstructured) bool {
	namespace := namespaceInPath.FindStringSubmatch(req.URL.Path)
	name := strings.TrimPrefix(req.URL.Query().Get("fieldSelector"), "metadata.name=")
	selector, err := labels.Parse(req.URL.Query().Get("labelSelector"))
	return object.GetKind() != "ConfigMap" || err == nil && selector.Matches(labels.Set(object.GetLabels())) &&
		(namespace == nil || namespace[1] == object.GetNamespace()) && (name == "" || name == object.GetName())
}

// splitPath returns the group, and then any version, resource and name. It ignores a namespace.
func splitPath(req *http.Request) []string {
	path := namespaceInPath.ReplaceAllString(req.URL.Path, "/")
	return strings.Split(strings.Replace(path, "/api/", "/apis//", 1), "/")[2:]
}

func tableRow(resource string) apis.API {
	all := slices.Concat(apis.Builtin(), onEveryHost, []apis.API{apis.API(widgets)})
	return all[slices.IndexFunc(all, func(api apis.API) bool { return api.Resource == resource })]
}

// change edits the host, and leaves its watches open.
func (h *fakeHost) change(edit func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	edit()
}

// restart ends every watch, and goes on with other kube-apiservers.
func (h *fakeHost) restart(backends ...serving) {
	h.change(func() {
		h.backends = backends
		for w := range h.watches {
			close(w.lines)
		}
		clear(h.watches)
	})
}

// fail sets the fault, and ends every watch so that clients encounter it.
func (h *fakeHost) fail(fault func(*http.Request) (int, string)) {
	h.change(func() { h.fault = fault })
	h.restart(h.backends...)
}

func (h *fakeHost) put(resource string, names ...string) {
	for _, name := range names {
		h.apply(resource, name, `spec: {size: 1}`)
	}
}

// apply creates or replaces an object, whose fields are given in YAML.
func (h *fakeHost) apply(resource, name, fields string) {
	object := &unstructured.Unstructured{}
	utilruntime.Must(yaml.Unmarshal([]byte("{"+fields+"}"), &object.Object))
	object.SetGroupVersionKind(tableRow(resource).GroupVersion("v1").WithKind(tableRow(resource).Kind))
	object.SetName(name)
	h.change(func() {
		if h.objects[resource] == nil {
			h.objects[resource] = map[string]*unstructured.Unstructured{}
		}
		h.objects[resource][name] = object
		h.announce(resource, watch.Added, object)
	})
}

func (h *fakeHost) remove(resource, name string) {
	h.change(func() {
		h.announce(resource, watch.Deleted, h.objects[resource][name])
		delete(h.objects[resource], name)
	})
}

func (h *fakeHost) announce(resource string, kind watch.EventType, object *unstructured.Unstructured) {
	h.revision++
	object.SetResourceVersion(strconv.Itoa(h.revision))
	for w := range h.watches {
		if w.resource == resource && selects(w.request, object) {
			w.lines <- fmt.Sprintf(`{"type":%q,"object":%s}`, kind, encode(object.Object))
		}
	}
}

func (h *fakeHost) broadcast(resource, line string) {
	for w := range h.watches {
		if w.resource == resource {
			w.lines <- line
		}
	}
}

// count returns how many requests so far contain all the parts.
func (h *fakeHost) count(parts ...string) (n int) {
	h.change(func() {
		for _, request := range h.requests {
			if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(request, part) }) {
				n++
			}
		}
	})
	return n
}

// countWatches returns how many watches of a resource are open.
func (h *fakeHost) countWatches(resource string) (n int) {
	h.change(func() {
		for w := range h.watches {
			if w.resource == resource {
				n++
			}
		}
	})
	return n
}

func encode[T any](value T) string {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(data)
}

func (h *fakeHost) RoundTrip(req *http.Request) (*http.Response, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.requests = append(h.requests, req.Method+" "+req.URL.RequestURI())
	if len(h.backends) == 0 {
		return nil, syscall.ECONNREFUSED
	}
	h.turn++
	code, body := h.answer(req, h.backends[h.turn%len(h.backends)])
	if code != http.StatusOK || body != "" {
		return proxy.Response(req, code, io.NopCloser(strings.NewReader(body))), nil
	}
	return proxy.Response(req, code, h.watch(req)), nil
}

// answer returns 200 with no body to open a watch.
func (h *fakeHost) answer(req *http.Request, backend serving) (int, string) {
	if req.Header.Get("Authorization") != "Bearer "+h.token {
		return http.StatusUnauthorized, ""
	}
	if h.fault != nil {
		if code, body := h.fault(req); code != 0 {
			return code, body
		}
	}
	path := splitPath(req)
	if len(path) == 0 {
		var groups []string
		for _, resource := range slices.Sorted(maps.Keys(backend)) {
			const format = `{"metadata":{"name":%q},"versions":[{"version":%q,"resources":[{"resource":%q}]}]}`
			for _, version := range backend[resource] {
				groups = append(groups, fmt.Sprintf(format, tableRow(resource).Group, version, resource))
			}
		}
		return http.StatusOK, `{"items":[` + strings.Join(groups, ",") + `]}`
	}
	var served []string
	for resource, versions := range backend {
		if tableRow(resource).Group == path[0] && slices.Contains(versions, path[1]) && (len(path) == 2 || path[2] == resource) {
			served = append(served, fmt.Sprintf(`{"name":%q}`, resource))
		}
	}
	for _, api := range onEveryHost {
		if api.Group == path[0] && path[1] == "v1" && (len(path) == 2 || path[2] == api.Resource) {
			const format = `{"name":%q,"kind":%q,"namespaced":%t}`
			served = append(served, fmt.Sprintf(format, api.Resource, api.Kind, api.Resource == configMaps))
		}
	}
	switch {
	case len(served) == 0, len(path) == 4 && h.objects[path[2]][path[3]] == nil:
		return http.StatusNotFound, "404 page not found"
	case len(path) == 2:
		return http.StatusOK, fmt.Sprintf(`{"groupVersion":"%s/%s","resources":[%s]}`, path[0], path[1], strings.Join(served, ","))
	case len(path) == 4:
		return http.StatusOK, encode(h.objects[path[2]][path[3]].Object)
	case req.URL.Query().Get("watch") == "":
		return http.StatusOK, h.page(path[2], req)
	case req.URL.Query().Has("sendInitialEvents"):
		return http.StatusUnprocessableEntity, "{}"
	}
	// As on a real host, a watch from a later revision than the host's is accepted.
	if from, _ := strconv.Atoi(req.URL.Query().Get("resourceVersion")); from < h.revision {
		return http.StatusOK, `{"type":"ERROR","object":{"apiVersion":"v1","kind":"Status","status":"Failure","reason":"Expired","code":410}}`
	}
	return http.StatusOK, ""
}

func (h *fakeHost) page(resource string, req *http.Request) string {
	after := req.URL.Query().Get("continue")
	var items []string
	var next string
	for _, name := range slices.Sorted(maps.Keys(h.objects[resource])) {
		if name > after && next == "" && selects(req, h.objects[resource][name]) {
			if items = append(items, encode(h.objects[resource][name].Object)); len(items) == 500 {
				next = name
			}
		}
	}
	page := fmt.Sprintf(`{"kind":"%sList","metadata":{"resourceVersion":"%d","continue":%q},"items":[%s]}`,
		tableRow(resource).Kind, h.revision, next, strings.Join(items, ","))
	return strings.Replace(page, `,"items":[]`, "", 1) // as 1.30 does
}

func (h *fakeHost) watch(req *http.Request) io.ReadCloser {
	w := &fakeWatch{request: req, resource: splitPath(req)[2], lines: make(chan string, 100)}
	h.watches[w] = true
	reader, writer := io.Pipe()
	go func() {
		defer h.change(func() { delete(h.watches, w) })
		for {
			select {
			case <-req.Context().Done():
				writer.CloseWithError(req.Context().Err())
				return
			case line, open := <-w.lines:
				if _, err := io.WriteString(writer, line); err != nil || !open {
					writer.CloseWithError(err)
					return
				}
			}
		}
	}()
	return reader
}

// fixture is a Negotiator before a fakeHost.
type fixture struct {
	*testing.T
	n       *Negotiator
	config  *rest.Config
	client  kubernetes.Interface
	factory informers.SharedInformerFactory
}

// bearer authenticates above the Negotiator, as client-go does, with whatever token the host wants now.
type bearer struct {
	host *fakeHost
	next http.RoundTripper
}

func (b bearer) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	if req.Header.Get("Authorization") == "" {
		b.host.change(func() { req.Header.Set("Authorization", "Bearer "+b.host.token) })
	}
	return b.next.RoundTrip(req)
}

func (h *fakeHost) config() *rest.Config {
	return &rest.Config{Host: "https://host.test", Transport: bearer{h, h}, QPS: -1}
}

func parseFlags(t *testing.T, n *Negotiator, flags ...string) *Negotiator {
	fs := pflag.NewFlagSet("", pflag.ContinueOnError)
	n.AddFlags(fs)
	must(t, fs.Parse(flags))
	t.Cleanup(n.Stop)
	return n
}

func newFixture(t *testing.T, h *fakeHost, n *Negotiator, flags ...string) *fixture {
	f := &fixture{T: t, n: parseFlags(t, n, flags...), config: h.config()}
	must(t, n.Wrap(f.config))
	f.config.Wrap(func(next http.RoundTripper) http.RoundTripper { return bearer{h, next} })
	f.client = kubernetes.NewForConfigOrDie(f.config)
	f.factory = informers.NewSharedInformerFactory(f.client, 0)
	t.Cleanup(f.factory.Shutdown)
	return f
}

// inform starts an informer at the version that clients ask for. It fails the test if its reflector sees an error.
func (f *fixture) inform(resource string) cache.SharedIndexInformer {
	row := tableRow(resource)
	generic, err := f.factory.ForResource(row.GroupVersion(row.Versions[0]).WithResource(resource))
	must(f.T, err)
	must(f.T, generic.Informer().SetWatchErrorHandler(func(_ *cache.Reflector, err error) {
		if f.Context().Err() == nil {
			f.Errorf("the reflector saw an error, and will back off: %v", err)
		}
	}))
	f.factory.Start(f.Context().Done())
	return generic.Informer()
}

// after moves the fake clock, and lets everything that is due happen.
func after(duration time.Duration) {
	time.Sleep(duration)
	synctest.Wait()
}

func (f *fixture) status(resource string) Status {
	all := f.n.Status()
	if i := slices.IndexFunc(all, func(s Status) bool { return s.Resource == resource }); i >= 0 {
		return all[i]
	}
	return Status{}
}

func (f *fixture) wantState(resource string, state State, version string) {
	f.Helper()
	if s := f.status(resource); s.State != state || s.Version != version {
		f.Fatalf("got %+v, want %s at %q", s, state, version)
	}
}

// states records every state and version that a resource is seen in from now on.
func (f *fixture) states(resource string) func() []string {
	var mu sync.Mutex
	seen := sets.New[string]()
	go func() {
		for f.Context().Err() == nil {
			changed := f.n.Changed()
			s := f.status(resource)
			mu.Lock()
			seen.Insert(fmt.Sprint(s.State, " ", s.Version))
			mu.Unlock()
			select {
			case <-changed:
			case <-f.Context().Done():
			}
		}
	}()
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		return sets.List(seen)
	}
}

// usable returns nil if admission could rely on the resources.
func (f *fixture) usable(resources ...string) error {
	for _, resource := range resources {
		if s := f.status(resource); s.State == Unknown || s.State == Forbidden {
			return fmt.Errorf("%s: %s", resource, s.Reason)
		}
	}
	return nil
}

func (f *fixture) wantCached(informer cache.SharedIndexInformer, names ...string) {
	f.Helper()
	if got := slices.Sorted(slices.Values(informer.GetStore().ListKeys())); !informer.HasSynced() || !slices.Equal(got, names) {
		f.Fatalf("the informer holds %v (synced: %t), want %v", got, informer.HasSynced(), names)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got error %v, want one with %q", err, part)
		}
	}
}

// answering is a fault for the requests that contain part.
func answering(part string, code int, body string) func(*http.Request) (int, string) {
	return func(req *http.Request) (int, string) {
		if strings.Contains(req.URL.Path+"?"+req.URL.RawQuery, part) {
			return code, body
		}
		return 0, ""
	}
}
