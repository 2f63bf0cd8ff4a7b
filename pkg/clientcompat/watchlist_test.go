package clientcompat

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/authorization/authorizerfactory"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/server"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

const (
	streamingList = "?watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"
	refusal       = "not known to support streaming lists"
)

func (s testServer) startInformer() cache.InformerSynced {
	client := dynamic.NewForConfigOrDie(&rest.Config{Host: s.url})
	factory := dynamicinformer.NewDynamicSharedInformerFactory(client, 0)
	informer := factory.ForResource(groupVersion.WithResource("widgets")).Informer()
	factory.Start(s.t.Context().Done())
	return informer.HasSynced
}

func TestInformerSyncsWithoutTheBookmark(t *testing.T) {
	watching := make(chan struct{}, 1)
	control := start(t, stock, resources{"widgets": widgets(
		func(context.Context, *internalversion.ListOptions) (watch.Interface, error) {
			watching <- struct{}{}
			return watch.NewFake(), nil
		})})
	controlSynced := control.startInformer()
	<-watching

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	synced := start(t, withLibrary, resources{"widgets": widgets(silent)}).startInformer()
	if !cache.WaitForCacheSync(ctx.Done(), synced) {
		t.Error("the informer did not sync")
	}
	if controlSynced() {
		t.Error("the informer of the stock server synced")
	}
}

func fails(err error) watchFunc {
	return func(context.Context, *internalversion.ListOptions) (watch.Interface, error) { return nil, err }
}

func ends(event watch.Event) watchFunc {
	return func(context.Context, *internalversion.ListOptions) (watch.Interface, error) { return sends(event), nil }
}

func TestAnswerToAStreamingList(t *testing.T) {
	const refused = http.StatusUnprocessableEntity
	expired := apierrors.NewResourceExpired("too old")
	tooLarge := apistorage.NewTooLargeResourceVersionError(2, 1, 0)
	for name, c := range map[string]struct {
		watch           watchFunc
		stockCode, code int
		text            string
	}{
		"closing bookmark":  {streams(&Widget{}), 200, 200, "initial-events-end"},
		"other bookmark":    {ends(watch.Event{Type: watch.Bookmark, Object: &Widget{}}), 200, refused, refusal},
		"no bookmark":       {ends(watch.Event{Type: watch.Added, Object: &Widget{}}), 200, refused, refusal},
		"error event":       {ends(watch.Event{Type: watch.Error, Object: &expired.ErrStatus}), 200, refused, refusal},
		"410":               {fails(expired), 410, refused, refusal},
		"429":               {fails(apierrors.NewTooManyRequests("busy", 0)), 429, refused, refusal},
		"too large":         {fails(tooLarge), 504, refused, refusal},
		"storage's refusal": {fails(apierrors.NewBadRequest("no streaming here")), 400, 400, "no streaming here"},
	} {
		t.Run(name, func(t *testing.T) {
			const path = root + "widgets" + streamingList
			start(t, stock, resources{"widgets": widgets(c.watch)}).get(path).want(t, c.stockCode, "")
			start(t, withLibrary, resources{"widgets": widgets(c.watch)}).get(path).want(t, c.code, c.text)
		})
	}
}

func TestOtherWatchesAreNotRefused(t *testing.T) {
	s := start(t, withLibrary, resources{"widgets": widgets(ends(watch.Event{Type: watch.Added, Object: &Widget{}}))})
	s.get(root+"widgets"+streamingList).want(t, http.StatusUnprocessableEntity, refusal)
	for _, query := range []string{
		"?watch=true",
		"?watch=true&allowWatchBookmarks=true&resourceVersion=0",
		strings.Replace(streamingList, "sendInitialEvents=true", "sendInitialEvents=false", 1),
		strings.Replace(streamingList, "allowWatchBookmarks=true", "allowWatchBookmarks=0", 1),
	} {
		s.get(root+"widgets"+query).want(t, http.StatusOK, "ADDED")
	}
}

func TestProbeSelectsNothingInTheClientsNamespace(t *testing.T) {
	probed := make(chan string, 10)
	s := start(t, withLibrary, resources{"widgets": widgets(
		func(ctx context.Context, options *internalversion.ListOptions) (watch.Interface, error) {
			if options.LabelSelector != nil && !options.LabelSelector.Matches(labels.Set{"any": "label"}) {
				probed <- request.NamespaceValue(ctx)
			}
			if request.NamespaceValue(ctx) == "" {
				return watch.NewEmptyWatch(), nil
			}
			return streams(&Widget{})(ctx, options)
		})})
	for range 2 {
		s.get(root+"widgets"+streamingList).want(t, http.StatusOK, "initial-events-end")
	}
	if len(probed) != 1 || <-probed != "default" {
		t.Error("want one probe, in the namespace default")
	}
	s.get("/apis/example.com/v1/widgets"+streamingList).want(t, http.StatusUnprocessableEntity, refusal)
}

func TestForbiddenRequestStartsNoProbe(t *testing.T) {
	deny := func(config *server.Config) {
		config.Authorization.Authorizer = authorizerfactory.NewAlwaysDenyAuthorizer()
	}
	s := start(t, withLibrary, resources{"widgets": widgets(silent)}, deny)
	s.get(root+"widgets"+streamingList).want(t, http.StatusForbidden, "")
}

// timedFilter is a filter for tests on a fake clock.
type timedFilter struct {
	*watchListFilter
	t      *testing.T
	probes atomic.Int32
}

// newTimedFilter numbers the probes from 1. It ends them with the test.
func newTimedFilter(t *testing.T, probe func(ctx context.Context, number int32) error) *timedFilter {
	f := &timedFilter{t: t}
	served := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	f.watchListFilter = newWatchListFilter(served, codecs,
		func(ctx context.Context, _ schema.GroupVersionResource, _ string) error {
			return probe(ctx, f.probes.Add(1))
		})
	t.Cleanup(func() { time.Sleep(probeTimeout) })
	return f
}

// want sends a streaming list, and checks the answer, how long it took, and the number of probes so far.
func (f *timedFilter) want(code int, wait time.Duration, probes int32) {
	f.t.Helper()
	recorder, started := httptest.NewRecorder(), time.Now()
	f.ServeHTTP(recorder, newRequest(f.t, http.MethodGet, root+"widgets"+streamingList))
	waited := time.Since(started)
	time.Sleep(time.Nanosecond) // A probe that was not waited for starts meanwhile.
	if recorder.Code != code || waited != wait || f.probes.Load() != probes {
		f.t.Errorf("got %d after %v and %d probes, want %d after %v and %d probes",
			recorder.Code, waited, f.probes.Load(), code, wait, probes)
	}
}

func TestOnlyTheFirstClientsWaitForSilentStorage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logs.take()
		f := newTimedFilter(t, func(ctx context.Context, _ int32) error {
			<-ctx.Done()
			return errNoBookmark
		})
		var clients sync.WaitGroup
		for range 10 {
			clients.Go(func() { f.want(http.StatusUnprocessableEntity, maxClientWait, 1) })
		}
		clients.Wait()
		f.want(http.StatusUnprocessableEntity, 0, 1)
		time.Sleep(probeTimeout)
		f.want(http.StatusUnprocessableEntity, 0, 2)
		if logged := logs.take(); strings.Count(logged, "k8s.io/initial-events-end") != 1 {
			t.Errorf("want the cause once, got:\n%s", logged)
		}
	})
}

func TestSlowStorageIsRecognized(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newTimedFilter(t, func(ctx context.Context, _ int32) error {
			time.Sleep(2 * maxClientWait)
			return ctx.Err()
		})
		f.want(http.StatusUnprocessableEntity, maxClientWait, 1)
		time.Sleep(maxClientWait)
		f.want(http.StatusOK, 0, 1)
	})
}

func TestErrorIsProbedAgainAndSuccessIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newTimedFilter(t, func(_ context.Context, number int32) error {
			if number == 1 {
				return errors.New("the database is down")
			}
			return nil
		})
		f.want(http.StatusUnprocessableEntity, 0, 1)
		f.want(http.StatusUnprocessableEntity, 0, 1)
		time.Sleep(probeInterval)
		f.want(http.StatusOK, 0, 2)
		time.Sleep(time.Hour)
		f.want(http.StatusOK, 0, 2)
	})
}

func TestUnknownResourceIsForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newTimedFilter(t, func(context.Context, int32) error {
			return apierrors.NewNotFound(schema.GroupResource{Resource: "widgets"}, "")
		})
		f.want(http.StatusNotFound, 0, 1)
		f.want(http.StatusNotFound, 0, 2)
	})
}

func TestRefusalInOneNamespaceIsNotShownInAnother(t *testing.T) {
	s := start(t, withLibrary, resources{"widgets": widgets(
		func(ctx context.Context, _ *internalversion.ListOptions) (watch.Interface, error) {
			return nil, apierrors.NewBadRequest("not in " + request.NamespaceValue(ctx))
		})})
	s.get(root+"widgets"+streamingList).want(t, http.StatusBadRequest, "not in default")
	got := s.get("/apis/example.com/v1/namespaces/other/widgets" + streamingList)
	if strings.Contains(got.body, "default") {
		t.Errorf("got %v", got)
	}
}
