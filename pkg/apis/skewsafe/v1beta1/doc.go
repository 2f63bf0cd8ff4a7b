// +k8s:deepcopy-gen=package
// +k8s:defaulter-gen=TypeMeta
// +k8s:conversion-gen=github.com/skewsafe/skewsafe/pkg/apis/skewsafe
// +k8s:openapi-gen=true
// +k8s:openapi-model-package=com.example.skewsafe.v1beta1
// +groupName=skewsafe.example.com

// Package v1beta1 is the first version of the API, served by every release.
package v1beta1
