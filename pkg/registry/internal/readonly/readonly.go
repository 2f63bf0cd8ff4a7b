// Package readonly serves a cluster-scoped resource that supports only get, list and watch.
package readonly

import (
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/generic"
	genericregistry "k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
)

// reader is the read-only subset of a Store. The API installer serves only the verbs for which it finds methods.
type reader interface {
	rest.Storage
	rest.Scoper
	rest.SingularNameProvider
	rest.Getter
	rest.Lister
	rest.Watcher
}

// strategy exists only because a Store takes its scope from its create strategy. No other method is ever called.
type strategy struct{ rest.RESTCreateStrategy }

func (strategy) NamespaceScoped() bool { return false }

// New completes store, which needs no strategies, and returns it without its write methods.
func New(
	store *genericregistry.Store, typer runtime.ObjectTyper, storage generic.RESTOptionsGetter,
) (rest.Storage, error) {
	store.CreateStrategy = strategy{}
	store.DeleteStrategy = typer
	if err := store.CompleteWithOptions(&generic.StoreOptions{RESTOptions: storage}); err != nil {
		return nil, err
	}
	return struct{ reader }{store}, nil
}
