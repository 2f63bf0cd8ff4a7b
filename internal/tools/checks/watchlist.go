package checks

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/skewsafe/skewsafe/internal/tools/apiclient"
	"github.com/skewsafe/skewsafe/internal/tools/result"
)

const (
	// bookmarkWindow is how long a server may take for the initial events.
	bookmarkWindow = 10 * time.Second
	// shortWatch is the time within which a watch with no event must end for client-go to fall back to a list.
	shortWatch = time.Second

	neverSyncs = "Informers that use WatchList, the default from client-go v0.35, never sync"
)

func (c *Client) watchLists() resourceCheck {
	return resourceCheck{
		applies: (*resource).watchable,
		run:     c.checkWatchList,
		success: "informers that try WatchList get its bookmark, or can fall back to a list",
	}
}

// checkWatchList starts as an informer with WatchListClient does. Such an informer falls back to a list after most
// errors. It retries after some, and waits forever if the server never marks the end of the initial events.
func (c *Client) checkWatchList(ctx context.Context, r *resource) result.Result {
	if r.page == nil {
		return r.unlisted()
	}
	finding, retryCause := c.tryWatchList(ctx, r)
	if retryCause == nil {
		return finding
	}
	// A server that is overloaded, or whose cache is still filling, refuses a plain watch too.
	control, response := c.api.Watch(ctx, apiclient.Request{Path: r.path(""), Query: r.watchQuery()})
	if control != nil {
		control.Close()
	} else if response.Code == http.StatusTooManyRequests || response.Abandoned() {
		return notChecked("%v, and a plain watch failed too: %w", retryCause, response.AsError())
	}
	if finding, retryCause = c.tryWatchList(ctx, r); retryCause == nil {
		return finding
	}
	message := fmt.Sprintf("%v. That happened on every attempt, and client-go retries instead of listing. %s",
		retryCause, neverSyncs)
	finding = result.Fail(WatchListHangs, message, c.Program.watchListFix())
	finding.TimedOut = true
	return finding
}

// tryWatchList makes one attempt. It returns a retryCause in place of a result if client-go would make another.
func (c *Client) tryWatchList(ctx context.Context, r *resource) (_ result.Result, retryCause error) {
	request := apiclient.Request{Path: r.path(""), Query: url.Values{
		"watch":                {"true"},
		"sendInitialEvents":    {"true"},
		"resourceVersionMatch": {string(metav1.ResourceVersionMatchNotOlderThan)},
		"allowWatchBookmarks":  {"true"},
		"timeoutSeconds":       {"15"},
	}}
	if r.page.more {
		request.Query.Set("labelSelector", "skewsafe-check=matches-nothing") // A large collection is not streamed.
	}
	var eventCount int
	response, err := c.observe(ctx, request, bookmarkWindow, func(e apiclient.Event) bool {
		eventCount++
		var object metav1.PartialObjectMetadata
		return e.Type == watch.Bookmark && json.Unmarshal(e.Object, &object) == nil &&
			object.Annotations[metav1.InitialEventsAnnotationKey] == "true"
	})
	closed := response.OK() && errors.Is(err, errClosed)
	switch {
	case response.Abandoned(), response.Code == http.StatusForbidden:
		return notChecked("%w", response.AsError()), nil
	case response.Code == http.StatusGone, response.Code == http.StatusTooManyRequests,
		strings.Contains(response.Message(), "Too large resource version"):
		return result.Result{}, response.AsError()
	case closed && eventCount == 0 && time.Since(response.SentAt) >= shortWatch:
		return result.Result{}, fmt.Errorf("%s: the server ends the response with no event, after %s or more",
			request, shortWatch)
	case errors.Is(response.Err, apiclient.ErrTimeout), response.OK() && errors.Is(err, errQuiet),
		closed && eventCount > 0:
		message := fmt.Sprintf("%s: the server neither refuses nor sends the bookmark that ends the initial events. %s",
			request, neverSyncs)
		finding := result.Fail(WatchListHangs, message, c.Program.watchListFix())
		finding.TimedOut = true
		return finding, nil
	}
	return result.Result{Outcome: result.Passed}, nil
}
