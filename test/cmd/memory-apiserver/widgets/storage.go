package widgets

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/client-go/testing"
)

var resource = GroupVersion.WithResource("widgets")

// storage ignores almost every option. examples/own-storage is the one to copy.
type storage struct {
	rest.TableConvertor
	objects testing.ObjectTracker
}

// NewStorage returns an empty store of Widgets.
func NewStorage(scheme *runtime.Scheme) rest.StandardStorage {
	return storage{rest.NewDefaultTableConvertor(resource.GroupResource()), testing.NewObjectTracker(scheme, nil)}
}

func (storage) New() runtime.Object     { return &Widget{} }
func (storage) NewList() runtime.Object { return &WidgetList{} }
func (storage) NamespaceScoped() bool   { return true }
func (storage) GetSingularName() string { return "widget" }
func (storage) Destroy()                {}

func (s storage) Get(ctx context.Context, name string, _ *metav1.GetOptions) (runtime.Object, error) {
	return s.objects.Get(resource, request.NamespaceValue(ctx), name)
}

func (s storage) List(ctx context.Context, _ *internalversion.ListOptions) (runtime.Object, error) {
	return s.objects.List(resource, GroupVersion.WithKind("Widget"), request.NamespaceValue(ctx))
}

// Watch sends the existing Widgets and then the changes, with no bookmark in between.
func (s storage) Watch(ctx context.Context, options *internalversion.ListOptions) (watch.Interface, error) {
	return s.objects.Watch(resource, request.NamespaceValue(ctx),
		metav1.ListOptions{ResourceVersion: options.ResourceVersion})
}

func (s storage) Create(
	ctx context.Context, object runtime.Object, _ rest.ValidateObjectFunc, _ *metav1.CreateOptions,
) (runtime.Object, error) {
	rest.FillObjectMetaSystemFields(object.(*Widget))
	return object, s.objects.Create(resource, object, request.NamespaceValue(ctx))
}

func (s storage) Update(
	ctx context.Context, name string, change rest.UpdatedObjectInfo,
	_ rest.ValidateObjectFunc, _ rest.ValidateObjectUpdateFunc, mayCreate bool, _ *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	old, err := s.Get(ctx, name, nil)
	creating := mayCreate && apierrors.IsNotFound(err)
	if creating {
		old = &Widget{}
	} else if err != nil {
		return nil, false, err
	}
	object, err := change.UpdatedObject(ctx, old)
	if err != nil {
		return nil, false, err
	}
	if creating {
		object, err = s.Create(ctx, object, nil, nil)
		return object, true, err
	}
	return object, false, s.objects.Update(resource, object, request.NamespaceValue(ctx))
}

func (s storage) Delete(
	ctx context.Context, name string, _ rest.ValidateObjectFunc, _ *metav1.DeleteOptions,
) (runtime.Object, bool, error) {
	return nil, true, s.objects.Delete(resource, request.NamespaceValue(ctx), name)
}

func (s storage) DeleteCollection(
	ctx context.Context, _ rest.ValidateObjectFunc, _ *metav1.DeleteOptions, _ *internalversion.ListOptions,
) (runtime.Object, error) {
	list, err := s.List(ctx, nil)
	if err != nil {
		return nil, err
	}
	for _, widget := range list.(*WidgetList).Items {
		if err := s.objects.Delete(resource, widget.Namespace, widget.Name); err != nil {
			return nil, err
		}
	}
	return list, nil
}
