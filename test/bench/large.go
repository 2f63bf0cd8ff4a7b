package main

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

// large measures how much live memory a migration of large objects adds, with default flags. Most of it is the old
// versions that the watch cache keeps in its history of events.
func (b *bench) large(t controlplane.T) []result {
	const limitMiB = 128
	const pool = `{"kind":"WorkerPool","apiVersion":"skewsafe.example.com/v1beta1",` +
		`"metadata":{"name":%q,"namespace":"default","annotations":{"a":%q}},"spec":{"size":1,"image":"i"}}`
	objects := b.objects / 40
	s := newStore(t, b.newest)
	old := s.serve(t, controlplane.Skewsafe, preferV1beta1, "--watch-cache=false")
	for i := range objects {
		_, err := s.Client.Put(t.Context(), poolKey(poolName(i)), fmt.Sprintf(pool, poolName(i), strings.Repeat("x", 1e6)))
		must(t, err)
	}
	c := s.serve(t, controlplane.Skewsafe, preferV1)
	before := c.liveMiB(t)

	s.timeRewrites(t, 1, func() { old.Stop(t) })
	var peak float64
	for began := time.Now(); c.migrated(t) != nil; sleep(t, 5*time.Second) {
		if time.Since(began) > 5*controlplane.Timeout {
			t.Fatalf("the migration did not finish")
		}
		peak = max(peak, c.liveMiB(t))
	}
	what := fmt.Sprintf("Extra live memory in a migration of %d objects of 1 MB", objects)
	return []result{{what, "MiB", "the limit", atMost(1), []float64{peak - before}, []float64{limitMiB}}}
}

// liveMiB returns the size of the server's heap after a garbage collection.
func (c *client) liveMiB(t controlplane.T) float64 {
	for range 2 { // The first collection only moves what sync.Pools hold aside.
		_, err := c.do(t.Context(), http.MethodGet, "/debug/pprof/heap?gc=1", nil)
		must(t, err)
	}
	return metric(t, c.Config(), "go_memstats_heap_alloc_bytes") / (1 << 20)
}
