package robustness

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

// seedTimeout bounds a whole seed. Each wait in it also has a timeout of its own.
const seedTimeout = 3 * controlplane.Timeout

// result is the outcome of one seed.
type result struct {
	// err has each guarantee that was violated, and the reason if the plan did not finish.
	err     error
	counts  tally
	history history
	// steps lists the steps that began, with their times.
	steps string
	// logs are those of the replicas and the host, by file name.
	logs map[string]string
}

// run plays one seed's plan, and checks the history even if the plan did not finish.
func (l *lane) run(ctx context.Context, p programs, seed uint64) result {
	ctx, cancel := context.WithTimeout(ctx, seedTimeout)
	defer cancel()
	var r result
	f := &fleet{lane: l, programs: p, prefix: fmt.Sprintf("/seed-%d-", seed)}
	aborted := controlplane.Run(ctx, func(t controlplane.T) {
		defer func() {
			r.logs = map[string]string{"host.log": l.host.Logs()}
			for i, replica := range f.replicas {
				r.logs[fmt.Sprintf("replica-%d.log", i)] = replica.earlierLogs + replica.Logs()
			}
		}()
		plan := newPlan(seed)
		l.clearEtcd(t)
		f.recorder = startRecorder(t, l.etcd, f.prefix)
		f.start(t, plan.initial)

		w := newWorkload(f)
		r.err = controlplane.Run(ctx, func(t controlplane.T) { r.play(t, f, w, plan, seed) })
		l.restartEtcd(t)
		r.history = w.history
		f.recorder.catchUp(t)
		r.history.Etcd = f.recorder.recorded()
		r.err = errors.Join(r.err, judge(r.history))
	})
	r.err = errors.Join(r.err, aborted)
	r.counts = f.counts
	r.counts.addHistory(r.history)
	return r
}

// play runs the steps under the workload. No writer or watcher outlives it.
func (r *result) play(t controlplane.T, f *fleet, w *workload, p plan, seed uint64) {
	for i := range coldObjects {
		w.mustDo(t, i%endpointCount, create, fmt.Sprint("cold-", i))
	}

	var writers, watchers sync.WaitGroup
	defer writers.Wait()
	defer watchers.Wait()
	ctx, stopAll := context.WithCancel(t.Context())
	defer stopAll()
	writing, stopWriting := context.WithCancel(ctx)
	defer stopWriting()
	for i := range watcherCount {
		watchers.Go(func() { w.watch(ctx, i) })
	}
	for i := range writerCount {
		writers.Go(func() { w.write(ctx, writing, i, rand.New(rand.NewPCG(seed, uint64(i)+1))) })
	}

	for _, s := range p.steps {
		r.steps += fmt.Sprintf("%5.1fs %s\n", time.Since(w.began).Seconds(), s)
		w.slow.Store(s.action != awaitMigration)
		f.do(t, s)
		w.slow.Store(false)
		time.Sleep(s.dwell)
	}
	stopWriting()
	writers.Wait()
	w.finish(t)
}

// save writes what is needed to study a failure, and returns the directory.
func (r *result) save(t *testing.T, seed uint64) string {
	dir := filepath.Join(controlplane.Root(t), "_output", "robustness", fmt.Sprint(seed))
	history, err := json.MarshalIndent(r.history, "", " ")
	err = errors.Join(err, os.MkdirAll(dir, 0o755))
	files := map[string]string{"history.json": string(history), "steps.txt": r.steps}
	maps.Copy(files, r.logs)
	for name, text := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	if err != nil {
		t.Error(err)
	}
	return dir
}
