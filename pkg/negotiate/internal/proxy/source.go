package proxy

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/apis"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/discovery"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/state"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/tracker"
)

const (
	// fromStart is the resourceVersion of an empty list that this package synthesizes. A watch from it begins with
	// every object that exists, so nothing is missed, and kube-apiserver never sees a made-up resourceVersion.
	fromStart = "0"
)

// source lists and watches one query, and reports what happens to its reader.
//
// Unlike cache.Reflector, it lists again after a broken watch instead of resuming it. A kube-apiserver that was
// restored from a backup has a lower revision, and would accept the resumed watch but send no events.
type source struct {
	reader *tracker.Reader
	prober *discovery.Prober
	// get sends a request for the collection at a version.
	get func(ctx context.Context, version string, query url.Values) (*http.Response, error)
	// beginList, if set, is called before each list.
	beginList func(context.Context)
	// decodeItem decodes an item of a list.
	decodeItem itemDecoder
	// final reports whether an error is to be returned instead of retried.
	final func(error) bool
	// timeout is the watches' timeoutSeconds. It is longer than the source is used for, so a watch that kube-apiserver
	// ends always counts as broken.
	timeout time.Duration

	retry  retrier
	resume resumePoint
}

// resumePoint is where a watch that this side ended can be resumed. The zero value means that a list is needed.
type resumePoint struct {
	version, resourceVersion string
}

// feed is a list, a watch from there, or both.
type feed struct {
	list   *list           // nil if the watch resumes an earlier one
	listed *state.Listed   // what to report once the list has been handed on, if anything
	events *eventReader    // nil if there is nothing to watch
	lasts  time.Duration   // for a feed without events
	moved  <-chan struct{} // closed when another version is negotiated
	close  func()
}

// consumer receives what a source reads. An error ends the source's run.
type consumer interface {
	// replace takes the first part of a feed, whose list may be nil.
	replace(*feed) error
	apply(watch.EventType, Object) error
}

// run passes feeds to the consumer, beginning with an open one, until ctx ends or an error is final.
func (s *source) run(ctx context.Context, f *feed, c consumer) {
	for s.relay(ctx, f, c) {
		var err error
		if f, err = s.open(ctx); err != nil {
			return
		}
	}
}

// relay passes on one feed. It returns false if the run is over.
func (s *source) relay(ctx context.Context, f *feed, c consumer) bool {
	defer f.close()
	if c.replace(f) != nil {
		s.resume = resumePoint{}
		return false
	}
	if f.events == nil {
		return discovery.Pause(ctx, f.lasts, f.moved)
	}
	start := time.Now()
	for {
		kind, object, err := f.events.next()
		if err != nil {
			f.close()
			return s.broke(ctx, f, time.Since(start), err)
		}
		if c.apply(kind, object) != nil {
			s.resume = resumePoint{}
			return false
		}
		s.resume.resourceVersion = object.ResourceVersion
	}
}

// broke handles the end of a watch. It returns false if ctx has ended.
func (s *source) broke(ctx context.Context, f *feed, lasted time.Duration, cause error) bool {
	if ctx.Err() != nil {
		return false
	}
	s.resume = resumePoint{}
	select {
	case <-f.moved:
		return true
	default:
	}
	s.reader.Send(state.Interrupted{Reason: state.WatchEnded})
	first, delay := s.retry.broke(lasted)
	// A kube-apiserver that sends an error event, such as a 410, has not restarted.
	if _, sent := errors.AsType[*apierrors.StatusError](cause); first && !sent {
		s.prober.Suspect()
	}
	return discovery.Pause(ctx, delay, f.moved)
}

// open returns the next feed. It fails only when ctx ends or an error is final.
func (s *source) open(ctx context.Context) (*feed, error) {
	api := s.reader.API()
	for {
		version, moved, err := api.AwaitVersion(ctx)
		if err != nil {
			return nil, err
		}
		if version != s.resume.version {
			s.resume = resumePoint{}
		}
		if version == "" {
			return emptyFeed(holdLimit, moved), nil
		}
		f, err := s.dial(ctx, version, moved)
		if err == nil {
			s.retry.failures = 0
			return f, nil
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		s.resume = resumePoint{}
		if errors.Is(err, context.Canceled) {
			continue // another version was negotiated
		}

		next := s.retry.failed(err, s.reader.State().Phase)
		if next.forbidden {
			s.reader.Send(state.Refused{Reason: err.Error()})
		} else {
			s.reader.Send(state.Interrupted{Reason: err.Error()})
		}
		switch {
		case s.final(err):
			return nil, err
		case next.forbidden && api.Degrades() && s.reader.State().Lists == 0:
			return emptyFeed(degradedRetryInterval, moved), nil
		case next.missing && api.Role == tracker.Parameter:
			// Its CustomResourceDefinition was deleted, and its objects with it.
			return emptyFeed(backoff.Cap, moved), nil
		}
		retryAt := time.Now().Add(next.delay)
		if next.recheck {
			s.awaitDiscovery(ctx, next.first)
		}
		discovery.Pause(ctx, time.Until(retryAt), moved)
	}
}

// awaitDiscovery waits for the prober to reach kube-apiserver, so that the sources do not each poll it.
func (s *source) awaitDiscovery(ctx context.Context, firstFailure bool) {
	if firstFailure {
		s.prober.Suspect()
	}
	answered := s.prober.Recheck(s.reader.API())
	discovery.Pause(ctx, outageRetryInterval, answered)
	select {
	case <-answered:
		s.retry.checkedAt = time.Now()
	default:
	}
}

func emptyFeed(lasts time.Duration, moved <-chan struct{}) *feed {
	empty := &list{}
	empty.ResourceVersion = fromStart
	return &feed{list: empty, lasts: lasts, moved: moved, close: func() {}}
}

// dial lists, unless it can resume, and opens a watch. It returns the list only once the watch is open, because a list
// that cannot be kept up to date must not make the server ready.
func (s *source) dial(ctx context.Context, version string, moved <-chan struct{}) (_ *feed, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		if err != nil {
			cancel()
		}
	}()
	go func() {
		select {
		case <-moved:
			cancel()
		case <-ctx.Done():
		}
	}()

	f := &feed{moved: moved}
	before := s.reader.State()
	from := s.resume.resourceVersion
	if from == "" || !before.Watching {
		f.listed = &state.Listed{Epoch: before.Epoch}
	}
	if from == "" {
		if f.list, err = s.list(ctx, version); err != nil {
			return nil, err
		}
		from = f.list.ResourceVersion
	}
	resp, err := s.get(ctx, version, url.Values{
		"watch":               {"true"},
		"allowWatchBookmarks": {"true"},
		"resourceVersion":     {from},
		"timeoutSeconds":      {strconv.Itoa(int(s.timeout.Seconds()))},
	})
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK {
		return nil, apis.Refusal(resp)
	}
	s.resume = resumePoint{version: version, resourceVersion: from}
	f.events = newEventReader(s.reader.API().API, version, resp.Body)
	f.close = func() {
		cancel()
		_ = resp.Body.Close()
	}
	return f, nil
}
