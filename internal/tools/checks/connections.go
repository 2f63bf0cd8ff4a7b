package checks

import (
	"context"
	"fmt"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/skewsafe/skewsafe/internal/tools/apiclient"
	"github.com/skewsafe/skewsafe/internal/tools/result"
)

// CheckConnections finds a fault that only some replicas have, or that an open connection hides. The host chooses the
// replica at random, so the check makes that many attempts.
func (c *Client) CheckConnections(ctx context.Context, gv schema.GroupVersion, attempts int) result.Result {
	server := c.queued()
	responses := make([]apiclient.Response, attempts)
	var wg sync.WaitGroup
	for i := range responses {
		wg.Go(func() { responses[i] = server.connect(ctx, gv) })
	}
	wg.Wait()

	var failures []apiclient.Response
	for _, response := range responses {
		if !response.OK() {
			failures = append(failures, response)
		}
	}
	finding := result.Pass("kube-apiserver reached the server in %d of %[1]d attempts", attempts)
	if len(failures) > 0 {
		finding = c.explainRequest(ctx, gv, failures[0])
		finding.Message = fmt.Sprintf("%d of %d attempts failed: %s", len(failures), attempts, finding.Message)
	}
	finding.Check = Connections
	return finding
}

// connect asks for the resource list twice. The host keeps its connection to a Service open, and so stays with one
// replica and with the certificate that it had then. Only for a request to upgrade the protocol does it connect again.
func (c *Client) connect(ctx context.Context, gv schema.GroupVersion) apiclient.Response {
	// The server answers 406, which the host passes on. It would log an error about a 200.
	fresh := c.api.Do(ctx, apiclient.Request{Path: apiPath(gv), Accept: "application/x-none", Upgrade: true})
	// That connection ignores the host's HTTPS_PROXY, so its other errors may not affect real requests.
	if failedOnHostPath(fresh) && explainPath(fresh.String()).Reason == Certificate {
		fresh.Request.Note = "on a new connection"
		return fresh
	}
	return c.Get(ctx, apiPath(gv))
}
