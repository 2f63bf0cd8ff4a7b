// Package apiclient is the HTTP client of skewcheck and the doctor. It sends plain requests, because client-go would
// hide status codes, repair some wrong responses, and read a response of any size.
package apiclient

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"
)

var (
	// ErrTimeout means that the server took longer than Limits.Timeout.
	ErrTimeout = errors.New("timed out")
	// ErrOutOfTime means that the caller's context ended, which says nothing about the server.
	ErrOutOfTime = errors.New("the time limit for this server was reached")
	// ErrTooLarge means that the response exceeds MaxResponseBytes.
	ErrTooLarge = errors.New("the response is too large to check")
)

// Limits bound the time, memory and load of a Client.
type Limits struct {
	// Timeout bounds each attempt.
	Timeout time.Duration
	// MaxResponseBytes bounds each response, unless its Request has a limit of its own.
	MaxResponseBytes int64
	// A request that gets 429 is sent up to MaxAttempts times, RetryInterval apart, until Timeout has passed. A server
	// answers that while its cache fills.
	MaxAttempts   int
	RetryInterval time.Duration
	// RateLimiter may be nil.
	RateLimiter flowcontrol.RateLimiter
}

// A Client sends requests to one address. It is safe for concurrent use.
type Client struct {
	limits Limits
	config *rest.Config
	http   *http.Client
	url    *url.URL
	// slots has an element for each open request. It is nil if their number is not limited.
	slots chan struct{}
}

// New returns a Client. It ignores the Timeout and RateLimiter of config.
func New(config *rest.Config, limits Limits) (*Client, error) {
	config = rest.CopyConfig(config)
	config.Timeout = 0 // Each attempt has its own deadline.
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	address, _, err := rest.DefaultServerUrlFor(config)
	return &Client{limits: limits, config: config, http: httpClient, url: address}, err
}

// Timeout returns how long one attempt may take.
func (c *Client) Timeout() time.Duration { return c.limits.Timeout }

// WithMaxOpen returns a Client that queues requests while openCount of its own are open. Zero means no limit.
func (c *Client) WithMaxOpen(openCount int) *Client {
	limited := *c
	limited.slots = nil
	if openCount > 0 {
		limited.slots = make(chan struct{}, openCount)
	}
	return &limited
}

// Impersonate returns a Client that acts as another user, and shares the limits of c.
func (c *Client) Impersonate(userName string) (*Client, error) {
	config := rest.CopyConfig(c.config)
	config.Impersonate = rest.ImpersonationConfig{UserName: userName}
	user, err := New(config, c.limits)
	if err != nil {
		return nil, err
	}
	user.slots = c.slots
	return user, nil
}

// Do sends a request and reads the whole response.
func (c *Client) Do(ctx context.Context, r Request) Response {
	response, _ := c.sendWithRetries(ctx, r, false)
	return response
}

// sendWithRetries returns the body unread if stream is set and the request succeeds. The caller must then close it.
func (c *Client) sendWithRetries(ctx context.Context, r Request, stream bool) (Response, io.ReadCloser) {
	deadline := time.Now().Add(c.limits.Timeout)
	for attempt := 1; ; attempt++ {
		response, body := c.send(ctx, r, stream)
		if response.Code != http.StatusTooManyRequests || attempt >= c.limits.MaxAttempts || time.Now().After(deadline) {
			return response, body
		}
		select {
		case <-time.After(c.limits.RetryInterval):
		case <-ctx.Done():
			return response, nil
		}
	}
}

func (c *Client) send(ctx context.Context, r Request, stream bool) (Response, io.ReadCloser) {
	response := Response{Request: r}
	releaseSlot, ok := c.waitForSlot(ctx)
	if !ok {
		response.Err = ErrOutOfTime
		return response, nil
	}
	response.SentAt = time.Now()
	attemptCtx, cancel := context.WithCancel(ctx)
	finish := sync.OnceFunc(func() {
		cancel()
		releaseSlot()
	})
	timer := time.AfterFunc(c.limits.Timeout, cancel)
	defer timer.Stop()

	var body io.ReadCloser
	response.Code, body, response.Err = c.roundTrip(attemptCtx, r)
	if stream && response.OK() && timer.Stop() {
		return response, streamBody{ReadCloser: body, finish: finish}
	}
	defer finish()
	if response.Err == nil {
		response.Body, response.Err = io.ReadAll(body)
		_ = body.Close()
	}
	switch {
	case ctx.Err() != nil:
		response.Err = ErrOutOfTime
	case response.Err != nil && attemptCtx.Err() != nil:
		response.Err = fmt.Errorf("%w after %s", ErrTimeout, c.limits.Timeout)
	case isTooLarge(response.Err):
		response.Body, response.Err = nil, ErrTooLarge
	}
	return response, nil
}

// waitForSlot waits for the limits on open requests and on their rate. It returns false if ctx ends first.
func (c *Client) waitForSlot(ctx context.Context) (release func(), ok bool) {
	release = func() {}
	if c.slots != nil {
		select {
		case c.slots <- struct{}{}:
			release = func() { <-c.slots }
		case <-ctx.Done():
			return nil, false
		}
	}
	if c.limits.RateLimiter != nil && c.limits.RateLimiter.Wait(ctx) != nil {
		release()
		return nil, false
	}
	return release, true
}

func (c *Client) roundTrip(ctx context.Context, r Request) (code int, body io.ReadCloser, err error) {
	target := c.url.JoinPath(r.Path)
	target.RawQuery = r.Query.Encode()
	request, err := http.NewRequestWithContext(ctx, r.Method, target.String(), bytes.NewReader(r.Body))
	if err != nil {
		return 0, nil, err
	}
	request.Header.Set("Accept", cmp.Or(r.Accept, runtime.ContentTypeJSON))
	if len(r.Body) > 0 {
		request.Header.Set("Content-Type", cmp.Or(r.ContentType, runtime.ContentTypeJSON))
	}
	if r.Upgrade {
		request.Header.Set("Connection", "Upgrade")
		request.Header.Set("Upgrade", "websocket")
	}
	response, err := c.http.Do(request)
	if err != nil {
		return 0, nil, err
	}
	maxBytes := cmp.Or(r.MaxResponseBytes, c.limits.MaxResponseBytes)
	return response.StatusCode, http.MaxBytesReader(nil, response.Body, maxBytes), nil
}

// A streamBody ends its request when it is closed.
type streamBody struct {
	io.ReadCloser
	finish func()
}

func (b streamBody) Close() error {
	b.finish()
	return b.ReadCloser.Close()
}

func isTooLarge(err error) bool {
	_, ok := errors.AsType[*http.MaxBytesError](err)
	return ok
}
