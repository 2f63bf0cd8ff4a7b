package admission

import (
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
)

// unservedVersions makes a rule match through a version that the server's scheme has and the server does not serve, as
// it does for a custom resource. Otherwise a policy or webhook would apply on some replicas of a rollout and not on
// others.
type unservedVersions struct {
	byKind sync.Map // of []schema.GroupVersion, by schema.GroupKind, because the scheme searches all its types
}

// addTo returns o with those versions as equivalent resources of the write's.
func (u *unservedVersions) addTo(o admission.ObjectInterfaces, a admission.Attributes) admission.ObjectInterfaces {
	if o == nil || o.GetEquivalentResourceMapper() == nil {
		return o
	}
	scheme, ok := o.GetObjectTyper().(*runtime.Scheme)
	if !ok {
		return o
	}
	served := o.GetEquivalentResourceMapper()
	resource := a.GetResource()
	equivalents := served.EquivalentResourcesFor(resource, a.GetSubresource())
	extended := extendedEquivalents{ObjectInterfaces: o, equivalents: slices.Clip(equivalents)}
	extended.kinds = map[schema.GroupVersionResource]schema.GroupVersionKind{}
	for _, gv := range u.versionsOf(scheme, served.KindFor(resource, "").GroupKind()) {
		other := gv.WithResource(resource.Resource)
		// A subresource may have a kind of another group, such as Scale, which is the same at every version.
		kind := a.GetKind()
		if kind.GroupVersion() == resource.GroupVersion() {
			kind = gv.WithKind(kind.Kind)
		}
		if gv.Group == resource.Group && !slices.Contains(equivalents, other) && scheme.Recognizes(kind) {
			extended.kinds[other] = kind
			extended.equivalents = append(extended.equivalents, other)
		}
	}
	if len(extended.kinds) == 0 {
		return o
	}
	return extended
}

func (u *unservedVersions) versionsOf(scheme *runtime.Scheme, kind schema.GroupKind) []schema.GroupVersion {
	versions, found := u.byKind.Load(kind)
	if !found {
		versions, _ = u.byKind.LoadOrStore(kind, scheme.VersionsForGroupKind(kind))
	}
	return versions.([]schema.GroupVersion)
}

// extendedEquivalents is the EquivalentResourceMapper of one write.
type extendedEquivalents struct {
	admission.ObjectInterfaces
	equivalents []schema.GroupVersionResource
	kinds       map[schema.GroupVersionResource]schema.GroupVersionKind // of those that were added
}

func (e extendedEquivalents) GetEquivalentResourceMapper() runtime.EquivalentResourceMapper { return e }

func (e extendedEquivalents) EquivalentResourcesFor(schema.GroupVersionResource, string) []schema.GroupVersionResource {
	return e.equivalents
}

func (e extendedEquivalents) KindFor(resource schema.GroupVersionResource, subresource string) schema.GroupVersionKind {
	if kind, added := e.kinds[resource]; added {
		return kind
	}
	return e.ObjectInterfaces.GetEquivalentResourceMapper().KindFor(resource, subresource)
}
