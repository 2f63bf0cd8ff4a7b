package storageversion

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"path"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/coordinator"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/upstream"
)

var errReadOnly = errors.New("this storage is read-only")

// Records returns the storage for a read-only, cluster-scoped API resource that shows the Records of the resource's API
// group. Build a generic registry on it to get, list and watch them. convert must return an object of the registry's
// type, with the Record's ObjectMeta. A server that does not need such a resource can rely on [Status].
func (k *Keeper) Records(convert func(Record) runtime.Object) generic.RESTOptionsGetter {
	corrected := func(group string, shown Record) runtime.Object {
		// A leader whose library does not keep removed fields writes too old a release.
		id := schema.GroupResource{Group: group, Resource: shown.Name}
		if current, ok := k.record(k.coordinator.View(), id); ok {
			if oldest, err := record.ParseRelease(shown.OldestRelease); err == nil && !oldest.AtLeast(current.FieldsDroppedBy) {
				shown.OldestRelease = current.FieldsDroppedBy.String()
				shown.FieldsDroppedBy = shown.OldestRelease
			}
		}
		return convert(shown)
	}
	return exposed[Record]{etcd: k.etcd, groups: k.storage.groups, dir: coordinator.RecordsDir, convert: corrected}
}

// Replicas is like Records, but shows each running Replica.
func (k *Keeper) Replicas(convert func(Replica) runtime.Object) generic.RESTOptionsGetter {
	inAnyGroup := func(_ string, shown Replica) runtime.Object { return convert(shown) }
	return exposed[Replica]{etcd: k.etcd, groups: k.storage.groups, dir: coordinator.MembersDir, convert: inAnyGroup}
}

// exposed points an ordinary etcd store at a group's records or member keys, and acts as that store's codec and
// transformer. Selectors, paging, watches and resource versions then work as for any resource.
type exposed[T Record | Replica] struct {
	etcd    *coordinator.Client
	groups  []string
	dir     string
	convert func(group string, value T) runtime.Object
	// group is set for the copy that serves a store.
	group string
}

func (e exposed[T]) GetRESTOptions(id schema.GroupResource, _ runtime.Object) (generic.RESTOptions, error) {
	e.group = e.groups[max(0, slices.Index(e.groups, id.Group))]
	return generic.RESTOptions{
		StorageConfig:  storagebackend.NewDefaultConfig(e.etcd.Keys.Group(e.group), e).ForResource(id),
		ResourcePrefix: e.dir,
		Decorator: upstream.Decorator(func(request upstream.Request) (storage.Interface, func(), error) {
			return request.NewStore(e.etcd.Etcd, e, e, storage.APIObjectVersioner{})
		}),
	}, nil
}

// TransformFromStorage replaces a damaged value with one that has only its name. It would otherwise fail every list.
func (exposed[T]) TransformFromStorage(_ context.Context, data []byte, key value.Context) ([]byte, bool, error) {
	name := path.Base(string(key.AuthenticatedData()))
	var named metav1.PartialObjectMetadata
	if json.Unmarshal(data, new(T)) == nil && json.Unmarshal(data, &named) == nil && named.Name == name {
		return data, false, nil
	}
	data, err := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: name}})
	return data, false, err
}

func (exposed[T]) TransformToStorage(context.Context, []byte, value.Context) ([]byte, error) {
	return nil, errReadOnly
}

func (e exposed[T]) Decode(data []byte, _ *schema.GroupVersionKind, into runtime.Object,
) (runtime.Object, *schema.GroupVersionKind, error) {
	var stored T
	if err := json.Unmarshal(data, &stored); err != nil {
		return nil, nil, err
	}
	object := e.convert(e.group, stored)
	if into == nil {
		return object, nil, nil
	}
	reflect.ValueOf(into).Elem().Set(reflect.ValueOf(object).Elem())
	return into, nil, nil
}

func (exposed[T]) Encode(runtime.Object, io.Writer) error {
	return errReadOnly
}

func (exposed[T]) Identifier() runtime.Identifier { return "storageversion" }
