package coordinator

import (
	"context"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/shape"
)

// setReleases gives v its Releases, and each entry the minimum compatibility versions that follow from them.
func (c *Coordinator) setReleases(v *View, releases record.Releases) {
	v.Releases = releases
	v.compatibility = c.compatibility
	if c.self.MinCompatibilitySource == record.MinimumFromEtcd {
		v.compatibility.Minimum = record.Earliest(releases.Minimum, c.compatibility.Release)
	}
	for id, e := range v.Entries {
		e.Minimum = v.compatibility.Minimum
		e.Finalized = v.OldestMinimum(id)
		v.Entries[id] = e
	}
}

// planReleases sets v's Releases to what they must be with this replica running.
func (c *Coordinator) planReleases(ctx context.Context, v *View) error {
	others := v.Running(c.groups, c.self.Name)
	self := record.Running{
		Release: c.compatibility.Release,
		Minimum: c.compatibility.Minimum,
		Source:  c.self.MinCompatibilitySource,
	}
	c.registered = c.registered || len(v.memberKeys) > 0
	releases := v.Releases
	var err error
	if !c.registered {
		if releases, err = c.releasesAtStart(ctx, v, others); err != nil {
			return err
		}
	}
	v.hasBeenReady = c.HasBeenReady()
	if v.hasBeenReady && !c.readinessRecorded {
		releases = releases.BeginRollout(self.Release, others)
	}
	if v.hasBeenReady {
		releases = releases.Serve(self.Release, others)
	}
	releases = releases.Follow(append(others, self))
	if !c.registered {
		if releases, err = releases.WithDigests(c.build, releases.Minimum, self.Release); err != nil {
			return err
		}
	}
	c.setReleases(v, releases)
	return nil
}

// releasesAtStart returns the stored Releases, or else what the rest of etcd shows. They are missing, or out of date,
// where a library that did not store them has been in charge.
func (c *Coordinator) releasesAtStart(ctx context.Context, v *View, others []record.Running) (record.Releases, error) {
	releases := v.Releases
	own := c.compatibility.Release
	earlierLibrary := slices.ContainsFunc(c.resources, func(r *Resource) bool {
		return v.Entries[r.ID].Epoch != 0 && !v.Entries[r.ID].Record.TracksReleases
	})
	if earlierLibrary {
		// The history shows the removals that were made with that library. If none of its replicas is left to say which
		// release it was, any release before this one may have used it.
		mayHaveRun := func(removal shape.Removal) bool {
			return !removal.Type.Known() || (len(others) == 0 && !removal.Release.AtLeast(own))
		}
		for _, r := range c.resources {
			releases.DroppedThrough = record.Latest(releases.DroppedThrough, r.History.LastRemoval(mayHaveRun))
		}
	}
	tracking := slices.ContainsFunc(others, func(other record.Running) bool { return other.Source != "" })
	if v.hasReleases && (tracking || !earlierLibrary) {
		return releases, nil
	}
	var err error
	releases.Minimum, err = c.firstMinimum(ctx, v, others)
	releases.Last = releases.Minimum
	releases.Rollout = own
	return releases, err
}

// firstMinimum returns the minimum compatibility version for an etcd that has none stored.
func (c *Coordinator) firstMinimum(ctx context.Context, v *View, others []record.Running) (record.Release, error) {
	if len(others) > 0 {
		return record.LowestMinimum(others), nil
	}
	var recorded []record.Release
	for id, e := range v.Entries {
		if oldest, err := record.ParseRelease(e.Record.OldestRelease); err == nil && slices.Contains(c.groups, id.Group) {
			recorded = append(recorded, oldest)
		}
	}
	if len(recorded) > 0 {
		return record.Latest(recorded...), nil
	}
	for _, r := range c.resources {
		if used, err := r.Objects.Exist(ctx); err != nil || used || v.Entries[r.ID].Epoch != 0 {
			return c.compatibility.Minimum, err
		}
	}
	return c.compatibility.Release, nil // A new installation has nothing to roll back to.
}

// releasesUpdate returns the write of v's Releases, if etcd holds something else, and the conditions under which they
// are still right.
func (c *Coordinator) releasesUpdate(v *View) ([]clientv3.Cmp, []clientv3.Op, error) {
	key := c.keys.releases(c.compatibility.Component)
	conditions := []clientv3.Cmp{clientv3.Compare(clientv3.ModRevision(key), "=", v.releasesKey.GetModRevision())}
	put, err := putJSON(key, v.Releases)
	if err != nil || slices.Equal(put.ValueBytes(), v.releasesKey.GetValue()) {
		return conditions, nil, err
	}
	for _, group := range c.groups {
		conditions = append(conditions, v.nobodyJoined(group))
	}
	return conditions, []clientv3.Op{put}, nil
}
