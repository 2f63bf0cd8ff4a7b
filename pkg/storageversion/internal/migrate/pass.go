package migrate

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/coordinator"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
)

const (
	// maxWriters is how many rewrites may be in flight, which lets etcd share each disk sync among them.
	maxWriters = 32
	// maxPlanners is how many objects may be decoded at once.
	maxPlanners     = 4
	maxBlockers     = 20
	maxReasonLength = 256
)

// pass visits each object once, under one view.
type pass struct {
	migration   *Migration
	view        *coordinator.View
	planner     planner
	limiter     *rate.Limiter
	byteLimiter *rate.Limiter
	pageSize    int
	// quiet is set for a pass that only checks. The record keeps showing the last result until there is a new one.
	quiet   bool
	resumed bool

	cursor   record.Cursor
	progress record.Migration
}

func (p *pass) run(ctx context.Context) error {
	m := p.migration
	scanner := m.Resource.Objects.Scan(p.cursor.Next)
	for {
		if err := p.nextPage(ctx, scanner); err != nil {
			return err
		}
		p.cursor.Next = scanner.Next()
		p.progress.Total = p.progress.Processed + scanner.Remaining()
		if p.cursor.Next == "" {
			break
		}
		if p.quiet {
			continue
		}
		err := m.Records.UpdateRecord(ctx, p.view, m.Resource, func(stored *record.StoredRecord) {
			stored.Migration = &p.progress
			stored.Cursor = p.cursor
		})
		if err != nil {
			return err
		}
	}

	result := &p.progress
	if e := p.planner.entry; p.quiet && p.progress.Blocked == 0 && !e.Blocked() {
		result = e.Record.Migration // A check that finds nothing is not a migration.
	}
	return m.Records.FinishPass(ctx, p.view, m.Resource, p.cursor, result, !p.resumed)
}

func (p *pass) nextPage(ctx context.Context, scanner *coordinator.Scanner) error {
	budget := p.migration.Budget
	if err := budget.pages.Acquire(ctx, 1); err != nil {
		return err
	}
	defer budget.pages.Release(1)
	kvs, err := scanner.Page(ctx, p.pageSize, budget.pageBytes(ctx))
	if err != nil {
		return err
	}
	plans, err := p.planAll(ctx, kvs)
	if err != nil {
		return err
	}
	if err := p.rewriteAll(ctx, kvs, plans); err != nil {
		return err
	}
	p.progress.Processed += int64(len(kvs))
	for i, plan := range plans {
		p.note(p.migration.Resource.Objects.Name(kvs[i]), plan)
	}
	return nil
}

func (p *pass) planAll(ctx context.Context, kvs []*mvccpb.KeyValue) ([]plan, error) {
	plans := make([]plan, len(kvs))
	workers, ctx := errgroup.WithContext(ctx)
	count := min(runtime.GOMAXPROCS(0), maxPlanners)
	for first := range count {
		workers.Go(func() (err error) {
			for i := first; i < len(kvs) && err == nil; i += count {
				plans[i], err = p.planner.plan(ctx, kvs[i])
			}
			return err
		})
	}
	return plans, workers.Wait()
}

// rewriteAll gives each object a transaction of its own. In a batch they would share a resourceVersion, and a watch
// that resumed from it would miss the others. A rewrite bypasses the registry and admission, so generation and
// managedFields stay as they are.
func (p *pass) rewriteAll(ctx context.Context, kvs []*mvccpb.KeyValue, plans []plan) error {
	m := p.migration
	var objects, total, largest int
	var drops record.Release
	for _, plan := range plans {
		drops = record.Latest(drops, plan.drops)
		if plan.value != nil {
			objects++
		}
		total += len(plan.value)
		largest = max(largest, len(plan.value))
	}
	if total == 0 {
		return nil
	}
	if err := p.awaitSpace(ctx, objects, total); err != nil {
		return err
	}
	if !p.planner.entry.DroppedBy.AtLeast(drops) {
		if err := m.Records.RecordDrop(ctx, m.Resource.ID, drops); err != nil {
			return err
		}
	}

	guard := p.view.Guard(m.Resource.ID)
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(min(max(1, pageBytes/largest), maxWriters))
	for i, kv := range kvs {
		if plans[i].value == nil {
			continue
		}
		workers.Go(func() error {
			if err := p.limiter.Wait(ctx); err != nil {
				return err
			}
			if err := p.byteLimiter.WaitN(ctx, min(len(plans[i].value), pageBytes)); err != nil {
				return err
			}
			// A conflict needs no retry. Either the competing write used the current storage version, or the epoch has
			// changed and this pass cannot record any progress.
			rewritten, err := m.Resource.Objects.Rewrite(ctx, guard, kv, plans[i].value)
			if rewritten {
				m.OnRewritten()
			}
			if coordinator.IsTooLarge(err) {
				plans[i].block(fmt.Sprintf("as %s it has %d bytes, which is more than etcd accepts",
					p.planner.entry.EncodingVersion, len(plans[i].value)))
				return nil
			}
			return err
		})
	}
	return workers.Wait()
}

// awaitSpace returns once etcd has room for the objects. Meanwhile the record says why the migration is paused.
func (p *pass) awaitSpace(ctx context.Context, objects, bytes int) error {
	for paused := false; ; paused = true {
		reason, err := p.migration.Budget.reserve(ctx, objects, bytes)
		if err != nil || (reason == "" && !paused) {
			return err
		}
		if reason == "" {
			return p.reportWaiting(ctx, record.Waiting{})
		}
		// This reads the record each time, but writes it only if the reason has changed.
		if err := p.reportWaiting(ctx, record.Waiting{Reason: "EtcdNearQuota", Message: reason}); err != nil {
			return err
		}
		select {
		case <-time.After(pauseInterval):
		case <-ctx.Done():
			return ctx.Err()
		}
		if id := p.migration.Resource.ID; p.migration.Records.View().Guard(id) != p.view.Guard(id) {
			return coordinator.ErrFenced
		}
	}
}

func (p *pass) reportWaiting(ctx context.Context, waiting record.Waiting) error {
	m := p.migration
	return m.Records.UpdateRecord(ctx, p.view, m.Resource, func(stored *record.StoredRecord) {
		stored.Cursor.Waiting = waiting
	})
}

// note records in the cursor which versions and fields an object keeps in etcd, and lists the object if it is a
// blocker.
func (p *pass) note(object string, plan plan) {
	reason := plan.problem
	if reason == "" && len(plan.fields) > 0 {
		reason = "uses " + strings.Join(plan.fields, " and ")
	}
	if reason == "" {
		return
	}
	p.cursor.FieldsInUse = record.Union(p.cursor.FieldsInUse, plan.fields...)
	if plan.problem != "" {
		onlyUnconvertible := p.cursor.Unconvertible || !p.cursor.Undecodable
		p.cursor.Unconvertible = onlyUnconvertible && plan.apiVersion != ""
		p.cursor.Undecodable = true
		p.cursor.Undecryptable = p.cursor.Undecryptable || plan.undecryptable
	}
	if plan.apiVersion != "" && plan.problem != "" {
		p.cursor.VersionsInUse = record.Union(p.cursor.VersionsInUse, plan.apiVersion)
	}
	p.progress.Blocked++
	if len(p.progress.Blockers) < maxBlockers {
		blocker := record.Blocker{Object: object, Reason: fmt.Sprintf("%.*s", maxReasonLength, reason)}
		p.progress.Blockers = append(p.progress.Blockers, blocker)
	}
}
