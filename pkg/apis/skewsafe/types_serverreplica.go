package skewsafe

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// ServerReplica describes one running replica of this server.
type ServerReplica struct {
	metav1.TypeMeta
	metav1.ObjectMeta

	Status ServerReplicaStatus
}

// ServerReplicaStatus describes a replica's release, and the API versions and fields that it supports.
type ServerReplicaStatus struct {
	Release                 string
	MinCompatibilityVersion string
	Resources               []ResourceSupport
	HostAPIs                []HostAPI
}

// ResourceSupport lists the API versions and fields of one stored resource that a replica supports.
type ResourceSupport struct {
	Resource          string
	PreferredVersion  string
	DecodableVersions []string
	ServedVersions    []string
	KnownFields       []string
	AllowedFields     []string
}

// HostAPI is the state of one API that a replica reads from kube-apiserver.
type HostAPI struct {
	Group     string
	Resource  string
	Namespace string
	State     string
	Version   string
	Reason    string

	StaleSince   *metav1.Time
	Parameter    bool
	BlocksWrites bool
	MissingRule  string
	Warnings     string
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// ServerReplicaList is a list of ServerReplicas.
type ServerReplicaList struct {
	metav1.TypeMeta
	metav1.ListMeta

	Items []ServerReplica
}
