// Command oracle rolls the releases of generated plans forward and back on a real etcd. Whenever the storage record
// names a release as safe, that release's own build must read, update and delete every object, and find every value
// and field owner. The tests of the parent directory build it, with the Go types of the seeds that they pass to it.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/evolution/plan"
)

func main() {
	klog.SetLogger(klog.Logger{})
	controlplane.Command(func(t controlplane.T) {
		controlplane.Must(t, os.Setenv("UPDATE_SCHEMA_HISTORY", "1"))
		etcd := controlplane.StartEtcd(t, 1, "--unsafe-no-fsync")
		errs := make([]error, len(os.Args[1:]))
		var seeds errgroup.Group
		seeds.SetLimit(4)
		for i, arg := range os.Args[1:] {
			seed, err := strconv.ParseUint(arg, 10, 64)
			controlplane.Must(t, err)
			seeds.Go(func() error {
				errs[i] = runSeed(t.Context(), etcd, seed)
				return nil
			})
		}
		controlplane.Must(t, errors.Join(seeds.Wait(), errors.Join(errs...)))
	})
}

func runSeed(ctx context.Context, etcd *controlplane.Etcd, seed uint64) error {
	var w *world
	err := controlplane.Run(ctx, func(t controlplane.T) {
		w = newWorld(t, etcd, plan.New(seed))
		w.generateHistories()
		newFleet(w).evolve()
	})
	if err != nil {
		return fmt.Errorf("seed %d: %w\n\t%s", seed, err, strings.Join(w.trace, "\n\t"))
	}
	log.Printf("seed %d: %+v", seed, w.tally)
	return nil
}
