// Package storagerecord serves the storage record of each resource as a read-only StorageRecord.
package storagerecord

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	genericregistry "k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe"
	"github.com/skewsafe/skewsafe/pkg/registry/internal/readonly"
	"github.com/skewsafe/skewsafe/pkg/registry/internal/table"
	"github.com/skewsafe/skewsafe/pkg/storageversion"
)

// NewStorage returns the storage of storagerecords.
func NewStorage(typer runtime.ObjectTyper, keeper *storageversion.Keeper) (rest.Storage, error) {
	return readonly.New(&genericregistry.Store{
		NewFunc:                   func() runtime.Object { return &skewsafe.StorageRecord{} },
		NewListFunc:               func() runtime.Object { return &skewsafe.StorageRecordList{} },
		DefaultQualifiedResource:  skewsafe.Resource("storagerecords"),
		SingularQualifiedResource: skewsafe.Resource("storagerecord"),
		TableConvertor:            columns,
	}, typer, keeper.Records(convert))
}

func convert(record storageversion.Record) runtime.Object {
	status := skewsafe.StorageRecordStatus{
		EncodingVersion:         record.State.EncodingVersion,
		PersistedVersions:       record.State.PersistedVersions,
		AllowedFields:           record.State.AllowedFields,
		PersistedFields:         record.State.PersistedFields,
		OldestCompatibleRelease: record.OldestRelease,
		Conditions:              record.Conditions,
	}
	if m := record.Migration; m != nil {
		status.Migration = &skewsafe.MigrationStatus{Total: m.Total, Processed: m.Processed, Blocked: m.Blocked}
		for _, blocker := range m.Blockers {
			status.Migration.Blockers = append(status.Migration.Blockers, skewsafe.MigrationBlocker(blocker))
		}
	}
	return &skewsafe.StorageRecord{ObjectMeta: record.ObjectMeta, Status: status}
}

var columns = table.Columns[*skewsafe.StorageRecord]{
	{Name: "Encoding", Type: "string", Description: "The storage version, in which objects are written to etcd.",
		Cell: func(r *skewsafe.StorageRecord) any { return table.Versions(r.Status.EncodingVersion) }},
	{Name: "Persisted", Type: "string", Description: "The API versions in which objects may be stored in etcd.",
		Cell: func(r *skewsafe.StorageRecord) any { return table.Versions(r.Status.PersistedVersions...) }},
	{Name: "Agreed", Type: "string", Description: "Whether every running replica prefers the storage version.",
		Cell: func(r *skewsafe.StorageRecord) any { return table.Condition(r.Status.Conditions, "Agreed") }},
	{Name: "Migrated", Type: "string",
		Description: "Whether stored objects use only the storage version and allowed fields.",
		Cell:        func(r *skewsafe.StorageRecord) any { return table.Condition(r.Status.Conditions, "Migrated") }},
	{Name: "Progress", Type: "string", Description: "How many objects the latest migration has checked, of the total.",
		Cell: progress},
	{Name: "Oldest Release", Type: "string", Description: "The oldest release that is safe to roll back to.",
		Cell: func(r *skewsafe.StorageRecord) any { return r.Status.OldestCompatibleRelease }},
	{Name: "Published", Type: "string", Description: "Whether the StorageVersion API shows the storage version.",
		Wide: true,
		Cell: func(r *skewsafe.StorageRecord) any { return table.Condition(r.Status.Conditions, "Published") }},
	{Name: "Fields", Type: "string", Description: "The gated fields that stored objects may contain.", Wide: true,
		Cell: func(r *skewsafe.StorageRecord) any { return table.List(r.Status.PersistedFields) }},
}

func progress(r *skewsafe.StorageRecord) any {
	switch m := r.Status.Migration; {
	case m == nil:
		return table.List(nil)
	case m.Blocked > 0:
		return fmt.Sprintf("%d/%d, %d blocked", m.Processed, m.Total, m.Blocked)
	default:
		return fmt.Sprintf("%d/%d", m.Processed, m.Total)
	}
}
