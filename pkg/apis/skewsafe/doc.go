// +k8s:deepcopy-gen=package
// +groupName=skewsafe.example.com

// Package skewsafe holds the internal version of the API, through which every served version converts.
// Package v1 documents the fields.
package skewsafe
