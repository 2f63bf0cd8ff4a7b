package negotiate

import (
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/apis"
)

// API is a resource that a server reads from kube-apiserver, and that Kubernetes releases serve at different versions
// or not at all.
type API struct {
	// Feature names what needs the API, in lower case with dashes. Its mode is set by --negotiate-<Feature>.
	// Several APIs may share a feature.
	Feature string
	// Group is the API group. The core group has one version and needs no negotiation.
	Group string
	// Resource is the plural name in request paths.
	Resource string
	// Kind is the kind of one object.
	Kind string
	// Versions lists the usable versions in order of preference. The first is the one that the server's clients
	// request.
	Versions []string
	// Optional makes informers see an empty list until the server first has permission to read the API. By default
	// the server stays unready until then. If the permission is revoked later, informers keep their cached objects.
	Optional bool
	// Convert converts an object in place to the schema of Versions[0]. The object still has the apiVersion that
	// kube-apiserver served. Convert is called for informers' objects at every version, including the first. If it
	// returns an error, the whole response is rejected. If Convert is nil, only the apiVersion is rewritten.
	Convert func(*unstructured.Unstructured) error
}

// KnownAPIs returns the APIs that k8s.io/apiserver depends on, which every Negotiator negotiates. The result is a
// copy: changing it affects nothing else.
func KnownAPIs() []API {
	var known []API
	for _, api := range apis.Builtin() {
		known = append(known, API(api))
	}
	return known
}

// Rule returns the permission that an informer on the API needs, at any version.
func (a API) Rule() rbacv1.PolicyRule {
	return apis.API(a).Rule()
}
