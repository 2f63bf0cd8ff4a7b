// Package upstream builds k8s.io/apiserver's etcd store and watch cache around our own etcd client.
//
// Upstream's factory keeps its client private, so this package repeats what the factory does. What differs between
// minor releases of k8s.io/apiserver is in one file for each. The build tag k8s_v0_38 selects that release.
package upstream

import (
	"cmp"
	"context"
	"path"

	"go.etcd.io/etcd/client/v3/kubernetes"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/features"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/cacher"
	"k8s.io/apiserver/pkg/storage/etcd3"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/apiserver/pkg/storage/value/encrypt/identity"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
)

// Passthrough lists the methods of storage.Interface that touch no object. A wrapper embeds this and not
// storage.Interface, so that a method which upstream adds is a compile error, and never an unguarded write.
type Passthrough interface {
	Versioner() storage.Versioner
	Stats(context.Context) (storage.Stats, error)
	ReadinessCheck() error
	RequestWatchProgress(context.Context) error
	GetCurrentResourceVersion(context.Context) (uint64, error)
	EnableResourceSizeEstimation(storage.KeysFunc) error
	CompactRevision() int64
}

// Storage is the part of storage.Interface that every supported minor release has.
type Storage interface {
	Passthrough
	Get(ctx context.Context, key string, opts storage.GetOptions, out runtime.Object) error
	GetList(ctx context.Context, key string, opts storage.ListOptions, list runtime.Object) error
	Watch(ctx context.Context, key string, opts storage.ListOptions) (watch.Interface, error)
	Create(ctx context.Context, key string, object, out runtime.Object, ttl uint64) error
	GuaranteedUpdate(ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
		preconditions *storage.Preconditions, update storage.UpdateFunc, cached runtime.Object) error
	Delete(ctx context.Context, key string, out runtime.Object, preconditions *storage.Preconditions,
		validate storage.ValidateObjectFunc, cached runtime.Object, opts storage.DeleteOptions) error
}

// Etcd is the connection that stores share.
type Etcd struct {
	Client *kubernetes.Client
	// Compactor is nil if compaction is off.
	Compactor etcd3.Compactor
}

// Build returns the storage that a registry asks for, and the function that stops it.
type Build func(Request) (storage.Interface, func(), error)

// Request is what a registry asks a storage decorator for.
type Request struct {
	// Transformer encrypts and compresses at rest, if the server does.
	Transformer value.Transformer
	// ReverseKey returns the name and namespace in a key. Registries pass it from v0.38.
	ReverseKey func(key string) (name, namespace string, err error)

	config *storagebackend.ConfigForResource
	cacher cacher.Config
}

func newRequest(config *storagebackend.ConfigForResource, cacherConfig cacher.Config) Request {
	cacherConfig.Versioner = storage.APIObjectVersioner{}
	cacherConfig.Codec = config.Codec
	cacherConfig.GroupResource = config.GroupResource
	cacherConfig.EventsHistoryWindow = config.EventsHistoryWindow
	transformer := cmp.Or(config.Transformer, identity.NewEncryptCheckTransformer())
	return Request{Transformer: transformer, config: config, cacher: cacherConfig}
}

// KeyPrefix returns the start of each object's etcd key, with a slash at the end.
func KeyPrefix(config *storagebackend.ConfigForResource, resourcePrefix string) string {
	return path.Join("/", config.Prefix, resourcePrefix) + "/"
}

// Prefix returns the KeyPrefix of the requested storage.
func (r Request) Prefix() string { return KeyPrefix(r.config, r.cacher.ResourcePrefix) }

// Codec returns the codec that the registry passed.
func (r Request) Codec() runtime.Codec { return r.config.Codec }

// NewObject returns an empty object of the registry's type.
func (r Request) NewObject() runtime.Object { return r.cacher.NewFunc() }

// NewStore returns an etcd3 store and the function that stops it. It decodes with the request's codec, which the
// registry may have wrapped.
func (r Request) NewStore(etcd Etcd, encoder runtime.Encoder, transformer value.Transformer,
	versioner storage.Versioner,
) (storage.Interface, func(), error) {
	r.cacher.Versioner = versioner // r is a copy, so the watch cache keeps its own.
	codec := runtime.NewCodec(encoder, r.config.Codec)
	decoder := etcd3.NewDefaultDecoder(codec, r.cacher.Versioner)
	deletesCorrupt := utilfeature.DefaultFeatureGate.Enabled(features.AllowUnsafeMalformedObjectDeletion)
	if deletesCorrupt {
		transformer = etcd3.WithCorruptObjErrorHandlingTransformer(transformer)
		decoder = etcd3.WithCorruptObjErrorHandlingDecoder(decoder)
	}
	s, stop, err := r.newEtcd3(etcd, codec, transformer, decoder)
	if err != nil {
		return nil, nil, err
	}
	if deletesCorrupt {
		s = etcd3.NewStoreWithUnsafeCorruptObjectDeletion(s, r.config.GroupResource)
	}
	return withOwnStream(s), stop, nil
}

// Cache puts a watch cache in front of s, and returns the function that stops it.
func (r Request) Cache(s storage.Interface) (storage.Interface, func(), error) {
	r.cacher.Storage = s
	c, err := cacher.NewCacherFromConfig(r.cacher)
	if err != nil {
		return nil, nil, err
	}
	delegator := cacher.NewCacheDelegator(c, s)
	stop := func() {
		delegator.Stop()
		c.Stop()
	}
	return delegator, stop, nil
}
