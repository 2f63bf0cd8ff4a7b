package checks

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"github.com/skewsafe/skewsafe/internal/tools/result"
)

const statusFormat = `{"apiVersion":"v1","kind":"Status","status":"Failure","code":%d,"reason":%q,"message":"refused"}`

func respondWithStatus(code int, reason string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(code)
		_, _ = fmt.Fprintf(w, statusFormat, code, reason)
	}
}

// newWatchListClient serves empty lists and quiet watches of ConfigMaps, and counts the streaming lists.
func newWatchListClient(t *testing.T, streamingList http.HandlerFunc) (*Client, *atomic.Int32) {
	attemptCount := &atomic.Int32{}
	return newClient(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch query := r.URL.Query(); {
		case query.Has("sendInitialEvents"):
			attemptCount.Add(1)
			streamingList(w, r)
		case query.Has("watch"):
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		default:
			_, _ = fmt.Fprint(w, `{"apiVersion":"v1","kind":"ConfigMapList","metadata":{"resourceVersion":"1"}}`)
		}
	}), attemptCount
}

// doesInformerSync runs a real informer until it has synced, or has sent its third streaming list.
func doesInformerSync(t *testing.T, streamingList http.HandlerFunc) bool {
	c, attemptCount := newWatchListClient(t, streamingList)
	factory := informers.NewSharedInformerFactory(kubernetes.NewForConfigOrDie(c.config), 0)
	informer := factory.Core().V1().ConfigMaps().Informer()
	factory.Start(t.Context().Done())
	err := wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, time.Minute, true,
		func(context.Context) (bool, error) { return informer.HasSynced() || attemptCount.Load() >= 3, nil })
	if err != nil {
		t.Fatal(err)
	}
	return informer.HasSynced()
}

func TestWatchListCheckAgreesWithARealInformer(t *testing.T) {
	for name, c := range map[string]struct {
		streamingList http.HandlerFunc
		syncs         bool
	}{
		"422": {respondWithStatus(http.StatusUnprocessableEntity, "Invalid"), true},
		"500": {respondWithStatus(http.StatusInternalServerError, "InternalError"), true},
		"410": {respondWithStatus(http.StatusGone, "Expired"), false},
		"429": {respondWithStatus(http.StatusTooManyRequests, "TooManyRequests"), false},
		"410 as an event": {func(w http.ResponseWriter, _ *http.Request) {
			_, _ = fmt.Fprintf(w, `{"type":"ERROR","object":`+statusFormat+`}`, http.StatusGone, "Expired")
		}, false},
		"an empty response that ends late": {func(http.ResponseWriter, *http.Request) { time.Sleep(shortWatch) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if got := doesInformerSync(t, c.streamingList); got != c.syncs {
				t.Fatalf("the informer synced: %t, want %t", got, c.syncs)
			}
			client, _ := newWatchListClient(t, c.streamingList)
			want := map[bool]result.Outcome{true: result.Passed, false: result.Failed}[c.syncs]
			if got := client.checkWatchList(t.Context(), &resource{page: &page{}}); got.Outcome != want {
				t.Errorf("got %+v, want %s", got, want)
			}
		})
	}
}

func TestTransientErrorsDoNotFailTheWatchListCheck(t *testing.T) {
	t.Parallel()
	overloaded := newClient(t, respondWithStatus(http.StatusTooManyRequests, "TooManyRequests"))
	if got := overloaded.checkWatchList(t.Context(), &resource{page: &page{}}); got.Outcome != result.NotChecked {
		t.Errorf("with every watch throttled: got %+v", got)
	}

	var failed atomic.Bool
	recovering, _ := newWatchListClient(t, func(w http.ResponseWriter, r *http.Request) {
		if !failed.Swap(true) {
			respondWithStatus(http.StatusGone, "Expired")(w, r)
			return
		}
		respondWithStatus(http.StatusUnprocessableEntity, "Invalid")(w, r)
	})
	if got := recovering.checkWatchList(t.Context(), &resource{page: &page{}}); got.Outcome != result.Passed {
		t.Errorf("with one 410: got %+v", got)
	}
}
