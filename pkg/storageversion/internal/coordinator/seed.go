package coordinator

import (
	"context"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
)

// Seed is what a scan finds in a resource that has no record.
type Seed struct {
	State         record.State
	IgnoredFields map[string][]string
	HasObjects    bool
}

// seed adds a first entry to v for each resource that has no state in etcd, and returns those resources.
func (c *Coordinator) seed(ctx context.Context, v *View) ([]*Resource, error) {
	var unwritten []*Resource
	for _, r := range c.resources {
		if v.Entries[r.ID].Epoch != 0 {
			delete(c.unwritten, r.ID)
			continue
		}
		if _, scanned := c.unwritten[r.ID]; !scanned {
			seed, err := r.Seed(ctx, v.ownSupport(r))
			if err != nil {
				return nil, err
			}
			c.unwritten[r.ID] = c.firstEntry(r, seed, v.Entries[r.ID].Adoption)
		}
		first := c.unwritten[r.ID]
		first.Minimum = v.compatibility.Minimum
		first.DroppedBy = v.Entries[r.ID].DroppedBy
		v.Entries[r.ID] = first
		unwritten = append(unwritten, r)
	}
	return unwritten, nil
}

// firstEntry builds an entry from a scan. adoption is not nil if only the state was lost.
func (c *Coordinator) firstEntry(r *Resource, seed Seed, adoption *record.Adoption) record.Entry {
	if adoption == nil {
		adoption = &record.Adoption{IgnoredFields: seed.IgnoredFields}
		if !r.Floor.AtLeast(r.History.Since) && !seed.HasObjects {
			adoption.Gate = &record.ResourceGate{Component: c.compatibility.Component, Since: r.History.Since.String()}
		}
	}
	if adoption.Gate != nil && seed.HasObjects {
		seed.State.PersistedFields = record.Union(seed.State.PersistedFields, record.Marker(r.ID))
	}
	scan := record.Scan{Complete: true, Fields: r.Support.KnownFields}
	return record.Entry{WriteRules: record.WriteRules{State: seed.State, Adoption: adoption}, Scan: scan}
}

// createRecords writes the first entries that seed added to v, unless another replica has done so.
func (c *Coordinator) createRecords(ctx context.Context, v *View, resources []*Resource) error {
	// Create the newest resources' records first. Otherwise a replica that starts meanwhile would see records for only
	// the older resources, and would gate the newer ones as if a later release had added them.
	slices.SortStableFunc(resources, func(a, b *Resource) int { return b.History.Since.Compare(a.History.Since) })
	for _, r := range resources {
		e := v.Entries[r.ID]
		puts, err := c.recordPuts(v, r, record.State{}, &record.StoredRecord{Record: record.Record{State: e.State}})
		if err != nil {
			return err
		}
		adoption, err := putJSON(c.keys.of(r.ID, adoptionDir), e.Adoption)
		if err != nil {
			return err
		}
		scan, err := putJSON(c.keys.of(r.ID, scansDir), e.Scan)
		if err != nil {
			return err
		}
		missing := clientv3.Compare(clientv3.CreateRevision(c.keys.of(r.ID, stateDir)), "=", 0)
		puts = slices.Concat([]clientv3.Op{adoption, scan}, puts)
		if err := c.client.commit(ctx, []clientv3.Cmp{missing}, puts...); err != nil {
			return err
		}
	}
	return nil
}
