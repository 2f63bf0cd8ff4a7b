package checks

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/skewsafe/skewsafe/internal/tools/apiclient"
	"github.com/skewsafe/skewsafe/internal/tools/result"
)

// watchWindow is how long an open watch is observed. A server that cannot serve one ends it at once.
const watchWindow = 500 * time.Millisecond

// The ways in which observe ends without the event that it waits for.
var (
	errQuiet  = errors.New("no event")
	errClosed = errors.New("the server closed the watch")
)

// observe opens a watch, and reads events until done is true or the window has passed. An ERROR event takes the
// place of the response. If the response is OK, the error says why no event was the one.
func (c *Client) observe(
	ctx context.Context, r apiclient.Request, window time.Duration, done func(apiclient.Event) bool,
) (apiclient.Response, error) {
	events, response := c.api.Watch(ctx, r)
	if events == nil {
		return response, nil
	}
	defer events.Close()
	timer := time.AfterFunc(min(window, c.Timeout()), events.Close)
	last, err := events.Next()
	for err == nil && last.Type != watch.Error && !done(last) {
		last, err = events.Next()
	}
	switch inTime := timer.Stop(); {
	case last.Type == watch.Error:
		var status metav1.Status
		_ = json.Unmarshal(last.Object, &status) // without a code, it is still a failure
		response.Code = int(status.Code)
		response.Err = fmt.Errorf("the watch ends with the error %d %.600s", status.Code, status.Message)
	case err == nil:
	case errors.Is(err, apiclient.ErrOutOfTime), errors.Is(err, apiclient.ErrTooLarge):
		response.Err = err
	case !inTime:
		return response, errQuiet
	case errors.Is(err, io.EOF):
		return response, errClosed
	default:
		response.Err = fmt.Errorf("the watch broke: %w", err)
	}
	return response, err
}

// watchQuery continues from the list, as an informer does.
func (r *resource) watchQuery() url.Values {
	return url.Values{
		"watch":               {"true"},
		"resourceVersion":     {r.page.resourceVersion},
		"allowWatchBookmarks": {"true"},
		"timeoutSeconds":      {"5"},
	}
}

func (r *resource) watchable() bool { return r.verbs.Has("watch") }

func (c *Client) watches() resourceCheck {
	return resourceCheck{applies: (*resource).watchable, run: c.checkWatch, success: "informers can watch"}
}

func (c *Client) checkWatch(ctx context.Context, r *resource) result.Result {
	if r.page == nil {
		return r.unlisted()
	}
	var first apiclient.Event
	request := apiclient.Request{Path: r.path(""), Query: r.watchQuery()}
	response, err := c.observe(ctx, request, watchWindow, func(e apiclient.Event) bool {
		first = e
		return true
	})
	switch {
	case response.Code == http.StatusGone:
		return notChecked("the list's resourceVersion was already too old: %w", response.AsError())
	case !response.OK():
		return r.explain(response, WatchFailed, "Informers see changes only when they list again.")
	case err == nil && first.Type == "":
		return result.Fail(WatchFailed,
			request.String()+": the response is not a watch event, so informers miss changes",
			"Serve watches, or remove the verb from discovery.")
	case errors.Is(err, errClosed) && time.Since(response.SentAt) < 4*time.Second: // sooner than timeoutSeconds
		return result.Warn(WatchEnds,
			request.String()+": the server closes the watch at once, so informers relist continuously",
			"Keep watches open, or remove the verb from discovery. A proxy in front of the server can also close them.")
	}
	return result.Result{Outcome: result.Passed}
}
