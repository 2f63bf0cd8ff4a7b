package record

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Snapshot is all the records and members at one etcd revision. The coordinator adds what it has yet to write, and
// does not modify a snapshot after it has shared it.
type Snapshot struct {
	Revision int64
	Entries  map[schema.GroupResource]Entry
	// Members holds each group's live replicas, in the order in which they joined.
	Members  map[string][]Replica
	Releases Releases
}

// Entry is one resource's part of a Snapshot.
type Entry struct {
	WriteRules
	// Epoch is the revision at which State last changed, or zero if etcd has no state.
	Epoch int64
	// Record is empty if it is missing or damaged. Safety depends only on State, and the leader writes it again.
	Record       StoredRecord
	Scan         Scan
	ScanRevision int64
	// ReencryptRevision is the revision of a request to re-encrypt the objects. It is zero if none is pending.
	ReencryptRevision int64
	// DroppedRevision is the revision at which DroppedBy last changed.
	DroppedRevision int64
}

// WriteRules is the part of an Entry that decides what a write may store. Requests use it and not the whole Entry,
// because copies of that make each request's goroutine grow its stack once more, which is slow.
type WriteRules struct {
	State
	// Adoption is nil if the record was created by a release of the library that wrote none.
	Adoption *Adoption
	// Minimum is this replica's minimum compatibility version, and Finalized the lowest of all live replicas.
	Minimum, Finalized Release
	// DroppedBy is the latest release whose removals a write may apply without recording that first.
	DroppedBy Release
}

// Ignores reports whether objects already held an unknown path when the library was adopted.
func (r WriteRules) Ignores(apiVersion, path string) bool {
	return r.Adoption != nil && slices.Contains(r.Adoption.IgnoredFields[apiVersion], path)
}

// Replicas returns the live replicas that store the resource, in the order in which they joined.
func (s Snapshot) Replicas(resource schema.GroupResource) []Replica {
	return slices.DeleteFunc(slices.Clone(s.Members[resource.Group]), func(r Replica) bool {
		_, stores := r.Resources[resource.Resource]
		return !stores
	})
}

// Publishers returns those of Replicas that publish to the StorageVersion API.
func (s Snapshot) Publishers(resource schema.GroupResource) []Replica {
	return slices.DeleteFunc(s.Replicas(resource), func(r Replica) bool { return r.Publishing == PublishOff })
}
