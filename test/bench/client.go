package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

const (
	clients = 16
	// turn is how many requests each worker makes before the other side has the machine.
	turn      = 10
	poolsPath = "/apis/skewsafe.example.com/v1/namespaces/default/workerpools"
)

// client sends prepared bytes straight to a server. A typed client, or the aggregator, would add the same cost to
// both sides and so hide a difference.
type client struct {
	*controlplane.Server
	http *http.Client
	// path is the collection, and template an object of it with the verbs for its metadata and a value.
	path, template string
	// yield lets the other side of a comparison take its turn, if there is one.
	yield func()
}

func newClient(t controlplane.T, server *controlplane.Server) *client {
	config := server.Config()
	config.DisableCompression = true
	httpClient, err := rest.HTTPClientFor(config)
	must(t, err)
	c := &client{Server: server, http: httpClient, yield: func() {}, path: poolsPath,
		template: `{"apiVersion":"skewsafe.example.com/v1","kind":"WorkerPool","metadata":{%s},"spec":{"template":{"image":%q}}}`}
	if server.Program == controlplane.SampleAPIServer {
		c.path = "/apis/wardle.example.com/v1alpha1/namespaces/default/flunders"
		c.template = `{"apiVersion":"wardle.example.com/v1alpha1","kind":"Flunder","metadata":{%s},"spec":{"referenceType":"Flunder","reference":%q}}`
	}
	if strings.HasPrefix(server.Program, controlplane.GardenOld) {
		c.path = "/apis/core.garden.example.com/v1beta1/plants"
		c.template = `{"apiVersion":"core.garden.example.com/v1beta1","kind":"Plant","metadata":{%s,"labels":{"v":%q}},"spec":{"height":1}}`
	}
	return c
}

// open returns the body of a successful response.
func (c *client) open(ctx context.Context, method, path string, body []byte) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, "https://"+c.Addr()+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/apply-patch+yaml")
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		defer func() { _ = response.Body.Close() }()
		text, _ := io.ReadAll(response.Body)
		return nil, fmt.Errorf("%s %s: %s: %s", method, path, response.Status, text)
	}
	return response.Body, nil
}

func (c *client) do(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	response, err := c.open(ctx, method, path, body)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Close() }()
	return io.ReadAll(response)
}

// object returns the i-th object whose name has a prefix. The objects differ in size, as real ones do. With one size,
// a result would depend on which side of 1,000 bytes a request to etcd falls, because gRPC batches only smaller ones.
func (c *client) object(prefix string, i int, value string) []byte {
	metadata := fmt.Sprintf(`"name":"%s%d","annotations":{"note":%q}`, prefix, i, strings.Repeat("x", i%10*100))
	return fmt.Appendf(nil, c.template, metadata, value)
}

// create makes n objects whose names have a prefix, and returns them as the server did.
func (c *client) create(t controlplane.T, prefix string, n int) ([][]byte, timing) {
	objects := make([][]byte, n)
	return objects, c.load(t, clients, n, func(ctx context.Context, i int) (err error) {
		objects[i], err = c.do(ctx, http.MethodPost, c.path, c.object(prefix, i, "created"))
		return err
	})
}

// update changes each object that create returned.
func (c *client) update(t controlplane.T, prefix string, objects [][]byte) timing {
	return c.load(t, clients, len(objects), func(ctx context.Context, i int) error {
		_, err := c.do(ctx, http.MethodPut, fmt.Sprint(c.path, "/", prefix, i), bytes.Replace(objects[i], []byte(`"created"`), []byte(`"updated"`), 1))
		return err
	})
}

// list fetches the whole collection, and returns how many seconds that took.
func (c *client) list(t controlplane.T, want int) float64 {
	c.yield()
	began := time.Now()
	body, err := c.do(t.Context(), http.MethodGet, c.path, nil)
	seconds := time.Since(began).Seconds()
	must(t, err)
	if got := bytes.Count(body, []byte(`"uid":`)); got != want {
		t.Fatalf("listed %d objects, want %d", got, want)
	}
	return seconds
}

// timing is the outcome of a load.
type timing struct{ perSecond, p99Millis float64 }

// load makes the requests 0 to n-1 in turns, and times them.
func (c *client) load(t controlplane.T, workers, n int, request func(ctx context.Context, i int) error) timing {
	latencies := make([]time.Duration, n)
	var spent time.Duration
	for first := 0; first < n; first += turn * workers {
		c.yield()
		began := time.Now()
		inParallel(t, workers, min(turn*workers, n-first), func(ctx context.Context, i int) error {
			sent := time.Now()
			err := request(ctx, first+i)
			latencies[first+i] = time.Since(sent)
			return err
		})
		spent += time.Since(began)
	}
	slices.Sort(latencies)
	return timing{float64(n) / spent.Seconds(), latencies[n*99/100].Seconds() * 1000}
}

// inParallel makes the calls 0 to n-1, from that many workers. Each must succeed.
func inParallel(t controlplane.T, workers, n int, call func(ctx context.Context, i int) error) {
	group, ctx := errgroup.WithContext(t.Context())
	for worker := range workers {
		group.Go(func() (err error) {
			for i := worker; i < n && err == nil; i += workers {
				err = call(ctx, i)
			}
			return err
		})
	}
	must(t, group.Wait())
}

// metric sums the series of a process's /metrics that have the name and every one of the labels.
func metric(t controlplane.T, config *rest.Config, name string, labels ...string) float64 {
	response, err := controlplane.Get(t, config, "/metrics")
	must(t, err)
	sum, found := 0.0, false
	for line := range strings.Lines(response.Body) {
		named := strings.HasPrefix(line, name+" ") || strings.HasPrefix(line, name+"{")
		if named && !slices.ContainsFunc(labels, func(label string) bool { return !strings.Contains(line, label) }) {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64)
			must(t, err)
			sum, found = sum+value, true
		}
	}
	if !found {
		t.Fatalf("%s has no metric %s%v", config.Host, name, labels)
	}
	return sum
}

func (c *client) residentMiB(t controlplane.T) float64 {
	return metric(t, c.Config(), "process_resident_memory_bytes") / (1 << 20)
}

// secondsUntil polls finely, since the wait is itself the measurement.
func secondsUntil(t controlplane.T, began time.Time, check func() error) float64 {
	for ticks := time.Tick(10 * time.Millisecond); ; <-ticks {
		err := check()
		if err == nil {
			return time.Since(began).Seconds()
		}
		if time.Since(began) > controlplane.Timeout || t.Context().Err() != nil {
			t.Fatalf("gave up waiting: %v", err)
		}
	}
}
