// Package record defines what the library stores in etcd, and the rules by which that changes. It does no I/O.
package record

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Format is the version of the JSON that this file defines and etcd stores. A release may add etcd keys, and JSON
// fields that older releases can ignore and drop. Any other change needs a new format.
const Format = 1

// State is the storage state that the replicas have agreed on for one resource. Versions include their group, as in
// "example.com/v1". A field or an enum value is "gated" if it was added to an API version after that version's first
// release.
type State struct {
	// EncodingVersion is the storage version, in which objects are written.
	EncodingVersion string `json:"encoding"`
	// PersistedVersions are the versions that may be in etcd. EncodingVersion is one of them.
	PersistedVersions []string `json:"persisted"`
	// AllowedFields are the gated fields that clients may set.
	AllowedFields []string `json:"allowedFields,omitempty"`
	// PersistedFields are the gated fields that may be in etcd. AllowedFields are among them.
	PersistedFields []string `json:"persistedFields,omitempty"`
}

// Record is a resource's State, with what an operator needs to know about it.
type Record struct {
	// ObjectMeta holds the resource's name, a UID and the time when the record was created.
	metav1.ObjectMeta `json:"metadata"`
	// State is written in the transaction that changes the state itself, so it is never out of date.
	State State `json:"state"`
	// OldestRelease is the oldest release that can read everything that may be stored, and that finds every value that
	// it has stored.
	OldestRelease string `json:"oldestRelease"`
	// FieldsDroppedBy is the latest release that removed a field or a version whose stored values have since been
	// dropped. An earlier release can still run, but OldestRelease never names one again.
	FieldsDroppedBy Release `json:"fieldsDroppedBy,omitzero"`
	// Migration is the running migration, or the last. It is nil before the first page is done.
	Migration *Migration `json:"migration,omitempty"`
	// Conditions have the types Agreed, Migrated and Published. FieldsKnown appears only while false.
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Migration is the progress of one pass over a resource's objects.
type Migration struct {
	// Total is the number of objects visited so far, plus the number that remained when the last page was read.
	Total int64 `json:"total"`
	// Processed is the number of objects visited.
	Processed int64 `json:"processed"`
	// Blocked is the number of them that cannot be decoded or rewritten, or that use a field that is not allowed.
	Blocked int64 `json:"blocked,omitempty"`
	// Blockers are the first 20 of those.
	Blockers []Blocker `json:"blockers,omitempty"`
}

// Blocker is an object that keeps a migration from completing.
type Blocker struct {
	// Object is "namespace/name", or the name alone.
	Object string `json:"object"`
	// Reason says what is wrong with it.
	Reason string `json:"reason"`
}

// The values of a replica's Publishing.
const (
	PublishRequired = "required"
	PublishOff      = "off"
)

// The values of a replica's MinCompatibilitySource.
const (
	MinimumExplicit = "explicit"
	MinimumFromEtcd = "etcd"
)

// Replica is a running replica of the server. It is the value of members/<name>.
type Replica struct {
	// ObjectMeta holds a name and a UID that are new at each start, and the time of that start.
	metav1.ObjectMeta `json:"metadata"`
	// Release is the replica's --emulated-version, which defaults to the release of its binary.
	Release string `json:"release"`
	// MinCompatibility is its minimum compatibility version.
	MinCompatibility string `json:"minCompatibility"`
	// MinCompatibilitySource is "explicit" if that was set, and "etcd" if it is the stored one. It is empty for a replica
	// whose library stores no minimum.
	MinCompatibilitySource string `json:"minCompatibilitySource,omitempty"`
	// Publishing is its --storage-version-publishing.
	Publishing string `json:"publishing"`
	// Resources lists the versions and fields that it supports, by resource name.
	Resources map[string]Support `json:"resources"`
	// Details is what the replica last passed to Keeper.SetDetails.
	Details json.RawMessage `json:"details,omitempty"`
}

// Support lists the versions and fields of one resource that a replica supports.
type Support struct {
	// PreferredVersion is the storage version that the replica asks for.
	PreferredVersion string `json:"prefers"`
	// DecodableVersions are the versions that it can read and write.
	DecodableVersions []string `json:"decodes"`
	// ServedVersions are the versions that it offers to clients.
	ServedVersions []string `json:"serves"`
	// Subresources are those that it offers, each with its version, such as "v1/status".
	Subresources []string `json:"subresources,omitempty"`
	// KnownFields are the gated fields that it can read.
	KnownFields []string `json:"knownFields,omitempty"`
	// AllowedFields are those that its minimum compatibility version permits.
	AllowedFields []string `json:"allowedFields,omitempty"`
	// UnknownFields are paths that it has read from etcd since it started, and that neither it nor the record knows.
	UnknownFields []string `json:"unknownFields,omitempty"`
}

// StoredState is the value of state/<resource>. That key's ModRevision is the epoch.
type StoredState struct {
	Format int `json:"format"`
	State
}

// StoredRecord is the value of records/<resource>. Writing it does not change the epoch.
type StoredRecord struct {
	Record
	Cursor Cursor `json:"cursor,omitzero"`
	// ShownReplicas are the replicas that the StorageVersion API has been seen to list with the current encoding.
	ShownReplicas []string `json:"shownReplicas,omitempty"`
	// TracksReleases is always written as true. A library that does not maintain Releases erases it when it leads.
	TracksReleases bool `json:"tracksReleases,omitempty"`
}

// Cursor lets another replica continue a migration.
type Cursor struct {
	// Epoch is the epoch in which the pass began. The cursor is invalid in any other.
	Epoch int64 `json:"epoch"`
	// Next is the key at which the pass continues, below the resource's prefix. It is empty at the end.
	Next string `json:"next,omitempty"`
	// Undecodable is true if the pass has found an object that it could not decode or rewrite. Such a pass removes
	// nothing from the state.
	Undecodable bool `json:"undecodable,omitempty"`
	// Unconvertible is true if all of those objects could be decoded, and only rewriting them failed.
	Unconvertible bool `json:"unconvertible,omitempty"`
	// Undecryptable is true if one of them could not be decrypted.
	Undecryptable bool `json:"undecryptable,omitempty"`
	// FieldsInUse are the fields that are not allowed, and that the pass has left in etcd.
	FieldsInUse []string `json:"fieldsInUse,omitempty"`
	// VersionsInUse are the versions of the objects that it could not rewrite.
	VersionsInUse []string `json:"versionsInUse,omitempty"`
	// Waiting tells why the pass is not making progress.
	Waiting Waiting `json:"waiting,omitzero"`
}

// Waiting is a reason and a message for the Migrated condition.
type Waiting struct {
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// Adoption is the value of adoption/<resource>. It is written with the resource's first state, and never changes.
type Adoption struct {
	// IgnoredFields are the paths, by apiVersion, that objects held then and that the Go types lacked.
	IgnoredFields map[string][]string `json:"ignoredFields,omitempty"`
	// Gate is set if the resource was new, so that older releases may not serve it.
	Gate *ResourceGate `json:"gate,omitempty"`
}

// ResourceGate names the release that added a resource.
type ResourceGate struct {
	Component string `json:"component"`
	Since     string `json:"since"`
}

// Scan is the value of scans/<resource>.
type Scan struct {
	// Complete is false from a request for a scan until a whole pass has run.
	Complete bool `json:"complete"`
	// Fields are the gated fields that passes have looked for.
	Fields []string `json:"fields,omitempty"`
}

// Dropped is the value of dropped/<resource>. It is written before an object loses a value that an earlier release
// stored. A Record repeats it, but an earlier library erases that copy.
type Dropped struct {
	// By is the latest release whose removals have been applied to an object. It never decreases.
	By Release `json:"by"`
}

// Releases is the value of _releases/<component>, which covers all of a server's groups.
type Releases struct {
	// Minimum is the minimum compatibility version of each replica that has no explicit one.
	Minimum Release `json:"minimum"`
	// Last is the lowest release that is running, or else the last that ran. It rises only to one that has been ready.
	Last Release `json:"last"`
	// Rollout is the release whose rollout began last.
	Rollout Release `json:"rollout"`
	// DroppedThrough is the latest release that may have run with a library that does not keep removed fields.
	DroppedThrough Release `json:"droppedThrough,omitzero"`
	// Digests describe the types of the latest releases that ran, or that were the minimum.
	Digests map[Release]Digests `json:"digests,omitempty"`
}
