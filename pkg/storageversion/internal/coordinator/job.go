package coordinator

import (
	"context"
	"errors"
	"math"
	"strconv"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
)

// Never is the delay of a job that has nothing to do until its trigger changes.
const Never = time.Duration(math.MaxInt64)

// A job that fails is retried after a delay that doubles from minBackoff to maxBackoff.
const (
	minBackoff = time.Second
	maxBackoff = 30 * time.Second
)

// Job is work that the leader does on behalf of all replicas. The guard keeps it correct even if two replicas run it
// concurrently.
type Job interface {
	// Trigger summarizes what the job depends on. It is empty when this replica has nothing to do.
	Trigger(*View) string
	// Run does the work, and returns when to run again even if the trigger stays the same.
	Run(context.Context, *View) (time.Duration, error)
}

// Work runs job whenever it is due, until ctx ends.
func (c *Coordinator) Work(ctx context.Context, job Job) {
	timer := time.NewTimer(Never)
	defer timer.Stop()
	var last, reported string
	backoff := minBackoff
	for {
		v := c.View()
		trigger := job.Trigger(v)
		if trigger != "" && trigger != last {
			delay, err := job.Run(ctx, v)
			switch {
			case err == nil:
				reported = ""
				backoff = minBackoff
			case ctx.Err() != nil || errors.Is(err, ErrFenced):
				delay = minBackoff
			default:
				delay = backoff
				backoff = min(2*backoff, maxBackoff)
				if err.Error() != reported {
					reported = err.Error()
					klog.FromContext(ctx).Error(err, "A storage job failed; retrying")
				}
			}
			timer.Reset(delay)
		}
		last = trigger
		select {
		case <-ctx.Done():
			return
		case <-v.Outdated():
		case <-timer.C:
			last = ""
		}
	}
}

// Agreement returns the job that moves a resource's state to what the live replicas agree on.
func (c *Coordinator) Agreement(r *Resource) Job { return agreement{coordinator: c, resource: r} }

type agreement struct {
	coordinator *Coordinator
	resource    *Resource
}

func (a agreement) Trigger(v *View) string {
	if !v.Leads(v.Replicas(a.resource.ID)) {
		return ""
	}
	return strconv.FormatInt(v.Revision, 10)
}

func (a agreement) Run(ctx context.Context, v *View) (time.Duration, error) {
	id := a.resource.ID
	var next record.StoredRecord
	v.ApplyAgreement(id, &next)
	conditions := []clientv3.Cmp{v.nobodyJoined(id.Group)}
	if v.DependsOnOtherStates(id, next.State) {
		groups := sets.New[string]()
		for other := range v.Entries {
			groups.Insert(other.Group)
		}
		conditions = append(conditions, v.statesUnchanged(sets.List(groups))...)
	}
	return Never, a.coordinator.commitRecord(ctx, v, a.resource, recordUpdate{
		current:    v.recordKeys[id],
		change:     func(stored *record.StoredRecord) { v.ApplyAgreement(id, stored) },
		conditions: conditions,
	})
}
