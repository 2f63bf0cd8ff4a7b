// Package migrate scans the stored objects: to seed the first record, to check the record, and to rewrite objects in
// the current encoding.
package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/coordinator"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/fence"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
)

const (
	// A page ends at whichever of these it reaches first.
	pageObjects = 1000
	pageBytes   = 2 << 20
	// A blocked migration is checked again after 20 times the duration of its pass, within these bounds.
	minRecheck = 2 * time.Second
	maxRecheck = time.Minute
	// A watch cache keeps at least 75 seconds of events, each with the previous object. Limiting the bytes that are
	// rewritten in that time bounds the memory that a migration costs every replica. The limit grows with a higher QPS.
	minBytesPerSecond = 1 << 20
	bytesPerQuery     = 5 << 10
	// pauseInterval is how often a migration that waits for space in etcd checks again.
	pauseInterval = 2 * time.Second
)

// Records is where a migration reports its progress.
type Records interface {
	View() *coordinator.View
	UpdateRecord(context.Context, *coordinator.View, *coordinator.Resource, func(*record.StoredRecord)) error
	FinishPass(ctx context.Context, began *coordinator.View, r *coordinator.Resource, pass record.Cursor,
		progress *record.Migration, whole bool) error
	RecordDrop(context.Context, schema.GroupResource, record.Release) error
}

// Migration is the job that makes passes over a resource's objects. A pass rewrites the objects that use an old storage
// version or a field that is no longer allowed, and then updates the state to match what etcd contains.
type Migration struct {
	Resource    *coordinator.Resource
	Gate        *fence.Gate
	Records     Records
	Transformer value.Transformer
	Budget      *Budget
	// QPS limits the rewrites. Zero means no limit.
	QPS int
	// Cached is true if the resource has a watch cache.
	Cached bool
	// OnRewritten is called for each object.
	OnRewritten func()
}

// Trigger implements coordinator.Job.
func (m *Migration) Trigger(v *coordinator.View) string {
	id := m.Resource.ID
	e := v.Entries[id]
	if !v.Leads(v.Replicas(id)) || v.CheckMember(id) != nil || v.CheckPublished(id) != nil {
		return ""
	}
	if e.ScanDue(m.Resource.Support.KnownFields) {
		return fmt.Sprint(v.Guard(id), e.ScanRevision)
	}
	if v.NeedsMigration(id) || e.Blocked() {
		return fmt.Sprint(v.Guard(id))
	}
	return ""
}

// Run makes one pass, or continues one. Every write in it is conditional on the epoch in which the pass began.
func (m *Migration) Run(ctx context.Context, v *coordinator.View) (time.Duration, error) {
	began := time.Now()
	p := m.newPass(v)
	err := p.run(ctx)
	if err == nil {
		return min(max(minRecheck, 20*time.Since(began)), maxRecheck), nil
	}
	if ctx.Err() != nil || errors.Is(err, coordinator.ErrFenced) {
		return 0, err
	}
	waiting := record.Waiting{Reason: "Retrying", Message: fmt.Sprintf("The migration failed and is retried: %v.", err)}
	return 0, errors.Join(err, p.reportWaiting(ctx, waiting))
}

func (m *Migration) newPass(v *coordinator.View) *pass {
	id := m.Resource.ID
	e := v.Entries[id]
	p := &pass{
		migration:   m,
		view:        v,
		planner:     planner{gate: m.Gate, transformer: m.Transformer, entry: e},
		cursor:      record.Cursor{Epoch: e.Epoch, Next: coordinator.FirstPage},
		limiter:     rate.NewLimiter(rate.Inf, 1),
		byteLimiter: rate.NewLimiter(rate.Inf, pageBytes),
		pageSize:    pageObjects,
		quiet:       !v.NeedsMigration(id),
	}
	if m.QPS > 0 && !p.quiet {
		p.pageSize = min(m.QPS, pageObjects) // Progress is saved about once a second.
	}
	if m.QPS > 0 {
		p.limiter.SetLimit(rate.Limit(m.QPS))
	}
	if m.QPS > 0 && m.Cached {
		p.byteLimiter.SetLimit(rate.Limit(max(minBytesPerSecond, m.QPS*bytesPerQuery)))
	}
	saved := e.Record
	switch {
	case saved.Cursor.Epoch != e.Epoch || saved.Migration == nil:
	case saved.Cursor.Next == "":
		p.quiet = true
	default:
		p.resumed = true
		p.cursor = saved.Cursor
		p.cursor.Waiting = record.Waiting{}
		p.progress = *saved.Migration
		p.progress.Blockers = slices.Clone(p.progress.Blockers)
	}
	return p
}
