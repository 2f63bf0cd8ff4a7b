package v1beta1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// +genclient
// +genclient:nonNamespaced
// +genclient:onlyVerbs=get,list,watch
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// StorageRecord shows the storage version of one resource, which API versions and fields of it may be in etcd, and how
// far the server can be rolled back. It has the resource's plural name, and is read-only.
type StorageRecord struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// status is maintained by the server's replicas.
	Status StorageRecordStatus `json:"status"`
}

// StorageRecordStatus is the storage state that the server's replicas have agreed on for one resource.
type StorageRecordStatus struct {
	// encodingVersion is the storage version: the API version in which every replica writes objects to etcd.
	EncodingVersion string `json:"encodingVersion"`
	// persistedVersions are the API versions in which objects may be stored in etcd. A migration reduces them to
	// encodingVersion.
	// +listType=set
	PersistedVersions []string `json:"persistedVersions"`
	// allowedFields are the gated fields that clients may set. A field is gated if it was added to an API version after
	// that version's first release. It is allowed once every replica's --min-compatibility-version includes it. An
	// entry that starts with "resource:" stands for a whole resource that was added in a later release.
	// +optional
	// +listType=set
	AllowedFields []string `json:"allowedFields,omitempty"`
	// persistedFields are the gated fields that objects in etcd may contain. They include allowedFields.
	// +optional
	// +listType=set
	PersistedFields []string `json:"persistedFields,omitempty"`
	// oldestCompatibleRelease is the oldest release that can read everything that may be stored for this resource. A
	// rollback to an older release is not safe.
	OldestCompatibleRelease string `json:"oldestCompatibleRelease"`
	// migration is the progress of the running storage migration, or the result of the last one.
	// +optional
	Migration *MigrationStatus `json:"migration,omitempty"`
	// conditions have these types. Agreed: every running replica prefers encodingVersion. Migrated: every object is
	// stored in encodingVersion and uses only allowedFields. Published: kube-apiserver's StorageVersion API shows
	// encodingVersion. FieldsKnown appears only while it is False: a replica has read stored fields that its release
	// does not know.
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// MigrationStatus is the progress of a storage migration, which checks every stored object and rewrites it if
// necessary.
type MigrationStatus struct {
	// total is the number of objects to check. It changes if objects are created or deleted during the migration.
	Total int64 `json:"total"`
	// processed is the number of objects checked so far.
	Processed int64 `json:"processed"`
	// blocked is the number of checked objects that prevent the migration from completing.
	// +optional
	Blocked int64 `json:"blocked,omitempty"`
	// blockers lists the first 20 blocked objects.
	// +optional
	// +listType=atomic
	Blockers []MigrationBlocker `json:"blockers,omitempty"`
}

// MigrationBlocker is an object that cannot be decoded or rewritten, or that uses a field that is no longer allowed.
type MigrationBlocker struct {
	// object is "namespace/name", or only the name for a cluster-scoped object.
	Object string `json:"object"`
	// reason says why the object blocks the migration.
	Reason string `json:"reason"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// StorageRecordList is a list of StorageRecords.
type StorageRecordList struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard list metadata.
	// +optional
	metav1.ListMeta `json:"metadata,omitempty"`

	// items are the records.
	Items []StorageRecord `json:"items"`
}
