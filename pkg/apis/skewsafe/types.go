package skewsafe

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// WorkerPool describes a set of identical workers.
type WorkerPool struct {
	metav1.TypeMeta
	metav1.ObjectMeta

	Spec   WorkerPoolSpec
	Status WorkerPoolStatus
}

// WorkerPoolSpec is the desired state of a WorkerPool.
type WorkerPoolSpec struct {
	Replicas            *int32
	Template            WorkerTemplate
	DrainTimeoutSeconds *int32
	ClassName           string
}

// WorkerTemplate describes one worker.
type WorkerTemplate struct {
	Image     string
	Resources corev1.ResourceRequirements
}

// WorkerPoolStatus is the observed state of a WorkerPool.
type WorkerPoolStatus struct {
	ObservedGeneration int64
	Replicas           int32
	Conditions         []metav1.Condition
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// WorkerPoolList is a list of WorkerPools.
type WorkerPoolList struct {
	metav1.TypeMeta
	metav1.ListMeta

	Items []WorkerPool
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// WorkerClass sets limits for the WorkerPools that name it.
type WorkerClass struct {
	metav1.TypeMeta
	metav1.ObjectMeta

	Spec WorkerClassSpec
}

// WorkerClassSpec holds the limits of a WorkerClass.
type WorkerClassSpec struct {
	MaxReplicas *int32
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// WorkerClassList is a list of WorkerClasses.
type WorkerClassList struct {
	metav1.TypeMeta
	metav1.ListMeta

	Items []WorkerClass
}
