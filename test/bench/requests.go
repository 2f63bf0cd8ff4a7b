package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

const (
	stockWiring    = "stock wiring"
	upstreamSample = "upstream's sample"
)

var verbs = []string{"Create", "Update", "Apply"}

func (b *bench) measureWrites(t controlplane.T, s store, c *client) sample {
	measured := sample{}
	c.create(t, "warm-", b.size.writes/10)
	record := func(verb string, run func() timing) {
		before := s.roundTrips(t)
		timing := run()
		measured[verb], measured[verb+" p99"] = timing.perSecond, timing.p99Millis
		measured[verb+" trips"] = (s.roundTrips(t) - before) / float64(b.size.writes)
	}
	var objects [][]byte
	record("Create", func() (timing timing) {
		objects, timing = c.create(t, "pool-", b.size.writes)
		return timing
	})
	record("Update", func() timing { return c.update(t, "pool-", objects) })
	record("Apply", func() timing { return c.apply(t, clients, b.size.writes, "applied") })
	return measured
}

// gated measures writes before finalization. The sample's new fields are omitted when empty. The test server's is a
// struct by value, which each write has to take out of the bytes.
func (b *bench) gated(t controlplane.T) []result {
	var results []result
	compare := func(what string, pair ...contender) {
		all := inTurns(t, 3*b.repeats, pair, b.measureWrites)
		for _, verb := range verbs {
			results = append(results, result{verb + what, "/s", stockWiring, atLeast(0.90), all[0].of(verb), all[1].of(verb)})
		}
	}
	compare(", fields gated", b.on(controlplane.Skewsafe, preferV1), b.on(controlplane.StockAPIServer))
	compare(", a by-value field gated",
		b.on(controlplane.GardenNext, "--storage-version-publishing=off", "--min-compatibility-version=garden=1.0"),
		b.on(controlplane.GardenNext, "--stock"))
	return results
}

func (b *bench) writes(t controlplane.T) []result {
	finalized := b.on(controlplane.Skewsafe, "--min-compatibility-version=skewsafe=1.3")
	all := inTurns(t, 5*b.repeats, []contender{finalized, b.on(controlplane.StockAPIServer)}, b.measureWrites)
	ours, stock := all[0], all[1]
	var results []result
	for _, verb := range verbs {
		results = append(results,
			result{verb + ", throughput", "/s", stockWiring, atLeast(0.95), ours.of(verb), stock.of(verb)},
			result{verb + ", p99", "ms", stockWiring, atMost(1.10), ours.of(verb + " p99"), stock.of(verb + " p99")},
			result{verb + ", etcd round trips", "per write", stockWiring, atMost(1), ours.of(verb + " trips"), stock.of(verb + " trips")})
	}
	return results
}

// apply sets a value in the first n objects.
func (c *client) apply(t controlplane.T, workers, n int, value string) timing {
	return c.load(t, workers, n, func(ctx context.Context, i int) error { return c.applyOne(ctx, i, value) })
}

func (c *client) applyOne(ctx context.Context, i int, value string) error {
	_, err := c.do(ctx, http.MethodPatch, c.path+"/"+poolName(i)+"?fieldManager=bench&force=true", c.object("pool-", i, value))
	return err
}

func (b *bench) reads(t controlplane.T) []result {
	const watchers, lists = 100, 20
	ours, stock := b.against(t, controlplane.StockAPIServer, func(t controlplane.T, s store, c *client) sample {
		s.fill(t, c, b.objects)
		c.Restart(t) // A watch cache is complete at start, but lags behind a fill.
		c.list(t, b.objects)
		measured := sample{}
		for range lists {
			measured["list"] += c.list(t, b.objects)
		}
		measured["list"] = lists / measured["list"]
		measured["get"] = c.load(t, clients, 2*b.size.writes, func(ctx context.Context, i int) error {
			_, err := c.do(ctx, http.MethodGet, c.path+"/"+poolName(i%b.objects), nil)
			return err
		}).perSecond
		measured["watch"] = watchers * c.fanOut(t, watchers, b.size.writes/8)
		return measured
	})
	return []result{
		{"Get", "/s", stockWiring, atLeast(0.97), ours.of("get"), stock.of("get")},
		{fmt.Sprintf("List of %d", b.objects), "/s", stockWiring, atLeast(0.97), ours.of("list"), stock.of("list")},
		{fmt.Sprintf("Watch, %d watchers", watchers), "events/s", stockWiring, atLeast(0.97), ours.of("watch"), stock.of("watch")},
	}
}

// fanOut returns the changes a second that one client can make, if each has to reach every watcher.
func (c *client) fanOut(t controlplane.T, watchers, changes int) float64 {
	var streams []*bufio.Scanner
	for range watchers {
		stream, err := c.open(t.Context(), http.MethodGet, c.path+"?watch=true&sendInitialEvents=false&resourceVersionMatch=NotOlderThan", nil)
		must(t, err)
		defer func() { _ = stream.Close() }()
		streams = append(streams, bufio.NewScanner(stream))
	}
	return c.load(t, 1, changes, func(ctx context.Context, i int) error {
		if err := c.applyOne(ctx, i, "watched"); err != nil {
			return err
		}
		for _, events := range streams {
			if !events.Scan() {
				return errors.Join(errors.New("a watch ended early"), events.Err())
			}
		}
		return nil
	}).perSecond
}

func (b *bench) cost(t controlplane.T) []result {
	ours, upstream := b.against(t, controlplane.SampleAPIServer, func(t controlplane.T, _ store, c *client) sample {
		return writeCost(t, c, b.size.writes)
	})
	return []result{
		{"CPU per write", "ms", upstreamSample, atMost(1.15), ours.of("cpu"), upstream.of("cpu")},
		{"Resident memory", "MiB", upstreamSample, atMost(1.25), ours.of("memory"), upstream.of("memory")},
	}
}

// writeCost creates and updates n objects, and returns the server's CPU for each write and its memory afterwards.
func writeCost(t controlplane.T, c *client, n int) sample {
	c.create(t, "warm-", n/10)
	cpu := func() float64 { return metric(t, c.Config(), "process_cpu_seconds_total") }
	before := cpu()
	objects, _ := c.create(t, "pool-", n)
	c.update(t, "pool-", objects)
	return sample{"cpu": (cpu() - before) * 1000 / float64(2*n), "memory": c.residentMiB(t)}
}
