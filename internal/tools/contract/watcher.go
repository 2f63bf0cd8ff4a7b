package contract

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/skewsafe/skewsafe/internal/tools/apiclient"
)

type event struct {
	apiclient.Event
	object *object
}

// A watcher is an open watch. It ignores the objects of other rule runs.
type watcher struct {
	t *ruleRun
	// answer is the response, or an ERROR event in its place.
	response response
	// seen holds the events that were read so far.
	seen []event
	// closed is set once the server has ended the watch.
	closed bool

	events chan event
	stop   func()
}

// watch opens a watch, which the server may refuse.
func (t *ruleRun) watch(namespace string, query url.Values) *watcher {
	t.requireTime()
	query = maps.Clone(query)
	if query == nil {
		query = url.Values{}
	}
	query.Set("watch", "true")
	ctx, cancel := context.WithCancel(t.ctx)
	w := &watcher{t: t, events: make(chan event), stop: cancel}
	t.watchers = append(t.watchers, w)

	stream, opened := t.client.Watch(ctx, request{Path: t.collection(namespace), Query: query})
	if stream != nil {
		go w.read(ctx, stream)
	}
	w.response = t.requireResponse(response{opened})
	return w
}

// watchFromList continues from a list with the same selectors, as an informer does.
func (t *ruleRun) watchFromList(namespace string, selectors url.Values) *watcher {
	query := url.Values{"resourceVersion": {t.list(namespace, selectors).resourceVersion}}
	maps.Copy(query, selectors)
	return t.watch(namespace, query)
}

func (w *watcher) read(ctx context.Context, stream *apiclient.Watch) {
	defer close(w.events)
	defer stream.Close()
	for {
		next, err := stream.Next()
		if errors.Is(err, io.EOF) || ctx.Err() != nil {
			return
		} else if err != nil {
			next = apiclient.Event{Type: watch.Error, Object: []byte("the stream broke: " + err.Error())}
		}
		e := event{Event: next, object: decodeObject(next.Object)}
		if e.Type != watch.Error && e.Type != watch.Bookmark && !w.t.owns(e.object) {
			continue
		}
		select {
		case w.events <- e:
		case <-ctx.Done():
			return
		}
		if e.Type == watch.Error {
			return
		}
	}
}

// until reads events until done is true. It returns false if the watch ends first, or after ChangeTimeout.
func (w *watcher) until(done func() bool) bool {
	timeout := time.After(w.t.ChangeTimeout)
	for !done() {
		if w.closed || !w.response.OK() {
			return false
		}
		select {
		case e, open := <-w.events:
			w.t.requireTime()
			switch {
			case !open:
				w.closed = true
			case e.Type == watch.Error:
				w.response.Body = e.Object
				w.response.Code = max(int(w.response.Status().Code), http.StatusMultipleChoices)
			default:
				w.seen = append(w.seen, e)
			}
		case <-timeout:
			return false
		}
	}
	return true
}

// find returns the index of the first event of that type for the object, or -1.
func (w *watcher) find(eventType watch.EventType, o *object, want state) int {
	return slices.IndexFunc(w.seen, func(e event) bool {
		return e.Type == eventType && e.object.GetName() == o.GetName() && want(e.object)
	})
}

// expect ends the rule run unless that event arrives.
func (w *watcher) expect(eventType watch.EventType, o *object, want state) event {
	if !w.until(func() bool { return w.find(eventType, o, want) >= 0 }) {
		w.lacks("the " + string(eventType) + " event for " + o.GetName())
	}
	return w.seen[w.find(eventType, o, want)]
}

// lacks ends the rule run because something did not arrive.
func (w *watcher) lacks(what string) {
	if w.response.Code == http.StatusGone {
		w.t.skip("the server cannot continue from that resourceVersion, which makes clients list again: %s", w.response)
	}
	w.t.must(w.response)
	if w.closed {
		w.t.reportMismatch(w.response, "it ends without %s", what)
	}
	w.t.reportMismatch(w.response, "%s does not arrive within %s", what, w.t.ChangeTimeout)
}

// flush creates an object and waits for its event. Events are in order, so none that is earlier can still come.
func (w *watcher) flush(edits ...edit) {
	w.expect(watch.Added, w.t.create(edits...), exists)
}

// forbid ends the rule run if the watch has shown the object.
func (w *watcher) forbid(o *object, why string) {
	for _, e := range w.seen {
		if e.object.GetName() == o.GetName() {
			w.t.reportMismatch(w.response, "it sends %s for %s, which %s", e.Type, o.GetName(), why)
		}
	}
}

// catchesUp ends the rule run unless the events turn one list into the other. An error passes, as informers then list.
func (w *watcher) catchesUp(from, to page) {
	values := func(objects []*object) map[string]string {
		byName := map[string]string{}
		for _, o := range objects {
			byName[o.GetName()] = valueOf(o)
		}
		return byName
	}
	caughtUp := w.until(func() bool {
		cache := values(from.items)
		for _, e := range w.seen {
			switch e.Type {
			case watch.Added, watch.Modified:
				cache[e.object.GetName()] = valueOf(e.object)
			case watch.Deleted:
				delete(cache, e.object.GetName())
			}
		}
		return maps.Equal(cache, values(to.items))
	})
	// Informers also list again after a watch that ends at once with no event.
	if !caughtUp && w.response.OK() && (!w.closed || len(w.seen) > 0) {
		w.lacks("a change that was made after that resourceVersion")
	}
}
