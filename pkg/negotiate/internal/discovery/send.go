package discovery

import (
	"context"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync/atomic"
	"time"
)

// attemptDelay is how long a request's first attempt may stall before a second one starts. It doubles for each
// further attempt.
const attemptDelay = 250 * time.Millisecond

// Sender sends one request, as http.Client.Do and http.RoundTripper.RoundTrip do.
type Sender func(*http.Request) (*http.Response, error)

// SendToLive sends a GET through a load balancer that may still have dead or hanging members. It makes another attempt
// as soon as one fails or is slow to connect, up to Samples in all, and returns the first response. It does not repeat
// a request that a kube-apiserver is still working on.
func SendToLive(send Sender, req *http.Request) (*http.Response, error) {
	var connecting atomic.Bool
	ctx := httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{
		GetConn: func(string) { connecting.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { connecting.Store(false) },
	})
	return race(send, req.WithContext(ctx), connecting.Load)
}

// sendToFastest is SendToLive for a cheap request, which it also repeats while a connected kube-apiserver is slow.
func sendToFastest(send Sender, req *http.Request) (*http.Response, error) {
	return race(send, req, func() bool { return true })
}

// outcome is the result of one attempt.
type outcome struct {
	resp *http.Response
	err  error
}

// failed reports whether no kube-apiserver answered. A 502 comes from a load balancer.
func (o outcome) failed() bool { return o.err != nil || o.resp.StatusCode == http.StatusBadGateway }

func (o outcome) discard() {
	if o.err == nil {
		_ = o.resp.Body.Close()
	}
}

// race returns the first response, or the last failure. It cancels the other attempts.
func race(send Sender, req *http.Request, stalled func() bool) (*http.Response, error) {
	undecided, decide := context.WithCancel(context.Background())
	defer decide()
	outcomes := make(chan outcome)
	started, failed := 0, 0
	start := func() {
		if started < Samples && req.Context().Err() == nil || started == 0 {
			started++
			go attempt(undecided, send, req, outcomes)
		}
	}
	start()
	for delay := attemptDelay; ; {
		select {
		case o := <-outcomes:
			if !o.failed() {
				return o.resp, nil
			}
			failed++
			start()
			if failed == started {
				return o.resp, o.err
			}
			o.discard()
		case <-time.After(delay):
			if stalled() {
				start()
				delay *= 2
			}
		}
	}
}

// attempt sends a request, and gives up when undecided ends. A response that it delivers outlives that context.
func attempt(undecided context.Context, send Sender, req *http.Request, outcomes chan<- outcome) {
	ctx, cancel := context.WithCancel(req.Context())
	detach := context.AfterFunc(undecided, cancel)
	resp, err := send(req.Clone(ctx))
	detach()
	if err == nil {
		resp.Body = CancelingBody{ReadCloser: resp.Body, Cancel: cancel}
	} else {
		cancel()
	}
	o := outcome{resp: resp, err: err}
	select {
	case outcomes <- o:
	case <-undecided.Done():
		o.discard()
	}
}

// CancelingBody releases its request's context when it is closed.
type CancelingBody struct {
	io.ReadCloser
	Cancel func()
}

// Close closes the body, and then calls Cancel.
func (b CancelingBody) Close() error {
	defer b.Cancel()
	return b.ReadCloser.Close()
}

// newGet returns a request that closes its connection, so that the next one can reach another kube-apiserver.
func newGet(ctx context.Context, target *url.URL) *http.Request {
	req := &http.Request{
		Method: http.MethodGet,
		URL:    target,
		Header: http.Header{"Accept": {"application/json"}},
		Close:  true,
	}
	return req.WithContext(ctx)
}
