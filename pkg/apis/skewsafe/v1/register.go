package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe"
)

var (
	// SchemeGroupVersion is this version of the group.
	SchemeGroupVersion = schema.GroupVersion{Group: skewsafe.GroupName, Version: "v1"}
	// AddToScheme registers this version's types, defaults and conversions.
	AddToScheme = localSchemeBuilder.AddToScheme

	// The generated conversions add themselves to a builder of this name.
	localSchemeBuilder = runtime.NewSchemeBuilder(addKnownTypes, RegisterDefaults)
)

// Resource qualifies a resource's name with the group.
func Resource(resource string) schema.GroupResource {
	return skewsafe.Resource(resource)
}

func addKnownTypes(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(SchemeGroupVersion,
		&WorkerPool{}, &WorkerPoolList{},
		&WorkerClass{}, &WorkerClassList{},
		&StorageRecord{}, &StorageRecordList{},
		&ServerReplica{}, &ServerReplicaList{},
	)
	metav1.AddToGroupVersion(scheme, SchemeGroupVersion)
	return nil
}
