// Package proxy lists, watches and converts negotiated APIs. A Proxy does that in the transport of the server's
// clients, so that their informers see one version throughout. A Store does it for admission.
package proxy

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/lru"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/apis"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/discovery"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/tracker"
)

// versionTimeout is how long a request that is not an informer's waits for discovery.
const versionTimeout = 10 * time.Second

// Proxy is what the wrapped transports of one server share.
type Proxy struct {
	ctx     context.Context
	tracker *tracker.Tracker
	prober  *discovery.Prober
	// cursors passes the cursor of each query from one request to the next.
	cursors *lru.Cache
	// informed has each schema.GroupResource that an informer has requested.
	informed sync.Map
}

// New returns a Proxy, whose watches end with ctx.
func New(ctx context.Context, tracker *tracker.Tracker, prober *discovery.Prober) *Proxy {
	return &Proxy{ctx: ctx, tracker: tracker, prober: prober, cursors: lru.New(maxCursors)}
}

// HasInformer reports whether an informer has requested a resource through the Proxy.
func (p *Proxy) HasInformer(resource schema.GroupResource) bool {
	_, found := p.informed.Load(resource)
	return found
}

// WrapperFor returns a transport.WrapperFunc. Unless api is nil, it also serves the lists and watches of that API,
// which is not negotiated.
func (p *Proxy) WrapperFor(api *tracker.API) func(http.RoundTripper) http.RoundTripper {
	return func(next http.RoundTripper) http.RoundTripper { return &transport{proxy: p, next: next, extraAPI: api} }
}

type transport struct {
	proxy    *Proxy
	next     http.RoundTripper
	extraAPI *tracker.API // from WrapperFor, or nil
}

// WrappedRoundTripper lets client-go reach the connections below.
func (t *transport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	c := parse(req, t.proxy.prober.Host())
	listOrWatch := c.info.Verb == "list" || c.info.Verb == "watch"
	if t.extraAPI != nil && t.extraAPI.GroupResource() == c.resource() && listOrWatch && !c.wantsView() {
		return t.newStream(t.extraAPI, c).serve(t.proxy.ctx)
	}
	if c.fromInformer() {
		t.proxy.informed.Store(c.resource(), nil)
	}
	api := t.proxy.tracker.Lookup(c.resource())
	if api == nil || c.info.APIVersion != api.Versions[0] {
		if c.fromInformer() {
			return t.passInformer(c)
		}
		return t.next.RoundTrip(req)
	}
	if api.Feature == apis.FlowControl && c.info.Subresource == "status" && c.info.Verb == "patch" {
		// Our APF controller and kube-apiserver's would keep overwriting each other's Dangling condition. The
		// controller ignores a 404.
		return refuse(req, apierrors.NewNotFound(c.resource(), c.info.Name))
	}
	t.proxy.prober.Use(api.Feature)
	if c.fromInformer() && !c.wantsView() {
		return t.newStream(api, c).serve(t.proxy.ctx)
	}
	return t.direct(api, c)
}

// direct serves a request that is not an informer's. Its caller sees kube-apiserver's errors.
func (t *transport) direct(api *tracker.API, c call) (*http.Response, error) {
	ctx, cancel := context.WithTimeout(c.Context(), versionTimeout)
	defer cancel()
	version, _, err := api.AwaitVersion(ctx)
	switch {
	case err != nil:
		message := fmt.Sprintf("discovery has not yet shown whether kube-apiserver serves %s", c.resource())
		return refuse(c.Request, apierrors.NewServiceUnavailable(message))
	case version == api.Versions[0]:
		return t.send(api, c.Request)
	case version == "" && c.info.Verb == "list" && !c.wantsView():
		return Respond(c.Request, http.StatusOK, emptyFeed(0, nil).list.encode(api.API))
	case version == "":
		return refuse(c.Request, apierrors.NewNotFound(c.resource(), c.info.Name))
	case c.Method != http.MethodGet || c.info.Subresource != "":
		err := apierrors.NewMethodNotSupported(c.resource(), c.info.Verb)
		err.ErrStatus.Message += ": kube-apiserver serves " + version +
			", and only reads of whole objects are converted"
		return refuse(c.Request, err)
	case c.wantsView():
		return t.send(api, c.at(c.Context(), version))
	}
	return t.readConverted(api, c, version)
}

func (t *transport) readConverted(api *tracker.API, c call, version string) (*http.Response, error) {
	req := c.at(c.Context(), version)
	req.Header.Set("Accept", runtime.ContentTypeJSON)
	resp, err := t.send(api, req)
	if err != nil || resp.StatusCode != http.StatusOK {
		return resp, err
	}
	if c.info.Verb == "list" {
		page, err := decodeList(api.API, version, resp, decodeObject)
		if err != nil {
			return nil, err
		}
		return Respond(c.Request, http.StatusOK, page.encode(api.API))
	}
	var data json.RawMessage
	if err := apis.Decode(resp, &data); err != nil {
		return nil, err
	}
	object, err := decodeObject(api.API, version, data)
	if err != nil {
		return nil, err
	}
	return Respond(c.Request, http.StatusOK, object.JSON)
}

func (t *transport) send(api *tracker.API, req *http.Request) (*http.Response, error) {
	if req.Method == http.MethodGet && strings.HasSuffix(req.URL.Path, "/"+api.Resource) {
		return sendToAny(t.next.RoundTrip, req, api, t.proxy.prober)
	}
	return t.next.RoundTrip(req)
}

// sendToAny sends a request for a collection. A 404 for a negotiated one comes from a kube-apiserver that lacks the
// version, so it tries other connections, which may lead to one that has it.
func sendToAny(
	send discovery.Sender, req *http.Request, api *tracker.API, prober *discovery.Prober,
) (*http.Response, error) {
	for attempt := 1; ; attempt++ {
		resp, err := discovery.SendToLive(send, req)
		lacksVersion := err == nil && resp.StatusCode == http.StatusNotFound && api.Role == tracker.Negotiated
		if !lacksVersion || attempt == discovery.Samples {
			return resp, err
		}
		_ = resp.Body.Close()
		if attempt == 1 {
			prober.Recheck(api)
			req = req.Clone(req.Context())
			req.Close = true
		}
	}
}

// passInformer forwards an informer's request for an API that is not negotiated. It holds the request while
// kube-apiserver is unreachable, and checks discovery if kube-apiserver ends a watch early, in case it is restarting.
func (t *transport) passInformer(c call) (*http.Response, error) {
	ctx := c.Context()
	deadline := time.Now().Add(c.timeout())
	resp, err := discovery.SendToLive(t.next.RoundTrip, c.Request)
	for err != nil && ctx.Err() == nil && t.proxy.ctx.Err() == nil && time.Now().Before(deadline) {
		reachable := t.proxy.prober.Suspect()
		if discovery.Pause(ctx, time.Until(deadline), reachable) && discovery.Pause(ctx, time.Second, nil) {
			resp, err = discovery.SendToLive(t.next.RoundTrip, c.Request)
		}
	}
	if err == nil && resp.StatusCode == http.StatusOK && c.info.Verb == "watch" {
		resp.Body = &watchBody{ReadCloser: resp.Body, ended: func() {
			if ctx.Err() == nil && time.Until(deadline) > time.Second {
				t.proxy.prober.CheckForChange()
			}
		}}
	}
	return resp, err
}

// watchBody calls ended when a watch ends before its client has closed it.
type watchBody struct {
	io.ReadCloser
	ended  func()
	closed atomic.Bool
}

func (b *watchBody) Close() error {
	b.closed.Store(true)
	return b.ReadCloser.Close()
}

func (b *watchBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && !b.closed.Load() {
		b.ended()
	}
	return n, err
}
