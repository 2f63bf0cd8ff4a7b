// Package serverreplica serves each running replica of the server as a read-only ServerReplica.
package serverreplica

import (
	"encoding/json"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	genericregistry "k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe"
	v1 "github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1"
	"github.com/skewsafe/skewsafe/pkg/registry/internal/readonly"
	"github.com/skewsafe/skewsafe/pkg/registry/internal/table"
	"github.com/skewsafe/skewsafe/pkg/storageversion"
)

// NewStorage returns the storage of serverreplicas. It expects each replica's Details to be a JSON list of v1.HostAPI.
func NewStorage(typer runtime.ObjectTyper, keeper *storageversion.Keeper) (rest.Storage, error) {
	return readonly.New(&genericregistry.Store{
		NewFunc:                   func() runtime.Object { return &skewsafe.ServerReplica{} },
		NewListFunc:               func() runtime.Object { return &skewsafe.ServerReplicaList{} },
		DefaultQualifiedResource:  skewsafe.Resource("serverreplicas"),
		SingularQualifiedResource: skewsafe.Resource("serverreplica"),
		TableConvertor:            columns,
	}, typer, keeper.Replicas(convert))
}

func convert(replica storageversion.Replica) runtime.Object {
	status := skewsafe.ServerReplicaStatus{Release: replica.Release, MinCompatibilityVersion: replica.MinCompatibility}
	for _, name := range slices.Sorted(maps.Keys(replica.Resources)) {
		support := replica.Resources[name]
		status.Resources = append(status.Resources, skewsafe.ResourceSupport{
			Resource:          name,
			PreferredVersion:  support.PreferredVersion,
			DecodableVersions: support.DecodableVersions,
			ServedVersions:    support.ServedVersions,
			KnownFields:       support.KnownFields,
			AllowedFields:     support.AllowedFields,
		})
	}
	var apis []v1.HostAPI
	if json.Unmarshal(replica.Details, &apis) == nil { // A replica whose Details cannot be parsed is still listed.
		for _, api := range apis {
			status.HostAPIs = append(status.HostAPIs, skewsafe.HostAPI(api))
		}
	}
	return &skewsafe.ServerReplica{ObjectMeta: replica.ObjectMeta, Status: status}
}

var columns = table.Columns[*skewsafe.ServerReplica]{
	{Name: "Release", Type: "string", Description: "The replica's --emulated-version.",
		Cell: func(r *skewsafe.ServerReplica) any { return r.Status.Release }},
	{Name: "Min Compatibility", Type: "string", Description: "The replica's --min-compatibility-version.",
		Cell: func(r *skewsafe.ServerReplica) any { return r.Status.MinCompatibilityVersion }},
	{Name: "Prefers", Type: "string", Description: "The storage versions that the replica asks for.",
		Cell: versions(func(s skewsafe.ResourceSupport) []string { return []string{s.PreferredVersion} })},
	{Name: "Decodes", Type: "string", Description: "The API versions that the replica can read from etcd.",
		Cell: versions(func(s skewsafe.ResourceSupport) []string { return s.DecodableVersions })},
	{Name: "Host APIs", Type: "string", Description: "The APIs read from kube-apiserver that are stale or not Native.",
		Wide: true, Cell: notNative},
}

// versions returns a cell function that lists the versions which pick returns for any of a replica's resources.
func versions(pick func(skewsafe.ResourceSupport) []string) func(*skewsafe.ServerReplica) any {
	return func(r *skewsafe.ServerReplica) any {
		var all []string
		for _, support := range r.Status.Resources {
			all = append(all, pick(support)...)
		}
		slices.Sort(all)
		return table.Versions(slices.Compact(all)...)
	}
}

func notNative(r *skewsafe.ServerReplica) any {
	var states []string
	for _, api := range r.Status.HostAPIs {
		switch {
		case api.StaleSince != nil:
			states = append(states, api.Resource+"=Stale")
		case api.State != "Native":
			states = append(states, api.Resource+"="+api.State)
		}
	}
	return table.List(states)
}
