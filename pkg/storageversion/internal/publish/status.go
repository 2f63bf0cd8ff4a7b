package publish

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	hostv1alpha1 "k8s.io/api/apiserverinternal/v1alpha1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/version"
	apiversion "k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/discovery"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
)

var errNotServed = errors.New("the kube-apiserver does not serve storageversions in " +
	hostv1alpha1.SchemeGroupVersion.String())

// probe checks that the kube-apiserver serves the API, and reports whether entries may list their served versions.
// Before 1.33, the alpha peer proxy would treat such an entry as a kube-apiserver, and answer 503 for our whole API.
func probe(ctx context.Context, client discovery.DiscoveryInterface) (withServedVersions bool, err error) {
	// The discovery client's own methods take a context only from client-go v0.37.
	var list metav1.APIResourceList
	err = client.RESTClient().Get().AbsPath("/apis", hostv1alpha1.SchemeGroupVersion.String()).Do(ctx).Into(&list)
	if err != nil && !apierrors.IsNotFound(err) {
		return false, err
	}
	isStorageVersions := func(r metav1.APIResource) bool { return r.Name == "storageversions" }
	if err != nil || !slices.ContainsFunc(list.APIResources, isStorageVersions) {
		return false, errNotServed
	}
	body, err := client.RESTClient().Get().AbsPath("/version").Do(ctx).Raw()
	if err != nil {
		return false, err
	}
	var info apiversion.Info
	if err := json.Unmarshal(body, &info); err != nil {
		return false, err
	}
	release, err := version.ParseGeneric(info.GitVersion)
	return err == nil && release.AtLeast(version.MajorMinor(1, 33)), nil
}

// statusOf lists each live replica with the agreed encoding, which is the only one that etcd lets it write.
func statusOf(s record.Snapshot, resource schema.GroupResource, withServedVersions bool,
) hostv1alpha1.StorageVersionStatus {
	e := s.Entries[resource]
	var status hostv1alpha1.StorageVersionStatus
	for _, replica := range s.Replicas(resource) {
		support := replica.Resources[resource.Resource]
		entry := hostv1alpha1.ServerStorageVersion{
			APIServerID:       replica.Name,
			EncodingVersion:   e.EncodingVersion,
			DecodableVersions: support.DecodableVersions,
		}
		if withServedVersions {
			entry.ServedVersions = support.ServedVersions
		}
		status.StorageVersions = append(status.StorageVersions, entry)
	}
	if len(status.StorageVersions) == 0 {
		return status
	}
	status.CommonEncodingVersion = &e.EncodingVersion
	status.Conditions = []hostv1alpha1.StorageVersionCondition{{
		Type:               hostv1alpha1.AllEncodingVersionsEqual,
		Status:             hostv1alpha1.ConditionTrue,
		LastTransitionTime: metav1.Now(),
		Reason:             "CommonEncodingVersionSet",
		// The epoch makes the object differ if the storage version changes and changes back, so that a paused
		// publisher's update fails with a conflict.
		Message: fmt.Sprintf("Every replica writes %s, at epoch %d.", e.EncodingVersion, e.Epoch),
	}}
	return status
}

func sameStatus(a, b hostv1alpha1.StorageVersionStatus) bool {
	sameMessage := func(a, b hostv1alpha1.StorageVersionCondition) bool { return a.Message == b.Message }
	return equality.Semantic.DeepEqual(a.StorageVersions, b.StorageVersions) &&
		slices.EqualFunc(a.Conditions, b.Conditions, sameMessage)
}
