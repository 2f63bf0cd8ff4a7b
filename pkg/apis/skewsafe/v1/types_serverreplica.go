package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// +genclient
// +genclient:nonNamespaced
// +genclient:onlyVerbs=get,list,watch
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// ServerReplica describes one running replica of this server. It is removed when the replica shuts down, or about 10
// seconds after the replica crashes or loses its connection to etcd. It is read-only.
type ServerReplica struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard object metadata.
	// +optional
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// status is reported by the replica itself.
	Status ServerReplicaStatus `json:"status"`
}

// ServerReplicaStatus describes a replica's release, and the API versions and fields that it supports.
type ServerReplicaStatus struct {
	// release is the replica's --emulated-version, which defaults to the release of its binary.
	Release string `json:"release"`
	// minCompatibilityVersion is the replica's --min-compatibility-version. The replica stores only API versions,
	// fields and resources that this release can read, so that a rollback to it stays possible.
	MinCompatibilityVersion string `json:"minCompatibilityVersion"`
	// resources lists the API versions and fields that the replica supports for each stored resource.
	// +listType=map
	// +listMapKey=resource
	Resources []ResourceSupport `json:"resources"`
	// hostAPIs lists the APIs that the replica reads from the cluster's kube-apiserver, with the state and version of
	// each. Namespaces, webhook configurations and policy parameters are listed only while there is a problem with
	// them.
	// +optional
	// +listType=atomic
	HostAPIs []HostAPI `json:"hostAPIs,omitempty"`
}

// ResourceSupport lists the API versions and fields of one stored resource that a replica supports.
type ResourceSupport struct {
	// resource is the resource's plural name.
	Resource string `json:"resource"`
	// preferredVersion is the storage version that the replica asks for. It becomes the storage version when every
	// replica asks for it.
	PreferredVersion string `json:"preferredVersion"`
	// decodableVersions are the API versions that the replica can read from etcd and write to it.
	// +listType=set
	DecodableVersions []string `json:"decodableVersions"`
	// servedVersions are the API versions that the replica serves to clients.
	// +listType=set
	ServedVersions []string `json:"servedVersions"`
	// knownFields are the gated fields that the replica can read. A field is gated if it was added to an API version
	// after that version's first release.
	// +optional
	// +listType=set
	KnownFields []string `json:"knownFields,omitempty"`
	// allowedFields are the knownFields that the replica's --min-compatibility-version allows clients to set.
	// +optional
	// +listType=set
	AllowedFields []string `json:"allowedFields,omitempty"`
}

// HostAPI is the state of one API that a replica reads from kube-apiserver.
type HostAPI struct {
	// group is the API group.
	Group string `json:"group"`
	// resource is the resource's plural name.
	Resource string `json:"resource"`
	// namespace is set if the replica reads the resource only in that namespace. missingRule then belongs in a Role
	// there.
	// +optional
	Namespace string `json:"namespace,omitempty"`
	// state is one of: Native (kube-apiserver serves the version that the replica was built for), Converted (it serves
	// another version, which the replica converts), Absent (it serves no usable version), Forbidden (the replica lacks
	// permission to read the API), Unknown (the API has not been loaded yet) and Off (the API is disabled or unused).
	State string `json:"state"`
	// version is the API version that the replica reads from kube-apiserver, if any.
	// +optional
	Version string `json:"version,omitempty"`
	// reason explains the state, or why the replica's cache of the API is stale.
	// +optional
	Reason string `json:"reason,omitempty"`
	// staleSince is when the replica stopped receiving changes from kube-apiserver. It keeps using the objects that it
	// had loaded by then.
	// +optional
	StaleSince *metav1.Time `json:"staleSince,omitempty"`
	// parameter is true if the replica reads the resource because an admission policy takes it as its paramKind.
	// +optional
	Parameter bool `json:"parameter,omitempty"`
	// blocksWrites is true if the replica refuses some or all writes because it cannot read the resource.
	// +optional
	BlocksWrites bool `json:"blocksWrites,omitempty"`
	// missingRule is the RBAC rule that the replica needs, as one line of YAML. It is set if state is Forbidden.
	// +optional
	MissingRule string `json:"missingRule,omitempty"`
	// warnings has one line for each problem that does not affect the state, such as a policy that can never match.
	// +optional
	Warnings string `json:"warnings,omitempty"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// ServerReplicaList is a list of ServerReplicas.
type ServerReplicaList struct {
	metav1.TypeMeta `json:",inline"`
	// metadata is the standard list metadata.
	// +optional
	metav1.ListMeta `json:"metadata,omitempty"`

	// items are the replicas.
	Items []ServerReplica `json:"items"`
}
