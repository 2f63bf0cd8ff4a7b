//go:build !k8s_v0_38

package upstream

import (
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

// This file serves v0.36 too. If it does not compile, k8s.io/apiserver is v0.38: build with -tags=k8s_v0_38.

// Decorator adapts build to the registry, which may destroy a storage once for each of its subresources.
func Decorator(build Build) generic.StorageDecorator {
	return func(config *storagebackend.ConfigForResource, prefix string, key func(runtime.Object) (string, error),
		newObject, newList func() runtime.Object, attrs storage.AttrFunc,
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
		s, destroy, err := build(r)
		return s, sync.OnceFunc(destroy), err
	}
}

func (r Request) newEtcd3(etcd Etcd, codec runtime.Codec, transformer value.Transformer, decoder etcd3.Decoder,
) (storage.Interface, func(), error) {
	s, err := etcd3.New(etcd.Client, etcd.Compactor, codec, r.cacher.NewFunc, r.cacher.NewListFunc,
		r.config.Prefix, r.cacher.ResourcePrefix, r.config.GroupResource, transformer, r.config.LeaseManagerConfig,
		decoder, r.cacher.Versioner)
	return s, s.Close, err
}

// Complete adds the methods of storage.Interface that Storage lacks. In this release there are none.
func (r Request) Complete(s Storage) storage.Interface { return s }
