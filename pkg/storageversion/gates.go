package storageversion

import (
	"slices"
	"strings"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/shape"
)

// Gates tell which resources and fields clients can use now. No method calls etcd. Each returns false until
// [Options.NewFromHistory] has been called.
type Gates struct {
	storage atomic.Pointer[storageFactory]
}

// Gates returns the Gates of the first Keeper that o builds. Call it when something needs them before the Keeper
// exists, as an admission plugin does.
func (o *Options) Gates() *Gates {
	if o.gates == nil {
		o.gates = &Gates{}
	}
	return o.gates
}

func (o *Options) bindGates(storage *storageFactory) *Gates {
	gates := o.Gates()
	if gates.storage.Load() != nil {
		gates = &Gates{}
	}
	gates.storage.Store(storage)
	return gates
}

// Serves reports whether the release that this replica emulates includes a resource in a version. Use it to leave newer
// resources out of the APIGroupInfo, after the registries have been built. A subresource is treated as its parent. A
// resource that is not stored in etcd is included in every version that has a stored resource of the same group.
func (g *Gates) Serves(gvr schema.GroupVersionResource) bool {
	storage := g.storage.Load()
	if storage == nil {
		return false
	}
	gvr.Resource, _, _ = strings.Cut(gvr.Resource, "/")
	serves := func(r *resource) bool { return slices.Contains(r.Support.ServedVersions, gvr.GroupVersion().String()) }
	if r := storage.resource(gvr.GroupResource()); r != nil {
		return serves(r)
	}
	return slices.ContainsFunc(storage.resources, serves)
}

// ResourceAllowed reports whether objects of a resource may be created now.
func (g *Gates) ResourceAllowed(resource schema.GroupResource) bool {
	storage := g.storage.Load()
	if storage == nil {
		return false
	}
	r := storage.resource(resource)
	v := storage.coordinator.View()
	return r == nil || (v.Loaded() && r.gate.AllowsCreate(v.Entries[resource].WriteRules))
}

// FieldAllowed reports whether objects of a resource may begin to use a field now. path is its JSON path in any
// version, such as "spec.containers[*].name", an enum value such as "spec.mode=Fast", or the Path of a [Field].
func (g *Gates) FieldAllowed(resource schema.GroupResource, path string) bool {
	storage := g.storage.Load()
	if storage == nil {
		return false
	}
	r := storage.resource(resource)
	if r == nil {
		return true
	}
	gated := r.gate.Gated(storage.coordinator.View().Entries[resource].WriteRules)
	return !slices.ContainsFunc(gated, func(f shape.Field) bool { return f.Covers(path) })
}
