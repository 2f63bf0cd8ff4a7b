package apiclient

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"
)

func newClient(t *testing.T, timeout time.Duration, handler http.HandlerFunc) *Client {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	c, err := New(&rest.Config{Host: server.URL}, Limits{Timeout: timeout, MaxResponseBytes: 100, MaxAttempts: 3})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestEachLimitHasItsOwnError(t *testing.T) {
	hang := func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
	hangInBody := func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		hang(w, r)
	}
	sendTooMuch := func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, strings.Repeat("x", 101)) }
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for name, c := range map[string]struct {
		response Response
		want     error
	}{
		"no header": {newClient(t, time.Millisecond, hang).Do(t.Context(), Request{}), ErrTimeout},
		"no body":   {newClient(t, 100*time.Millisecond, hangInBody).Do(t.Context(), Request{}), ErrTimeout},
		"context":   {newClient(t, time.Minute, hang).Do(ended, Request{}), ErrOutOfTime},
		"size":      {newClient(t, time.Minute, sendTooMuch).Do(t.Context(), Request{}), ErrTooLarge},
	} {
		if !errors.Is(c.response.AsError(), c.want) || c.response.OK() {
			t.Errorf("%s: got %s, want %v", name, c.response, c.want)
		}
	}
}

func TestThrottledRequestIsRetriedAndDescribed(t *testing.T) {
	var attemptCount atomic.Int32
	c := newClient(t, time.Minute, func(w http.ResponseWriter, _ *http.Request) {
		attemptCount.Add(1)
		http.Error(w, `{"apiVersion":"v1","kind":"Status","message":"busy"}`, http.StatusTooManyRequests)
	})
	got := c.Do(t.Context(), Request{Path: "/a", Query: url.Values{"b": {"c=d"}}, Note: "e"}).String()
	if want := "GET /a?b=c=d (e): 429 busy"; got != want || attemptCount.Load() != 3 {
		t.Errorf("got %q after %d attempts, want %q after 3", got, attemptCount.Load(), want)
	}
}

func TestRequestsQueueUntilTheContextEnds(t *testing.T) {
	const maxOpen = 8
	var openCount atomic.Int32
	ctx, cancel := context.WithCancel(t.Context())
	c := newClient(t, time.Minute, func(_ http.ResponseWriter, r *http.Request) {
		if openCount.Add(1) == maxOpen {
			time.AfterFunc(100*time.Millisecond, cancel) // A request beyond the limit would arrive in this time.
		}
		<-r.Context().Done()
	}).WithMaxOpen(maxOpen)
	var requests sync.WaitGroup
	for range 5 * maxOpen {
		requests.Go(func() {
			if response := c.Do(ctx, Request{}); !errors.Is(response.Err, ErrOutOfTime) {
				t.Error(response)
			}
		})
	}
	requests.Wait()
	if openCount.Load() != maxOpen {
		t.Errorf("%d requests were open", openCount.Load())
	}
}

func TestWatchDecodesEventsAndReleasesItsSlot(t *testing.T) {
	c := newClient(t, time.Minute, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"type":"ADDED","object":{}}`)
	}).WithMaxOpen(1)
	for range 2 {
		w, response := c.Watch(t.Context(), Request{})
		if w == nil {
			t.Fatal(response)
		}
		if event, err := w.Next(); err != nil || event.Type != "ADDED" {
			t.Errorf("got %v, %v", event, err)
		}
		if _, err := w.Next(); !errors.Is(err, io.EOF) {
			t.Errorf("got %v at the end", err)
		}
		w.Close()
		w.Close()
	}
}
