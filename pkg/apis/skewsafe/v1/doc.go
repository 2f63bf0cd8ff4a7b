// +k8s:deepcopy-gen=package
// +k8s:defaulter-gen=TypeMeta
// +k8s:conversion-gen=github.com/skewsafe/skewsafe/pkg/apis/skewsafe
// +k8s:openapi-gen=true
// +k8s:openapi-model-package=com.example.skewsafe.v1
// +groupName=skewsafe.example.com

// Package v1 is the stable version of the API, served from release 1.1.
package v1
