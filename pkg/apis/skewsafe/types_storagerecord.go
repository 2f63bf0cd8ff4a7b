package skewsafe

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// StorageRecord shows the storage state of the resource that it is named after.
type StorageRecord struct {
	metav1.TypeMeta
	metav1.ObjectMeta

	Status StorageRecordStatus
}

// StorageRecordStatus is the storage state that the server's replicas have agreed on for one resource.
type StorageRecordStatus struct {
	EncodingVersion         string
	PersistedVersions       []string
	AllowedFields           []string
	PersistedFields         []string
	OldestCompatibleRelease string
	Migration               *MigrationStatus
	Conditions              []metav1.Condition
}

// MigrationStatus is the progress of a storage migration.
type MigrationStatus struct {
	Total     int64
	Processed int64
	Blocked   int64
	Blockers  []MigrationBlocker
}

// MigrationBlocker is an object that cannot be decoded or rewritten, or that uses a field that is no longer allowed.
type MigrationBlocker struct {
	Object string
	Reason string
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// StorageRecordList is a list of StorageRecords.
type StorageRecordList struct {
	metav1.TypeMeta
	metav1.ListMeta

	Items []StorageRecord
}
