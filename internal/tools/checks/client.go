package checks

import (
	"cmp"
	"context"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/skewsafe/skewsafe/internal/tools/apiclient"
)

// The limits on the load that a Client causes.
const (
	requestsPerSecond = 50
	requestBurst      = 200
	openPerServer     = 8 // requests and watches that are open to one server at a time
	maxResponseBytes  = 16 << 20
	maxOpenAPIBytes   = 256 << 20
)

// defaultTimeout is longer than the ten seconds for which a server waits for an admission plugin or for its host.
const defaultTimeout = 30 * time.Second

// A Client makes checks through one host. It reads the host's own discovery and OpenAPI documents once, so a caller
// that waits for them to change needs a new Client. It is safe for concurrent use.
type Client struct {
	// Program is what is known of the server's binary, so that a fix names only flags that it takes.
	Program Program
	// SkipDryRunWrites leaves out the dry runs, which could do harm if the server ignored their options.
	SkipDryRunWrites bool
	// Apply adds a dry run of server-side apply, for a caller that does not test it with real objects.
	Apply bool

	config *rest.Config
	api    *apiclient.Client
	host   *hostDocuments
}

// New returns a Client. The Timeout of config bounds each request, and defaults to 30 seconds. Its RateLimiter, if
// it has one, replaces the limit of 50 requests a second.
func New(config *rest.Config) (*Client, error) {
	limits := apiclient.Limits{
		Timeout:          cmp.Or(config.Timeout, defaultTimeout),
		MaxResponseBytes: maxResponseBytes,
		MaxAttempts:      3,
		RetryInterval:    time.Second,
		RateLimiter:      config.RateLimiter,
	}
	if limits.RateLimiter == nil {
		limits.RateLimiter = NewRateLimiter()
	}
	api, err := apiclient.New(config, limits)
	return &Client{config: rest.CopyConfig(config), api: api, host: &hostDocuments{}}, err
}

// NewRateLimiter returns the default limit, for a caller that shares it with other clients.
func NewRateLimiter() flowcontrol.RateLimiter {
	return flowcontrol.NewTokenBucketRateLimiter(requestsPerSecond, requestBurst)
}

// Timeout returns how long one request may take.
func (c *Client) Timeout() time.Duration { return c.api.Timeout() }

// queued returns a Client for the requests to one server.
func (c *Client) queued() *Client {
	server := *c
	server.api = c.api.WithMaxOpen(openPerServer)
	return &server
}

// unqueued returns a Client for requests that the host answers itself, and that need not wait for a slow server.
func (c *Client) unqueued() *Client {
	host := *c
	host.api = c.api.WithMaxOpen(0)
	return &host
}

// Get reads a path, within the limits of the Client.
func (c *Client) Get(ctx context.Context, path string) apiclient.Response {
	return c.api.Do(ctx, apiclient.Request{Path: path})
}
