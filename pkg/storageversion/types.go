package storageversion

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// These are the public counterparts of the stored format in internal/record, and have the same JSON.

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
	FieldsDroppedBy string `json:"fieldsDroppedBy,omitempty"`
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

// Replica is a running replica of the server.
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
	Publishing Publishing `json:"publishing"`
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
