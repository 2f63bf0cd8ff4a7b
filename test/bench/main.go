// Command bench measures the server side by side with its baselines, on real etcd and real hosts, and prints ratios.
// docs/performance.md describes each row.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

type row struct {
	name string
	run  func(*bench, controlplane.T) []result
	// background marks a row that uses almost no CPU, and so runs at the same time as the rows after it.
	background bool
}

var rows = []row{
	{name: "writes", run: (*bench).writes},
	{name: "gated", run: (*bench).gated},
	{name: "kept", run: (*bench).kept},
	{name: "reads", run: (*bench).reads},
	{name: "cost", run: (*bench).cost},
	{name: "policies", run: (*bench).otherPolicies},
	{name: "matching", run: (*bench).matchingPolicies},
	{name: "parameters", run: (*bench).parameters},
	{name: "tenants", run: (*bench).tenants},
	{name: "start", run: (*bench).start},
	{name: "first-start", run: (*bench).firstStart},
	{name: "idle", run: (*bench).idle, background: true}, // Its servers start while the next row only sets up.
	{name: "large", run: (*bench).large, background: true},
	{name: "upgrade", run: (*bench).upgrade},
	{name: "migration", run: (*bench).migration},
	{name: "in-tree", run: (*bench).inTree},
	{name: "foreground", run: (*bench).foreground},
	{name: "scale", run: (*bench).scale},
}

type size struct {
	// repeats is multiplied in the noisiest rows.
	repeats int
	// writes is the number of requests in one measurement. The scale row goes up to ten times objects and policies.
	writes, objects, policies int
	idleFor                   time.Duration
}

var (
	full  = size{repeats: 5, writes: 3200, objects: 10_000, policies: 100, idleFor: 5 * time.Minute}
	quick = size{repeats: 1, writes: 160, objects: 1000, policies: 5, idleFor: 20 * time.Second}
)

// bench is what the rows share. No row changes these hosts.
type bench struct {
	size
	// newest is the only host on which the baselines run too.
	newest, old *controlplane.Host
}

const newestMinor, oldMinor = "1.37", "1.28"

func main() {
	var names []string
	for _, r := range rows {
		names = append(names, r.name)
	}
	chosen := flag.String("rows", strings.Join(names, ","), "the rows to run")
	isQuick := flag.Bool("quick", false, "use small sizes, which show that the rows work and measure nothing")
	publish := flag.Bool("publish", false, "replace the results of these rows in docs/performance.md")
	repeats := flag.Int("repeats", 0, "the base number of repeats, which some rows multiply (default 5, or 1 with --quick)")
	flag.Parse()

	controlplane.Command(func(t controlplane.T) {
		wanted := strings.Split(*chosen, ",")
		for _, name := range wanted {
			if !slices.Contains(names, name) {
				t.Fatalf("there is no row %q: choose from %s", name, strings.Join(names, ", "))
			}
		}
		selected := slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return !slices.Contains(wanted, r.name) })
		if *publish && *isQuick {
			t.Fatalf("--publish needs real sizes: drop --quick")
		}
		b := &bench{size: full}
		if *isQuick {
			b.size = quick
		}
		if *repeats > 0 {
			b.repeats = *repeats
		}
		b.prepare(t, wanted)
		results, err := b.run(t.Context(), selected, func(t controlplane.T, soFar []result) { save(t, soFar, *publish) })
		if len(results) > 0 {
			fmt.Print("\n", table(linesOf(results)))
		}
		if *isQuick {
			fmt.Println("This was a quick run: its figures mean nothing.")
		}
		must(t, err)
	})
}

// prepare compiles everything first, so that no compiler runs beside a measurement.
func (b *bench) prepare(t controlplane.T, rows []string) {
	for _, program := range []string{controlplane.Skewsafe, controlplane.StockAPIServer, controlplane.SampleAPIServer} {
		controlplane.Build(t, program)
	}
	if slices.Contains(rows, "gated") {
		controlplane.Build(t, controlplane.GardenNext)
	}
	if slices.Contains(rows, "kept") {
		controlplane.Build(t, controlplane.GardenThird)
	}
	if slices.Contains(rows, "in-tree") {
		controlplane.Binary(t, newestMinor, "kube-controller-manager")
	}
	if slices.Contains(rows, "upgrade") {
		controlplane.Binary(t, beforeUpgrade, "kube-apiserver")
		controlplane.Binary(t, afterUpgrade, "kube-apiserver")
	}
	if sets.New("policies", "matching", "parameters", "tenants").HasAll(rows...) {
		return // Those rows have hosts of their own.
	}
	b.newest, b.old = controlplane.StartHost(t, newestMinor), controlplane.StartHost(t, oldMinor)
}

// run continues after a row fails. It passes the results so far to onResults after each row that succeeds, so that
// neither a failure nor an interrupt loses them.
func (b *bench) run(ctx context.Context, rows []row, onResults func(controlplane.T, []result)) ([]result, error) {
	var mu sync.Mutex
	results := make([][]result, len(rows))
	errs := make([]error, len(rows))
	measure := func(i int) {
		errs[i] = controlplane.Run(ctx, func(t controlplane.T) {
			began := time.Now()
			t.Logf("Measuring %s", rows[i].name)
			measured := rows[i].run(b, t)
			t.Logf("Measured %s in %s", rows[i].name, time.Since(began).Round(time.Second))
			mu.Lock()
			defer mu.Unlock()
			results[i] = measured
			onResults(t, slices.Concat(results...))
		})
		if errs[i] != nil {
			errs[i] = fmt.Errorf("row %s: %w", rows[i].name, errs[i])
			log.Print(errs[i])
		}
	}
	var background sync.WaitGroup
	for i, r := range rows {
		if r.background {
			background.Go(func() { measure(i) })
		} else {
			measure(i)
		}
	}
	background.Wait()
	return slices.Concat(results...), errors.Join(errs...)
}

func must(t controlplane.T, err error) {
	if err != nil {
		t.Fatalf("%v", err)
	}
}
