package coordinator

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/shape"
)

const (
	// leaseSeconds is the TTL of the member keys, and so how long a crashed replica is still counted.
	leaseSeconds = 10
	// readRetryInterval applies while etcd cannot be read, and writeRetryInterval while it cannot be written.
	readRetryInterval  = 250 * time.Millisecond
	writeRetryInterval = time.Second
	// resyncInterval is how often the record is read even if the watch reports nothing.
	resyncInterval = 10 * time.Second
)

// Follow maintains this replica's member keys and view. It returns when ctx ends, or with a record.FatalError. While
// etcd can be read but not written, the view is kept current and the replica has no member key.
func (c *Coordinator) Follow(ctx context.Context, resources []*Resource) error {
	c.resources = resources
	for _, r := range resources {
		c.groups = record.Union(c.groups, r.ID.Group)
	}
	var reported string
	report := func(err error) {
		if err == nil {
			reported = ""
		} else if ctx.Err() == nil && err.Error() != reported {
			reported = err.Error()
			klog.FromContext(ctx).Error(err, "Cannot join or follow the storage record; retrying")
		}
	}
	return wait.PollUntilContextCancel(ctx, readRetryInterval, true, func(ctx context.Context) (bool, error) {
		err := c.watch(ctx, report)
		if _, refused := errors.AsType[record.FatalError](err); refused {
			return false, err
		}
		report(err)
		return false, nil
	})
}

// watch calls join after each change of the record, until the etcd watch fails. It returns the cause.
func (c *Coordinator) watch(ctx context.Context, report func(error)) error {
	watchCtx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	var changes clientv3.WatchChan
	for {
		v, err := c.join(watchCtx, c.ensureLease(ctx))
		if err != nil {
			return err
		}
		report(v.writeErr)
		c.readinessRecorded = c.readinessRecorded || (v.hasBeenReady && v.writeErr == nil)
		close(c.view.Swap(v).outdated)
		if changes == nil {
			changes = c.client.Client.Watch(watchCtx, c.keys.root, clientv3.WithPrefix(), clientv3.WithRev(v.Revision+1))
		}

		interval := resyncInterval
		if v.writeErr != nil {
			interval = writeRetryInterval
		}
		select {
		case change, open := <-changes:
			if !open || change.Err() != nil {
				return cmp.Or(change.Err(), errors.New("the watch ended"))
			}
		case <-c.leaseExpired():
		case <-ctx.Done():
			return ctx.Err()
		case <-c.reloads:
		case <-c.client.watches.broken:
		case <-time.After(interval):
		}
	}
}

// ensureLease gets a lease unless the replica has a live one, and keeps it alive until ctx ends. If the member keys
// survive a short interruption, they are moved to the new lease and no write is fenced.
func (c *Coordinator) ensureLease(ctx context.Context) error {
	if c.keepAlive != nil && c.keepAlive.Ctx().Err() == nil {
		return nil
	}
	c.keepAlive = nil
	grantCtx, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), callTimeout)
	defer cancel()
	lease, err := c.client.Client.Grant(grantCtx, leaseSeconds)
	if err != nil {
		return err
	}
	c.lease = lease.ID
	c.keepAlive, err = concurrency.NewSession(c.client.Client.Client, concurrency.WithLease(lease.ID),
		concurrency.WithContext(ctx))
	return err
}

func (c *Coordinator) leaseExpired() <-chan struct{} {
	if c.keepAlive == nil {
		return nil
	}
	return c.keepAlive.Ctx().Done()
}

// join reads the record, checks that this replica can read everything that is stored, and writes any missing records
// and member keys. If a write fails, the returned view holds the error. writeErr is the failure to get a lease, if any.
func (c *Coordinator) join(ctx context.Context, writeErr error) (*View, error) {
	for {
		if err := c.client.checkNotRestored(ctx); err != nil {
			return nil, err
		}
		v, err := c.Read(ctx)
		if err != nil {
			return nil, err
		}
		if v.Revision < c.View().Revision {
			return nil, errRestored
		}
		if err := c.planReleases(ctx, v); err != nil {
			return nil, err
		}
		unwritten, err := c.seed(ctx, v)
		if err != nil {
			return nil, err
		}
		if err := c.checkReadable(v); err != nil {
			return nil, err
		}
		if writeErr != nil {
			v.writeErr = writeErr
			return v, nil
		}
		conditions, puts, err := c.releasesUpdate(v)
		if err != nil {
			return nil, err
		}
		if len(unwritten) > 0 && !v.hasReleases {
			// The minimum comes first, because another replica could not tell from the records that etcd was empty.
			writeErr = c.client.commit(ctx, conditions, puts...)
			continue
		}
		if len(unwritten) > 0 {
			writeErr = c.createRecords(ctx, v, unwritten)
			continue
		}

		memberPuts, err := c.memberPuts(v, c.members(v))
		if puts = append(puts, memberPuts...); err != nil || len(puts) == 0 {
			return v, err
		}
		// The state that was checked must still be current when the member key is added. Otherwise the replica could
		// join just after a switch to an encoding that it cannot read.
		writeErr = c.client.commit(ctx, append(conditions, v.statesUnchanged(c.groups)...), puts...)
		if errors.Is(writeErr, rpctypes.ErrLeaseNotFound) {
			c.keepAlive.Orphan()
			return nil, writeErr
		}
	}
}

func (c *Coordinator) support(v *View, r *Resource) record.Support {
	return v.WithMarkers(v.ownSupport(r), r.ID, r.History.Since, v.compatibility)
}

// ownSupport completes r's Support with what the minimum in effect decides.
func (v *View) ownSupport(r *Resource) record.Support {
	support := r.Support
	support.PreferredVersion = r.History.PreferredVersion(v.compatibility)
	support.AllowedFields = r.History.AllowedFields(v.compatibility.Minimum)
	return support
}

func (c *Coordinator) checkReadable(v *View) error {
	for _, r := range c.resources {
		// The error may advise finalizing the minimum, which helps only if that has one of this release's versions.
		advised := v.compatibility
		first := slices.MinFunc(r.History.Versions, func(a, b shape.Version) int { return a.Since.Compare(b.Since) })
		advised.Minimum = record.Latest(advised.Minimum, first.Since)
		if err := advised.CheckReadable(r.ID, c.support(v, r), v.Entries[r.ID]); err != nil {
			return err
		}
	}
	return nil
}

// members returns the value of this replica's member key in each group.
func (c *Coordinator) members(v *View) map[string]record.Replica {
	members := map[string]record.Replica{}
	for _, r := range c.resources {
		member, ok := members[r.ID.Group]
		if !ok {
			member = c.self
			member.MinCompatibility = v.compatibility.Minimum.String()
			member.Resources = map[string]record.Support{}
			member.Details = *c.details.Load()
			members[r.ID.Group] = member
		}
		support := c.support(v, r)
		support.UnknownFields = r.UnknownFields(v.Entries[r.ID].WriteRules)
		member.Resources[r.ID.Resource] = support
	}
	return members
}

// memberPuts returns a write for each member key that is missing or out of date in v.
func (c *Coordinator) memberPuts(v *View, members map[string]record.Replica) ([]clientv3.Op, error) {
	var puts []clientv3.Op
	for group, member := range members {
		put, err := putJSON(c.keys.member(group, member.Name), member, clientv3.WithLease(c.lease))
		if err != nil {
			return nil, err
		}
		current := v.memberKeys[group]
		if current.GetLease() != int64(c.lease) || !bytes.Equal(current.GetValue(), put.ValueBytes()) {
			puts = append(puts, put)
		}
	}
	return puts, nil
}
