// Package workerpool stores WorkerPools, and serves their status and scale.
package workerpool

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/generic"
	genericregistry "k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage/names"

	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe"
)

// NewStorage returns the storage of workerpools and of its subresources, by path.
func NewStorage(typer runtime.ObjectTyper, options generic.RESTOptionsGetter) (map[string]rest.Storage, error) {
	rules := strategy{typer, names.SimpleNameGenerator}
	store := &genericregistry.Store{
		NewFunc:                   func() runtime.Object { return &skewsafe.WorkerPool{} },
		NewListFunc:               func() runtime.Object { return &skewsafe.WorkerPoolList{} },
		DefaultQualifiedResource:  skewsafe.Resource("workerpools"),
		SingularQualifiedResource: skewsafe.Resource("workerpool"),
		CreateStrategy:            rules,
		UpdateStrategy:            rules,
		DeleteStrategy:            rules,
		ResetFieldsStrategy:       rules,
		TableConvertor:            columns,
	}
	if err := store.CompleteWithOptions(&generic.StoreOptions{RESTOptions: options, AttrFunc: selectable}); err != nil {
		return nil, err
	}
	statusStore := *store
	statusStore.UpdateStrategy = statusStrategy{rules}
	statusStore.ResetFieldsStrategy = statusStrategy{rules}
	return map[string]rest.Storage{
		"workerpools":        poolREST{store},
		"workerpools/status": statusREST{&statusStore},
		"workerpools/scale":  scaleREST{store},
	}, nil
}

// selectable returns what label and field selectors can match.
func selectable(object runtime.Object) (labels.Set, fields.Set, error) {
	pool := object.(*skewsafe.WorkerPool)
	specFields := fields.Set{"spec.template.image": pool.Spec.Template.Image}
	return pool.Labels, generic.AddObjectMetaFieldsSet(specFields, &pool.ObjectMeta, true), nil
}

type poolREST struct{ *genericregistry.Store }

func (poolREST) ShortNames() []string { return []string{"wp"} }

// patcher is the subset of a Store that a subresource needs. The API installer serves only the verbs for which it finds
// methods.
type patcher interface {
	rest.Patcher
	rest.ResetFieldsStrategy
	rest.TableConvertor
}

type statusREST struct{ patcher }

// Destroy does nothing, because the main resource destroys the shared store.
func (statusREST) Destroy() {}

// Update never creates, even for a server-side apply.
func (r statusREST) Update(ctx context.Context, name string, change rest.UpdatedObjectInfo,
	validateCreate rest.ValidateObjectFunc, validateUpdate rest.ValidateObjectUpdateFunc, _ bool,
	options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	return r.patcher.Update(ctx, name, change, validateCreate, validateUpdate, false, options)
}
