package coordinator

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
)

var errNotJoined = errors.New("this replica has not joined the storage record")

// View is a snapshot as this replica sees it. A write takes its encoding and its guard from the same View.
type View struct {
	record.Snapshot

	keys          Keys
	replica       string
	publishing    string
	compatibility record.Compatibility
	// memberKeys are this replica's own, by group.
	memberKeys map[string]*mvccpb.KeyValue
	// recordKeys are the unparsed records.
	recordKeys map[schema.GroupResource]*mvccpb.KeyValue
	// releasesKey is nil if the key is missing. hasReleases is false if it is missing or damaged.
	releasesKey *mvccpb.KeyValue
	hasReleases bool
	// hasBeenReady is true if Releases was planned after MarkReady.
	hasBeenReady bool
	// writeErr is why this replica could not write its member keys or a first record.
	writeErr error
	outdated chan struct{}
}

// Outdated is closed when a later view has replaced this one.
func (v *View) Outdated() <-chan struct{} { return v.outdated }

// Loaded reports whether the view was read from etcd, which implies that the replica can read everything stored.
func (v *View) Loaded() bool { return v.Revision != 0 }

// Guard returns the condition for a write of the resource that was encoded under this view.
func (v *View) Guard(resource schema.GroupResource) Guard {
	return Guard{
		stateKey:  v.keys.of(resource, stateDir),
		epoch:     v.Entries[resource].Epoch,
		memberKey: v.keys.member(resource.Group, v.replica),
		joined:    v.memberKeys[resource.Group].GetCreateRevision(),
	}
}

// CheckMember returns the reason why this replica is not a member of the resource's record, or nil.
func (v *View) CheckMember(resource schema.GroupResource) error {
	switch {
	case v.Entries[resource].Epoch != 0 && v.memberKeys[resource.Group] != nil:
		return nil
	case v.writeErr != nil:
		return fmt.Errorf("this replica cannot join the storage record: %w", v.writeErr)
	default:
		return errNotJoined
	}
}

// CheckPublished returns the reason why --storage-version-publishing holds this replica's writes, or nil.
func (v *View) CheckPublished(resource schema.GroupResource) error {
	return v.Snapshot.CheckPublished(resource, v.replica, v.publishing)
}

// Leads reports whether this replica is the first of the candidates. The member with the lowest CreateRevision is the
// leader. It loses that role only with its member key, which also fences its writes.
func (v *View) Leads(candidates []record.Replica) bool {
	return len(candidates) > 0 && candidates[0].Name == v.replica
}

// Read returns a new view, straight from etcd. It does not replace the current one.
func (c *Coordinator) Read(ctx context.Context) (*View, error) {
	inJoinOrder := clientv3.WithSort(clientv3.SortByCreateRevision, clientv3.SortAscend)
	response, err := c.client.get(ctx, c.keys.root, clientv3.WithPrefix(), inJoinOrder)
	if err != nil {
		return nil, err
	}
	v := &View{
		Snapshot: record.Snapshot{
			Revision: response.Header.Revision,
			Entries:  map[schema.GroupResource]record.Entry{},
			Members:  map[string][]record.Replica{},
		},
		keys:       c.keys,
		replica:    c.self.Name,
		publishing: c.self.Publishing,
		memberKeys: map[string]*mvccpb.KeyValue{},
		recordKeys: map[schema.GroupResource]*mvccpb.KeyValue{},
		outdated:   make(chan struct{}),
	}
	for _, kv := range response.Kvs {
		group, dir, name := c.keys.split(kv.Key)
		if string(kv.Key) == c.keys.releases(c.compatibility.Component) {
			v.releasesKey = kv
		}
		if dir == "" {
			continue
		}
		if dir == MembersDir {
			v.addMember(group, name, kv)
			continue
		}
		resource := schema.GroupResource{Group: group, Resource: name}
		entry := v.Entries[resource]
		if err := c.parseInto(&entry, dir, kv); err != nil && c.resource(resource) != nil {
			return nil, err
		}
		v.Entries[resource] = entry
		if dir == RecordsDir {
			v.recordKeys[resource] = kv
		}
	}
	var releases record.Releases
	if v.hasReleases = json.Unmarshal(v.releasesKey.GetValue(), &releases) == nil; !v.hasReleases {
		releases = c.View().Releases
	}
	c.setReleases(v, releases.Follow(v.Running(c.groups, "")))
	return v, nil
}

// resource returns nil for a resource that this replica does not store.
func (c *Coordinator) resource(id schema.GroupResource) *Resource {
	if i := slices.IndexFunc(c.resources, func(r *Resource) bool { return r.ID == id }); i >= 0 {
		return c.resources[i]
	}
	return nil
}

func (v *View) addMember(group, name string, kv *mvccpb.KeyValue) {
	member := parseOrZero[record.Replica](kv) // An unreadable member has no Resources, which blocks agreement.
	member.Name = name
	v.Members[group] = append(v.Members[group], member)
	if name == v.replica {
		v.memberKeys[group] = kv
	}
}

// parseInto fills in the part of e that a key in dir holds.
func (c *Coordinator) parseInto(e *record.Entry, dir string, kv *mvccpb.KeyValue) error {
	switch dir {
	case RecordsDir:
		e.Record = parseOrZero[record.StoredRecord](kv)
	case adoptionDir:
		e.Adoption = new(parseOrZero[record.Adoption](kv))
	case scansDir:
		e.Scan = parseOrZero[record.Scan](kv)
		e.ScanRevision = kv.ModRevision
	case reencryptDir:
		e.ReencryptRevision = kv.ModRevision
	case droppedDir:
		e.DroppedBy = parseOrZero[record.Dropped](kv).By
		e.DroppedRevision = kv.ModRevision
	case stateDir:
		var stored record.StoredState
		err := json.Unmarshal(kv.Value, &stored)
		consistent := slices.Contains(stored.PersistedVersions, stored.EncodingVersion)
		if err != nil || stored.Format != record.Format || !consistent {
			release := c.compatibility.Release
			return record.FatalError{Message: fmt.Sprintf("the storage record at %s is damaged or in a later format "+
				"(it says %d, and release %s reads %d), and was left as it is: run the release that wrote it with %s, "+
				"or restore etcd from a backup", kv.Key, stored.Format, release, record.Format, c.compatibility.Flag(release))}
		}
		e.State = stored.State
		e.Epoch = kv.ModRevision
	}
	return nil
}

// statesUnchanged returns the conditions that no state of the groups has been written since v. One comparison covers a
// whole group, because etcd accepts only 128 in a transaction.
func (v *View) statesUnchanged(groups []string) []clientv3.Cmp {
	var conditions []clientv3.Cmp
	for _, group := range groups {
		states := clientv3.ModRevision(v.keys.dir(group, stateDir))
		conditions = append(conditions, clientv3.Compare(states, "<", v.Revision+1).WithPrefix())
	}
	return conditions
}

// nobodyJoined returns the condition that no replica has joined the group since v. Such a replica might be unable to
// read the new state.
func (v *View) nobodyJoined(group string) clientv3.Cmp {
	return clientv3.Compare(clientv3.CreateRevision(v.keys.dir(group, MembersDir)), "<", v.Revision+1).WithPrefix()
}

// parseOrZero returns the zero value for a key that is missing or damaged.
func parseOrZero[T any](kv *mvccpb.KeyValue) T {
	var value, zero T
	if json.Unmarshal(kv.GetValue(), &value) != nil {
		return zero
	}
	return value
}
