package contract

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/skewsafe/skewsafe/internal/tools/apiclient"
)

const (
	maxResponseBytes = 64 << 20
	pollInterval     = 100 * time.Millisecond
)

type request = apiclient.Request

// newClient returns a client that retries a 429 for half of the timeout.
func newClient(config *rest.Config, timeout time.Duration) (*apiclient.Client, error) {
	config = rest.CopyConfig(config)
	config.UserAgent = "skewcheck"
	return apiclient.New(config, apiclient.Limits{
		Timeout:          timeout,
		MaxResponseBytes: maxResponseBytes,
		MaxAttempts:      1 + int(timeout/2/pollInterval),
		RetryInterval:    pollInterval,
	})
}

func (b *sandbox) do(ctx context.Context, r request) response {
	return response{b.client.Do(ctx, r)}
}

// encode is for values that always have a JSON form.
func encode[T any](value T) []byte {
	data, _ := json.Marshal(value)
	return data
}

// A response has what the rules ask of it. Its String begins the sentence of a finding.
type response struct{ apiclient.Response }

// refused reports whether the server says that it does not take such a request.
func (a response) refused() bool {
	switch a.Code {
	case http.StatusBadRequest, http.StatusMethodNotAllowed, http.StatusUnsupportedMediaType,
		http.StatusUnprocessableEntity, http.StatusNotImplemented:
		return true
	}
	return false
}

// unavailableVersion reports whether the server says that it no longer has a resourceVersion, or does not have it yet.
// Clients then ask again without one.
func (a response) unavailableVersion() bool {
	tooLarge := a.Code == http.StatusGatewayTimeout && bytes.Contains(a.Body, []byte("Too large resource version"))
	return a.Code == http.StatusGone || tooLarge
}

func (a response) object() *object { return decodeObject(a.Body) }

// decodeObject returns an empty object if data is not a JSON object.
func decodeObject(data []byte) *object {
	o := &object{}
	_ = json.Unmarshal(data, &o.Object)
	return o
}

func (a response) String() string {
	switch {
	case a.Err != nil:
		return a.Response.String()
	case a.OK():
		return fmt.Sprintf("%s gets %d", a.Request, a.Code)
	}
	return fmt.Sprintf("%s gets %d %.400q", a.Request, a.Code, a.Message())
}

// poll calls done at least once, and reports whether it returned true in time. The last call starts after the limit,
// so that a slow call never decides.
func poll(ctx context.Context, limit time.Duration, done func() bool) bool {
	deadline := time.Now().Add(limit)
	succeeded := false
	_ = wait.PollUntilContextCancel(ctx, pollInterval, true, func(context.Context) (bool, error) {
		last := time.Now().After(deadline)
		succeeded = done()
		return succeeded || last, nil
	})
	return succeeded
}
