// Package minimal stands in for the generated code and the registries of test servers. A string field with a tag such
// as `enum:"A,B"` is an enum: the OpenAPI definitions list its values, and validation rejects any other.
package minimal

import (
	"context"
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/storage/names"
)

// DeepCopy copies a value through its JSON.
func DeepCopy[T any](in *T) *T {
	data, err := json.Marshal(in)
	utilruntime.Must(err)
	out := new(T)
	utilruntime.Must(json.Unmarshal(data, out))
	return out
}

// Kinds holds the subresources of each kind of a group.
type Kinds map[string][]string

// Install serves a group's kinds as cluster-scoped resources, in every version of the group. A subresource reads and
// updates the whole object.
func Install(s *server.GenericAPIServer, options generic.RESTOptionsGetter, info server.APIGroupInfo, kinds Kinds,
) error {
	resources := map[string]rest.Storage{}
	for kind, subresources := range kinds {
		store := newStore(info.Scheme, schema.GroupKind{Group: info.PrioritizedVersions[0].Group, Kind: kind})
		if err := store.CompleteWithOptions(&generic.StoreOptions{RESTOptions: options}); err != nil {
			return err
		}
		plural := store.DefaultQualifiedResource.Resource
		resources[plural] = store
		for _, name := range subresources {
			resources[plural+"/"+name] = subresource{store}
		}
	}
	for _, version := range info.PrioritizedVersions {
		info.VersionedResourcesStorageMap[version.Version] = resources
	}
	return s.InstallAPIGroup(&info)
}

func newStore(scheme *runtime.Scheme, kind schema.GroupKind) *registry.Store {
	newOf := func(name string) func() runtime.Object {
		return func() runtime.Object {
			o, err := scheme.New(kind.WithVersion(runtime.APIVersionInternal).GroupVersion().WithKind(name))
			utilruntime.Must(err)
			return o
		}
	}
	singular := schema.GroupResource{Group: kind.Group, Resource: strings.ToLower(kind.Kind)}
	plural := schema.GroupResource{Group: kind.Group, Resource: singular.Resource + "s"}
	rules := strategy{ObjectTyper: scheme, NameGenerator: names.SimpleNameGenerator}
	return &registry.Store{
		NewFunc:                   newOf(kind.Kind),
		NewListFunc:               newOf(kind.Kind + "List"),
		DefaultQualifiedResource:  plural,
		SingularQualifiedResource: singular,
		CreateStrategy:            rules,
		UpdateStrategy:            rules,
		DeleteStrategy:            rules,
		TableConvertor:            rest.NewDefaultTableConvertor(plural),
	}
}

type subresource struct{ rest.Patcher }

func (subresource) Destroy() {}

// strategy checks only enums. Like most servers, it checks the whole object in each update.
type strategy struct {
	runtime.ObjectTyper
	names.NameGenerator
}

func (strategy) NamespaceScoped() bool                                            { return false }
func (strategy) AllowCreateOnUpdate(context.Context) bool                         { return true }
func (strategy) AllowUnconditionalUpdate(context.Context) bool                    { return true }
func (strategy) Canonicalize(runtime.Object)                                      {}
func (strategy) PrepareForCreate(context.Context, runtime.Object)                 {}
func (strategy) PrepareForUpdate(context.Context, runtime.Object, runtime.Object) {}
func (strategy) WarningsOnCreate(context.Context, runtime.Object) []string        { return nil }

func (strategy) WarningsOnUpdate(context.Context, runtime.Object, runtime.Object) []string {
	return nil
}

func (strategy) Validate(_ context.Context, object runtime.Object) field.ErrorList {
	return validateEnums(reflect.ValueOf(object), nil, nil)
}

func (s strategy) ValidateUpdate(ctx context.Context, object, _ runtime.Object) field.ErrorList {
	return s.Validate(ctx, object)
}

func validateEnums(v reflect.Value, path *field.Path, values []string) field.ErrorList {
	var errs field.ErrorList
	switch v = reflect.Indirect(v); {
	case v.Kind() == reflect.Struct && v.Type() != reflect.TypeFor[metav1.ObjectMeta]():
		for f, value := range v.Fields() {
			if f.IsExported() {
				errs = append(errs, validateEnums(value, path.Child(jsonName(f)), enumValues(f))...)
			}
		}
	case v.Kind() == reflect.Slice:
		for i := range v.Len() {
			errs = append(errs, validateEnums(v.Index(i), path.Index(i), values)...)
		}
	case v.Kind() == reflect.String && len(values) > 0 && !v.IsZero() && !slices.Contains(values, v.String()):
		errs = append(errs, field.NotSupported(path, v.String(), values))
	}
	return errs
}
