package proxy

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/lru"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/discovery"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/tracker"
)

const (
	// maxCursors bounds the cursors that are kept. A watch that finds none gets a 410 when it has to list again.
	maxCursors = 256
	// linger is how long a query's reader stays open after a request ends normally, since an informer sends its next
	// request immediately.
	linger = 5 * time.Second
)

// cursor is the state that has been sent to a client.
type cursor struct {
	resourceVersion string
	objects         map[cache.ObjectName]Object // nil if not known
	resume          resumePoint
}

// stream serves one list or watch of an informer, across any number of requests to kube-apiserver.
//
// When it has to list again, it sends the difference as watch events. Ending the watch with a 410 would be simpler, but
// a reflector backs off exponentially before each list, which would delay a change by up to a minute.
type stream struct {
	call    call
	api     *tracker.API
	query   string
	source  *source
	cursors *lru.Cache

	sent    cursor
	initial bool // the client waits for the bookmark that ends the initial events
	out     *json.Encoder
}

func (t *transport) newStream(api *tracker.API, c call) *stream {
	query := c.URL.Query()
	selectors := url.Values{}
	for _, name := range []string{"labelSelector", "fieldSelector"} {
		if query.Get(name) != "" {
			selectors.Set(name, query.Get(name))
		}
	}
	s := &stream{
		call:    c,
		api:     api,
		query:   c.URL.Path + "?" + selectors.Encode(),
		cursors: t.proxy.cursors,
		initial: query.Get("sendInitialEvents") == "true",
	}
	s.source = &source{reader: api.Open(s.query), prober: t.proxy.prober, timeout: c.timeout() + time.Minute}
	s.source.get = func(ctx context.Context, version string, query url.Values) (*http.Response, error) {
		req := c.at(ctx, version)
		maps.Copy(query, selectors)
		req.URL.RawQuery = query.Encode()
		req.Header.Set("Accept", runtime.ContentTypeJSON)
		return t.send(api, req)
	}
	s.source.decodeItem = decodeObject
	s.source.final = func(err error) bool {
		// The token is the one that the client's request came with. Only the client can renew it.
		expired := apierrors.IsUnauthorized(err) && s.source.retry.failures > 1
		return expired || apierrors.IsBadRequest(err) && len(selectors) > 0
	}

	from := query.Get("resourceVersion")
	if c.info.Verb == "list" || s.initial || from == "" || from == fromStart {
		s.sent.objects = map[cache.ObjectName]Object{}
	} else if saved, ok := s.cursors.Get(s.query); ok && saved.(cursor).resourceVersion == from {
		s.sent = saved.(cursor)
		s.sent.objects = maps.Clone(s.sent.objects)
	} else {
		discovered, _ := api.Discovered()
		s.sent = cursor{resourceVersion: from, resume: resumePoint{version: discovered.Version, resourceVersion: from}}
	}
	s.source.resume = s.sent.resume
	return s
}

// serve blocks until the initial list succeeds, and answers the request. The stream ends with serverCtx at the latest.
func (s *stream) serve(serverCtx context.Context) (*http.Response, error) {
	req := s.call.Request
	ctx, cancel := context.WithTimeout(req.Context(), s.call.timeout())
	release := context.AfterFunc(serverCtx, cancel)
	finish := func() {
		release()
		cancel()
		go s.closeReader(serverCtx)
	}

	f, err := s.source.open(ctx)
	if err != nil {
		if s.call.info.Verb == "watch" && s.sent.resourceVersion != "" {
			s.save() // The next watch must know if this one could not resume.
		}
		finish()
		if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
			return refuse(req, status)
		}
		if s.call.info.Verb == "list" || req.Context().Err() != nil || serverCtx.Err() != nil {
			return nil, err
		}
		// The watch has timed out. The client will reconnect immediately, with a fresh token.
		return Response(req, http.StatusOK, http.NoBody), nil
	}
	if s.call.info.Verb == "list" {
		defer finish()
		f.close()
		s.out = json.NewEncoder(io.Discard)
		if err := s.replace(f); err != nil {
			return nil, err
		}
		s.save()
		return Respond(req, http.StatusOK, f.list.encode(s.api.API))
	}

	reader, writer := io.Pipe()
	s.out = json.NewEncoder(writer)
	// A client that stops reading must not keep the goroutine below alive.
	context.AfterFunc(ctx, func() {
		if req.Context().Err() != nil || serverCtx.Err() != nil {
			_ = writer.Close()
		}
	})
	go func() {
		defer finish()
		s.source.run(ctx, f, s)
		s.save()
		_ = writer.Close()
	}()
	return Response(req, http.StatusOK, discovery.CancelingBody{ReadCloser: reader, Cancel: cancel}), nil
}

// closeReader closes the query's reader after linger, by which time the client's next request has reopened it.
func (s *stream) closeReader(serverCtx context.Context) {
	discovery.Pause(serverCtx, linger, s.call.Context().Done())
	s.source.reader.Close()
}

func (s *stream) save() {
	s.sent.resume = s.source.resume
	s.cursors.Add(s.query, s.sent)
}

func (s *stream) replace(f *feed) error {
	if f.list != nil {
		if err := s.sendDifference(f.list); err != nil {
			return err
		}
		if err := s.sendBookmark(f.list.ResourceVersion); err != nil {
			return err
		}
	}
	if f.listed != nil {
		s.source.reader.Loaded(*f.listed)
	}
	return nil
}

// sendDifference sends the events that turn the client's state into the current list. Deletions go last, so that an
// object that was replaced under another name is never missing.
func (s *stream) sendDifference(current *list) error {
	if s.sent.objects == nil {
		expired := apierrors.NewResourceExpired("kube-apiserver has changed: list again")
		return errors.Join(expired, s.write(watch.Error, runtime.RawExtension{Object: statusObject(expired)}))
	}
	gone := maps.Clone(s.sent.objects)
	for _, object := range current.items {
		old, known := gone[object.Name]
		delete(gone, object.Name)
		// Compare the content, because a kube-apiserver that was restored from a backup reuses resourceVersions.
		if bytes.Equal(old.JSON, object.JSON) {
			continue
		}
		kind := watch.Added
		if known {
			kind = watch.Modified
		}
		if err := s.apply(kind, object); err != nil {
			return err
		}
	}
	for _, lastKnown := range gone {
		if err := s.apply(watch.Deleted, lastKnown); err != nil {
			return err
		}
	}
	return nil
}

// sendBookmark tells the client the resourceVersion of the list that it now holds.
func (s *stream) sendBookmark(resourceVersion string) error {
	object := &unstructured.Unstructured{}
	object.SetResourceVersion(resourceVersion)
	if s.initial {
		object.SetAnnotations(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
		s.initial = false
	}
	bookmark, err := encodeObject(s.api.API, object)
	if err != nil {
		return err
	}
	s.sent.resourceVersion = resourceVersion
	return s.apply(watch.Bookmark, bookmark)
}

func (s *stream) apply(kind watch.EventType, object Object) error {
	if kind == watch.Bookmark && s.call.URL.Query().Get("allowWatchBookmarks") != "true" {
		return nil
	}
	if err := s.write(kind, runtime.RawExtension{Raw: object.JSON}); err != nil {
		return err
	}
	s.sent.resourceVersion = object.ResourceVersion
	switch {
	case s.sent.objects == nil || kind == watch.Bookmark:
	case kind == watch.Deleted:
		delete(s.sent.objects, object.Name)
	default:
		s.sent.objects[object.Name] = object
	}
	return nil
}

func (s *stream) write(kind watch.EventType, object runtime.RawExtension) error {
	return s.out.Encode(metav1.WatchEvent{Type: string(kind), Object: object})
}
