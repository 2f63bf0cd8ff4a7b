package storageversion

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/server/egressselector"
	"k8s.io/apiserver/pkg/storage"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/coordinator"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/fence"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/migrate"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/shape"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/upstream"
)

// resource holds the parts that store one resource.
type resource struct {
	coordinator.Resource
	kind  schema.GroupKind
	gate  *fence.Gate
	codec *fence.StoreCodec
	// undecodable is signalled when a read meets a value that it cannot decode.
	undecodable chan struct{}

	// These are set when a registry builds the storage.
	migration *migrate.Migration
	warmups   []func() error
}

// isStored reports whether this replica takes part in the resource's record.
func (r *resource) isStored() bool { return r.migration != nil && r.gate.InRelease() }

// storageFactory is the RESTOptionsGetter that gives managed storage to each resource of the history's groups.
type storageFactory struct {
	parsedAPI
	delegate      generic.RESTOptionsGetter
	compatibility record.Compatibility
	locations     locations
	watchCache    bool
	cacheSizes    map[schema.GroupResource]int
	etcd          *coordinator.Client
	coordinator   *coordinator.Coordinator
	budget        *migrate.Budget
	migrationQPS  int

	// resources does not change once sealed is set.
	resources []*resource
	sealed    atomic.Bool
	stops     []func()
}

func (f *storageFactory) resource(id schema.GroupResource) *resource {
	if i := slices.IndexFunc(f.resources, func(r *resource) bool { return r.ID == id }); i >= 0 {
		return f.resources[i]
	}
	return nil
}

// GetRESTOptions implements generic.RESTOptionsGetter. A server may call it once for each API version.
func (f *storageFactory) GetRESTOptions(id schema.GroupResource, example runtime.Object,
) (generic.RESTOptions, error) {
	options, err := f.delegate.GetRESTOptions(id, example)
	if err != nil {
		return options, err
	}
	r := f.resource(id)
	if r == nil && slices.Contains(f.groups, id.Group) {
		if r, err = f.addResource(id, example, options); err != nil {
			return options, fmt.Errorf("cannot manage the storage of %s: %w", id, err)
		}
	}
	if err := f.locations.checkPrefix(id, options, r != nil); err != nil || r == nil {
		return options, err
	}
	config := *options.StorageConfig
	config.Codec = r.codec
	config.EncodeVersioner = nil // Discovery's storageVersionHash is fixed at start, so a switch would make it wrong.
	// The library has its own connection. Upstream's factory calls this when it is about to open another.
	config.Transport.EgressLookup = func(egressselector.NetworkContext) (utilnet.DialFunc, error) {
		return nil, bypassError(id)
	}
	options.StorageConfig = &config
	options.Decorator = upstream.Decorator(func(request upstream.Request) (storage.Interface, func(), error) {
		return f.newStorage(r, request)
	})
	return options, nil
}

func (f *storageFactory) addResource(id schema.GroupResource, example runtime.Object,
	options generic.RESTOptions,
) (*resource, error) {
	if f.sealed.Load() {
		return nil, errors.New("its registry was built after Keeper.Run: build all registries first")
	}
	if example == nil {
		return nil, errors.New("its registry passed no example object to GetRESTOptions: pass an empty one")
	}
	inMemory, err := fence.InMemoryKind(f.Scheme, example)
	if err != nil {
		return nil, err
	}
	history, err := f.historyOf(inMemory.GroupKind())
	if err != nil {
		return nil, err
	}
	format, err := fence.FormatOf(f.Scheme, options.StorageConfig.Codec, example)
	if err != nil {
		return nil, err
	}
	if err := f.locations.checkResource(id, options, format); err != nil {
		return nil, err
	}
	history.Configured = format.Kind.GroupVersion().String()
	gate, err := f.newGate(id, history, inMemory, format)
	if err != nil {
		return nil, err
	}
	if err := gate.CheckDefaults(example); err != nil {
		return nil, err
	}

	r := &resource{kind: inMemory.GroupKind(), gate: gate, undecodable: make(chan struct{}, 1)}
	r.codec = &fence.StoreCodec{Gate: gate, Views: f.coordinator, Undecodable: r.undecodable}
	r.Resource = coordinator.Resource{
		ID:            id,
		History:       history,
		Support:       gate.Support,
		Floor:         f.adoptedIn,
		UnknownFields: r.codec.UnknownFields,
	}
	f.resources = append(f.resources, r)
	return r, nil
}

func (f *storageFactory) newGate(id schema.GroupResource, history shape.Resource,
	inMemory schema.GroupVersionKind, format fence.Format,
) (*fence.Gate, error) {
	support := history.Support(f.compatibility.Release)
	apiVersions := support.DecodableVersions
	if len(apiVersions) == 0 { // The resource is newer than the emulated release. It can be read, but never written.
		for _, v := range history.Versions {
			apiVersions = append(apiVersions, v.APIVersion)
		}
	}
	codec, err := fence.NewCodec(f.Scheme, inMemory, format, apiVersions, history)
	return &fence.Gate{Resource: id, History: history, Support: support, Compatibility: f.compatibility, Codec: codec}, err
}

// newStorage builds an etcd store, the fence around it, and the watch cache around that.
func (f *storageFactory) newStorage(r *resource, request upstream.Request) (storage.Interface, func(), error) {
	if !fence.IsStoreCodec(request.Codec()) {
		return nil, nil, bypassError(r.ID)
	}
	size, sized := f.cacheSizes[r.ID]
	useCache := f.watchCache && (!sized || size > 0)
	if r.migration == nil {
		r.migration = &migrate.Migration{
			Resource:    &r.Resource,
			Gate:        r.gate,
			Records:     f.coordinator,
			Transformer: request.Transformer,
			Budget:      f.budget,
			QPS:         f.migrationQPS,
			Cached:      useCache,
			OnRewritten: migratedObjects.WithLabelValues(r.ID.Group, r.ID.Resource).Inc,
		}
		r.Objects = f.etcd.Objects(request.Prefix())
		r.Seed = r.migration.Seed
	}

	etcd, stopEtcd, err := request.NewStore(f.etcd.Etcd, r.codec, r.codec.Transformer(request.Transformer),
		r.codec.Versioner())
	if err != nil {
		return nil, nil, err
	}
	stopEtcd = f.stopOnClose(stopEtcd)
	onFenced := fencedWrites.WithLabelValues(r.ID.Group, r.ID.Resource).Inc
	fenced := fence.NewStore(etcd, r.codec, request.NewObject, onFenced)
	if !useCache {
		return request.Complete(fenced), stopEtcd, nil
	}

	cached, stopCache, err := request.Cache(request.Complete(fenced))
	if err != nil {
		return nil, nil, err
	}
	// An uninitialized watch cache answers lists with 429, so readiness waits for it, unless its list has failed.
	// Otherwise one undecodable object would take down the API that is needed to delete it.
	r.warmups = append(r.warmups, func() error {
		if fenced.ListFailed() {
			return nil
		}
		return cached.ReadinessCheck()
	})
	return cached, f.stopOnClose(func() {
		stopCache()
		stopEtcd()
	}), nil
}

// stopOnClose returns a function that calls stop once. The Keeper calls it too, before it closes the connection.
func (f *storageFactory) stopOnClose(stop func()) func() {
	once := sync.OnceFunc(stop)
	f.stops = append(f.stops, once)
	return once
}

func (f *storageFactory) stop() {
	for _, stop := range slices.Backward(f.stops) {
		stop()
	}
}

// seal prevents further resources from being added. It returns those that this replica stores, each with the versions
// and subresources that it actually serves.
func (f *storageFactory) seal(routes *routes) ([]*resource, error) {
	f.sealed.Store(true)
	if err := f.checkNoBypass(routes); err != nil {
		return nil, err
	}
	var stored []*resource
	for _, r := range f.resources {
		if !r.isStored() {
			continue
		}
		r.Support.ServedVersions, r.Support.Subresources = routes.served(r.ID, r.Support.ServedVersions)
		r.gate.Support.ServedVersions = r.Support.ServedVersions
		stored = append(stored, r)
	}
	return stored, nil
}
