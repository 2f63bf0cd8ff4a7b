// Package workerclass stores WorkerClasses. It is a minimal registry, so copy it when you add a resource.
package workerclass

import (
	"strconv"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/generic"
	genericregistry "k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage/names"

	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe"
	"github.com/skewsafe/skewsafe/pkg/registry/internal/table"
)

// NewStorage returns the storage of workerclasses. The generic Store implements every verb on top of the etcd storage
// that options provides, and calls the strategy for what is specific to the resource.
func NewStorage(typer runtime.ObjectTyper, options generic.RESTOptionsGetter) (rest.Storage, error) {
	rules := strategy{typer, names.SimpleNameGenerator}
	store := &genericregistry.Store{
		NewFunc:                   func() runtime.Object { return &skewsafe.WorkerClass{} },
		NewListFunc:               func() runtime.Object { return &skewsafe.WorkerClassList{} },
		DefaultQualifiedResource:  skewsafe.Resource("workerclasses"),
		SingularQualifiedResource: skewsafe.Resource("workerclass"),
		CreateStrategy:            rules,
		UpdateStrategy:            rules,
		DeleteStrategy:            rules,
		TableConvertor:            columns,
	}
	if err := store.CompleteWithOptions(&generic.StoreOptions{RESTOptions: options}); err != nil {
		return nil, err
	}
	return store, nil
}

var columns = table.Columns[*skewsafe.WorkerClass]{
	{Name: "Max Replicas", Type: "string", Description: "The maximum number of workers in a pool.", Cell: maxReplicas},
}

func maxReplicas(class *skewsafe.WorkerClass) any {
	if class.Spec.MaxReplicas == nil {
		return "<none>"
	}
	return strconv.Itoa(int(*class.Spec.MaxReplicas))
}
