//go:build k8s_v0_38

package upstream

import (
	"context"
	"fmt"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/cacher"
	"k8s.io/apiserver/pkg/storage/etcd3"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/client-go/tools/cache"
)

// Compress wraps a transformer in upstream's compression, if the adopter has supplied that. This file cannot import it:
// "go mod tidy" reads every file whatever its build tags, and would fail in each module that uses v0.37.
var Compress func(value.Transformer, *storagebackend.ConfigForResource) value.Transformer

// Decorator adapts build to the registry, which may destroy a storage once for each of its subresources.
func Decorator(build Build) generic.StorageDecorator {
	return func(config *storagebackend.ConfigForResource, prefix string, key generic.CacheKeyFunc,
		reverseKey storage.ReverseKeyFunc, newObject, newList func() runtime.Object, attrs storage.AttrFunc,
		triggers storage.IndexerFuncs, indexers *cache.Indexers,
	) (storage.Interface, factory.DestroyFunc, error) {
		r := newRequest(config, cacher.Config{
			ResourcePrefix: prefix,
			KeyFunc:        key,
			NewFunc:        newObject,
			NewListFunc:    newList,
			GetAttrsFunc:   attrs,
			IndexerFuncs:   triggers,
			Indexers:       indexers,
		})
		r.ReverseKey = reverseKey
		if Compress != nil {
			r.Transformer = Compress(r.Transformer, config)
		} else if config.CompressionRule.Algorithm != 0 {
			return nil, nil, fmt.Errorf("storage compression is configured for %s: call "+
				"storageversion.EnableCompression(compression.WithCompression) first", config.GroupResource)
		}
		r.cacher.WatchCacheMaxEvents = config.WatchCacheMaxEvents
		r.cacher.DisableConsistentGetFromCache = config.Transformer != nil
		s, destroy, err := build(r)
		return s, sync.OnceFunc(destroy), err
	}
}

func (r Request) newEtcd3(etcd Etcd, codec runtime.Codec, transformer value.Transformer, decoder etcd3.Decoder,
) (storage.Interface, func(), error) {
	s, err := etcd3.New(etcd.Client, etcd.Compactor, codec, r.cacher.NewFunc, r.cacher.NewListFunc, r.ReverseKey,
		r.config.Prefix, r.cacher.ResourcePrefix, r.config.GroupResource, transformer, r.config.LeaseManagerConfig,
		decoder, r.cacher.Versioner)
	return s, s.Close, err
}

// Complete adds the methods of storage.Interface that Storage lacks. The watch cache writes through them.
func (r Request) Complete(s Storage) storage.Interface { return singleAttempts{Storage: s, request: r} }

// singleAttempts builds UpdateOnce and DeleteOnce on the other writes, so that every write takes one guarded path.
type singleAttempts struct {
	Storage
	request Request
}

func (s singleAttempts) UpdateOnce(ctx context.Context, key string, state *storage.ObjState, object runtime.Object,
	ttl uint64, out runtime.Object, ignoreNotFound bool,
) (*storage.ObjState, error) {
	cached, err := s.objectOf(state)
	if err != nil {
		return nil, err
	}
	update := func(_ runtime.Object, current storage.ResponseMeta) (runtime.Object, *uint64, error) {
		if revision := int64(current.ResourceVersion); revision != state.Rev {
			return nil, nil, storage.NewResourceVersionConflictsError(key, revision)
		}
		return object, &ttl, nil
	}
	return nil, s.GuaranteedUpdate(ctx, key, out, ignoreNotFound, nil, update, cached)
}

// objectOf decodes the state again, since the registry may have modified state.Obj.
func (s singleAttempts) objectOf(state *storage.ObjState) (runtime.Object, error) {
	if state.Rev == 0 {
		return nil, nil
	}
	object := s.request.NewObject()
	if err := runtime.DecodeInto(s.request.config.Codec, state.Data, object); err != nil {
		return nil, err
	}
	return object, s.Versioner().UpdateObject(object, uint64(state.Rev))
}

func (s singleAttempts) DeleteOnce(ctx context.Context, key string, state *storage.ObjState, out runtime.Object) error {
	unchanged := func(_ context.Context, current runtime.Object) error {
		revision, err := s.Versioner().ObjectResourceVersion(current)
		if err == nil && int64(revision) != state.Rev {
			return storage.NewResourceVersionConflictsError(key, int64(revision))
		}
		return err
	}
	return s.Delete(ctx, key, out, nil, unchanged, state.Obj, storage.DeleteOptions{})
}
