package v1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// +genclient
// +genclient:method=GetScale,verb=get,subresource=scale,result=k8s.io/api/autoscaling/v1.Scale
// +genclient:method=UpdateScale,verb=update,subresource=scale,input=k8s.io/api/autoscaling/v1.Scale,result=k8s.io/api/autoscaling/v1.Scale
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// WorkerPool describes a set of identical workers.
type WorkerPool struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec is the desired state of the pool.
	// +required
	Spec WorkerPoolSpec `json:"spec"`
	// status is the state that a controller last observed. It is written through the status subresource.
	// +optional
	Status WorkerPoolStatus `json:"status,omitzero"`
}

// WorkerPoolSpec is the desired state of a WorkerPool.
type WorkerPoolSpec struct {
	// replicas is the number of workers. It may be zero, and defaults to 1.
	// +optional
	// +default=1
	Replicas *int32 `json:"replicas,omitempty"`
	// template describes each worker.
	// +required
	Template WorkerTemplate `json:"template"`
	// drainTimeoutSeconds is how long a worker may take to finish its work when the pool shrinks. Unset means no limit.
	// Setting it is rejected until every replica of the server runs with
	// --min-compatibility-version=skewsafe=1.2 or later.
	// +optional
	DrainTimeoutSeconds *int32 `json:"drainTimeoutSeconds,omitempty"`
	// className names the WorkerClass whose limits apply to the pool. Empty means no limits.
	// Setting it is rejected until every replica of the server runs with
	// --min-compatibility-version=skewsafe=1.3 or later.
	// +optional
	ClassName string `json:"className,omitempty"`
}

// WorkerTemplate describes one worker.
type WorkerTemplate struct {
	// image is the container image that a worker runs: at most 1024 bytes, with no white space.
	// +required
	Image string `json:"image"`
	// resources are the compute resources that each worker requests, and its limits.
	// Setting it is rejected until every replica of the server runs with
	// --min-compatibility-version=skewsafe=1.3 or later.
	// +optional
	Resources corev1.ResourceRequirements `json:"resources,omitzero"`
}

// WorkerPoolStatus is the observed state of a WorkerPool.
type WorkerPoolStatus struct {
	// observedGeneration is the metadata.generation that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// replicas is the number of workers that exist.
	// +optional
	Replicas int32 `json:"replicas,omitempty"`
	// conditions are the latest observations of the pool, such as Ready.
	// +optional
	// +listType=map
	// +listMapKey=type
	// +patchStrategy=merge
	// +patchMergeKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty" patchStrategy:"merge" patchMergeKey:"type"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// WorkerPoolList is a list of WorkerPools.
type WorkerPoolList struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard list metadata.
	// +optional
	metav1.ListMeta `json:"metadata,omitempty"`

	// items are the pools.
	Items []WorkerPool `json:"items"`
}
