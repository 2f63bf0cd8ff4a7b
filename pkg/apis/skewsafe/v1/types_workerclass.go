package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// +genclient
// +genclient:nonNamespaced
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// WorkerClass sets limits for the WorkerPools that name it in spec.className. Creating a WorkerClass is rejected until
// every replica of the server runs with --min-compatibility-version=skewsafe=1.3 or later.
type WorkerClass struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec holds the limits.
	// +optional
	Spec WorkerClassSpec `json:"spec"`
}

// WorkerClassSpec holds the limits of a WorkerClass.
type WorkerClassSpec struct {
	// maxReplicas is the maximum number of workers in each pool of this class. Unset means no limit. Lowering it does
	// not change existing pools: a pool that exceeds the limit can be scaled down, but not up.
	// +optional
	MaxReplicas *int32 `json:"maxReplicas,omitempty"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// WorkerClassList is a list of WorkerClasses.
type WorkerClassList struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard list metadata.
	// +optional
	metav1.ListMeta `json:"metadata,omitempty"`

	// items are the classes.
	Items []WorkerClass `json:"items"`
}
