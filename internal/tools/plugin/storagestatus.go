package plugin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1beta1"
	"github.com/skewsafe/skewsafe/pkg/storageversion"
)

// storageStatus is a storageversion.Status whose records and replicas have methods.
type storageStatus struct {
	storageversion.Status
	Records  []storedRecord  `json:"records"`
	Replicas []storedReplica `json:"replicas"`
}

type (
	storedRecord  struct{ storageversion.Record }
	storedReplica struct{ storageversion.Replica }
)

// hostAPIs returns what pkg/negotiate reports, if the server passes that to Keeper.SetDetails.
func (r storedReplica) hostAPIs() []v1beta1.HostAPI {
	var apis []v1beta1.HostAPI
	if json.Unmarshal(r.Details, &apis) != nil {
		return nil
	}
	return slices.DeleteFunc(apis, func(api v1beta1.HostAPI) bool { return api.State == "" })
}

func (r storedRecord) asObject() v1beta1.StorageRecord {
	status := v1beta1.StorageRecordStatus{
		EncodingVersion:         r.State.EncodingVersion,
		PersistedVersions:       r.State.PersistedVersions,
		AllowedFields:           r.State.AllowedFields,
		PersistedFields:         r.State.PersistedFields,
		OldestCompatibleRelease: r.OldestRelease,
		Conditions:              r.Conditions,
	}
	if m := r.Migration; m != nil {
		status.Migration = &v1beta1.MigrationStatus{Total: m.Total, Processed: m.Processed, Blocked: m.Blocked}
		for _, blocker := range m.Blockers {
			status.Migration.Blockers = append(status.Migration.Blockers, v1beta1.MigrationBlocker(blocker))
		}
	}
	return v1beta1.StorageRecord{ObjectMeta: r.ObjectMeta, Status: status}
}

func (r storedReplica) asObject() v1beta1.ServerReplica {
	status := v1beta1.ServerReplicaStatus{
		Release:                 r.Release,
		MinCompatibilityVersion: r.MinCompatibility,
		HostAPIs:                r.hostAPIs(),
	}
	for _, name := range slices.Sorted(maps.Keys(r.Resources)) {
		resource := r.Resources[name]
		status.Resources = append(status.Resources, v1beta1.ResourceSupport{
			Resource:          name,
			PreferredVersion:  resource.PreferredVersion,
			DecodableVersions: resource.DecodableVersions,
			ServedVersions:    resource.ServedVersions,
			KnownFields:       resource.KnownFields,
			AllowedFields:     resource.AllowedFields,
		})
	}
	return v1beta1.ServerReplica{ObjectMeta: r.ObjectMeta, Status: status}
}

var (
	errNoSuchGroup = errors.New("the cluster has no such API group")
	errNoLibrary   = errors.New("it serves no storagestatus, so its server does not use pkg/storageversion")
)

// An answer is a group's response to a request for its storagestatus.
type answer struct {
	storageStatus
	group string
	err   error
}

// mayHideStatus reports whether the group may use the library, and has failed to say so. Kubernetes reserves the groups
// under k8s.io, and authorization is checked before it is known that a group has no storagestatus.
func (a answer) mayHideStatus() bool {
	return a.err != nil && !errors.Is(a.err, errNoLibrary) && !apierrors.IsForbidden(a.err) &&
		strings.Contains(a.group, ".") && !strings.HasSuffix(a.group, ".k8s.io")
}

// askGroups asks the named groups, or every group if there are no names.
func askGroups(ctx context.Context, client rest.Interface, names ...string) ([]answer, error) {
	// Unlike aggregated discovery, this lists the versions of a group whose server is down.
	var served metav1.APIGroupList
	if err := getJSON(ctx, client, "/apis", &served); err != nil {
		return nil, fmt.Errorf("listing the API groups: %w", err)
	}
	groups := map[string]metav1.APIGroup{}
	for _, group := range served.Groups {
		groups[group.Name] = group
	}
	if len(names) == 0 {
		names = slices.Sorted(maps.Keys(groups))
	}
	answers := make([]answer, len(names))
	var asking sync.WaitGroup
	for i, name := range names {
		asking.Go(func() { answers[i] = askGroup(ctx, client, name, groups[name].Versions) })
	}
	asking.Wait()
	return answers, nil
}

// askGroup tries each version, because each has its own APIService, which may be unavailable.
func askGroup(ctx context.Context, client rest.Interface, name string, versions []metav1.GroupVersionForDiscovery,
) answer {
	failure := errNoLibrary
	if len(versions) == 0 {
		failure = errNoSuchGroup
	}
	for _, version := range versions {
		var status storageStatus
		err := getJSON(ctx, client, "/apis/"+version.GroupVersion+"/storagestatus", &status)
		if err == nil && status.Records != nil {
			return answer{storageStatus: status, group: name}
		}
		if err != nil && !apierrors.IsNotFound(err) {
			failure = err
		}
	}
	return answer{group: name, err: failure}
}

func getJSON[T any](ctx context.Context, client rest.Interface, path string, into *T) error {
	checked := client.Get().AbsPath(path).SetHeader("Accept", "application/json").MaxRetries(0).Do(ctx)
	if err := checked.Error(); err != nil {
		return err
	}
	body, _ := checked.Raw()
	return json.Unmarshal(body, into)
}
