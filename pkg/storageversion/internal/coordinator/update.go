package coordinator

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
)

// UpdateRecord applies change to the resource's record, under v's guard. change must not modify the state. It returns
// ErrFenced if the state has changed since v.
func (c *Coordinator) UpdateRecord(ctx context.Context, v *View, r *Resource, change func(*record.StoredRecord)) error {
	current, err := c.client.getKey(ctx, c.keys.of(r.ID, RecordsDir))
	if err != nil {
		return err
	}
	return c.commitRecord(ctx, v, r, recordUpdate{current: current, change: change})
}

// FinishPass records the end of a migration pass, and updates the state with what the pass found. began is the view at
// the start of the pass. whole means that this replica visited every object, which satisfies earlier scan requests.
func (c *Coordinator) FinishPass(ctx context.Context, began *View, r *Resource, pass record.Cursor,
	progress *record.Migration, whole bool,
) error {
	v, err := c.Read(ctx)
	if err != nil {
		return err
	}
	// Compare epochs, not versions. If the storage version changed and changed back, objects that the pass has already
	// visited may be stored in the other version.
	if v.Guard(r.ID) != began.Guard(r.ID) {
		return ErrFenced
	}
	update := recordUpdate{
		current: v.recordKeys[r.ID],
		change: func(stored *record.StoredRecord) {
			stored.Migration = progress
			stored.Cursor = pass
			stored.State = v.AfterPass(r.ID, pass)
		},
		conditions: []clientv3.Cmp{v.nobodyJoined(r.ID.Group)},
	}
	e := v.Entries[r.ID]
	if !whole || !e.ScanDue(r.Support.KnownFields) || e.ScanRevision != began.Entries[r.ID].ScanRevision {
		return c.commitRecord(ctx, v, r, update)
	}
	// A request to re-encrypt writes the scan's key too, so this condition covers both.
	key := c.keys.of(r.ID, scansDir)
	update.conditions = append(update.conditions, clientv3.Compare(clientv3.ModRevision(key), "=", e.ScanRevision))
	scan := record.Scan{Complete: true, Fields: record.Union(e.Scan.Fields, r.Support.KnownFields...)}
	if !e.Scan.Complete || len(scan.Fields) > len(e.Scan.Fields) {
		put, err := putJSON(key, scan)
		if err != nil {
			return err
		}
		update.also = append(update.also, put)
	}
	if e.ReencryptRevision != 0 && !pass.Undecodable {
		update.also = append(update.also, clientv3.OpDelete(c.keys.of(r.ID, reencryptDir)))
		e.ReencryptRevision = 0
		v.Entries[r.ID] = e
	}
	return c.commitRecord(ctx, v, r, update)
}

// RecordDrop records that objects are about to lose values that release removed. When it returns nil, the record no
// longer calls an earlier release safe, and never will again.
func (c *Coordinator) RecordDrop(ctx context.Context, resource schema.GroupResource, release record.Release) error {
	v, err := c.Read(ctx)
	if err != nil || v.Entries[resource].DroppedBy.AtLeast(release) {
		return err
	}
	key := c.keys.of(resource, droppedDir)
	put, err := putJSON(key, record.Dropped{By: release})
	if err != nil {
		return err
	}
	return c.commitRecord(ctx, v, c.resource(resource), recordUpdate{
		current: v.recordKeys[resource],
		change: func(stored *record.StoredRecord) {
			stored.FieldsDroppedBy = record.Latest(stored.FieldsDroppedBy, release)
		},
		conditions: []clientv3.Cmp{clientv3.Compare(clientv3.ModRevision(key), "=", v.Entries[resource].DroppedRevision)},
		also:       []clientv3.Op{put},
	})
}

type recordUpdate struct {
	// current is the record's key as last read, or nil.
	current *mvccpb.KeyValue
	// change is applied again if the key has changed since. If it changes the state, a new epoch starts.
	change     func(*record.StoredRecord)
	conditions []clientv3.Cmp
	// also are other writes for the same transaction.
	also []clientv3.Op
}

func (c *Coordinator) commitRecord(ctx context.Context, v *View, r *Resource, u recordUpdate) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	state := v.Entries[r.ID].State
	for {
		stored := parseOrZero[record.StoredRecord](u.current)
		stored.State = state
		u.change(&stored)
		puts, err := c.recordPuts(v, r, state, &stored)
		if err != nil {
			return err
		}
		puts = append(puts, u.also...)
		if len(puts) == 1 && bytes.Equal(puts[0].ValueBytes(), u.current.GetValue()) {
			return nil
		}
		key := c.keys.of(r.ID, RecordsDir)
		result, err := v.Guard(r.ID).commit(ctx, c.client.Client.KV, key, u.current.GetModRevision(), u.conditions, puts...)
		if err != nil || result.succeeded {
			return err
		}
		u.current = result.current
	}
}

// recordPuts fills in the record's derived fields. It returns the write of the record and, if the state differs from
// before, the write of the state.
func (c *Coordinator) recordPuts(v *View, r *Resource, before record.State, stored *record.StoredRecord,
) ([]clientv3.Op, error) {
	if stored.UID == "" {
		stored.ObjectMeta = metav1.ObjectMeta{Name: r.ID.Resource, UID: uuid.NewUUID(), CreationTimestamp: metav1.Now()}
	}
	stored.TracksReleases = true
	v.derive(r, stored)

	putRecord, err := putJSON(c.keys.of(r.ID, RecordsDir), stored)
	if err != nil || equality.Semantic.DeepEqual(before, stored.State) {
		return []clientv3.Op{putRecord}, err
	}
	putState, err := putJSON(c.keys.of(r.ID, stateDir), record.StoredState{Format: record.Format, State: stored.State})
	return []clientv3.Op{putRecord, putState}, err
}

// derive fills in the parts of a record that follow from the rest of it, and from v.
func (v *View) derive(r *Resource, stored *record.StoredRecord) {
	e := v.Entries[r.ID]
	stored.FieldsDroppedBy = record.Latest(stored.FieldsDroppedBy, e.DroppedBy,
		r.History.RemovedThrough(v.Releases.DroppedThrough))
	readable := v.OldestRelease(r.ID, stored.State, r.History.Needs(stored.State), r.Floor)
	// Once a removal is finalized, any update may drop a value.
	stored.OldestRelease = record.Latest(readable, stored.FieldsDroppedBy, r.History.RemovedThrough(e.Finalized)).String()
	meta.SetStatusCondition(&stored.Conditions, stored.MigratedCondition(e.ReencryptRevision != 0))
}

// Correct returns a record with what v shows and its writer may not have known. The leader may be slow, or its library
// may not keep removed fields.
func (v *View) Correct(r *Resource, stored record.StoredRecord) record.StoredRecord {
	recorded, _ := record.ParseRelease(stored.OldestRelease) // A missing record has none.
	stored.Conditions = slices.Clone(stored.Conditions)
	v.derive(r, &stored)
	if derived, _ := record.ParseRelease(stored.OldestRelease); recorded.AtLeast(derived) {
		stored.OldestRelease = recorded.String()
	}
	return stored
}

func putJSON[T any](key string, value T, opts ...clientv3.OpOption) (clientv3.Op, error) {
	data, err := json.Marshal(value)
	return clientv3.OpPut(key, string(data), opts...), err
}
