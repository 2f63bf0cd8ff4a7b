// Package widgets has the Go types of the releases that package plan invents. The test adds their source to this
// package with an overlay.
package widgets

import (
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/skewsafe/skewsafe/test/minimal"
)

// Kind is the only kind.
var Kind = schema.GroupKind{Group: "evolution.example.com", Kind: "Widget"}

// Leaf is the type of the fields that are structs.
type Leaf struct {
	Text string `json:"text,omitempty" protobuf:"bytes,1,opt,name=text"`
}

type widget[Spec, Status any] struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata" protobuf:"bytes,1,opt,name=metadata"`
	Spec              Spec   `json:"spec" protobuf:"bytes,2,opt,name=spec"`
	Status            Status `json:"status" protobuf:"bytes,3,opt,name=status"`
}

func (widget[Spec, Status]) OpenAPIModelName() string {
	return "widgets." + reflect.TypeFor[Spec]().Name()
}

func (w *widget[Spec, Status]) DeepCopyObject() runtime.Object { return minimal.DeepCopy(w) }

// These replace the protobuf methods of the embedded ObjectMeta.

func (w *widget[Spec, Status]) Reset()                      { *w = widget[Spec, Status]{} }
func (w *widget[Spec, Status]) Size() int                   { return len(marshal(w)) }
func (w *widget[Spec, Status]) Marshal() ([]byte, error)    { return marshal(w), nil }
func (w *widget[Spec, Status]) Unmarshal(data []byte) error { return unmarshal(data, w) }

func (w *widget[Spec, Status]) MarshalTo(data []byte) (int, error) {
	return copy(data, marshal(w)), nil
}

// MarshalToSizedBuffer writes at the end of data.
func (w *widget[Spec, Status]) MarshalToSizedBuffer(data []byte) (int, error) {
	return w.MarshalTo(data[len(data)-w.Size():])
}

type widgetList[Spec, Status any] struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []widget[Spec, Status] `json:"items"`
}

func (l *widgetList[Spec, Status]) DeepCopyObject() runtime.Object { return minimal.DeepCopy(l) }

// version holds the types of one API version of a build.
type version struct {
	name         string
	object, list runtime.Object
}

// builds has the internal version of each build last.
var builds = map[string][]version{}

// Register adds a version to a build. The generated source calls it.
func Register[Spec, Status any](build, name string) {
	builds[build] = append(builds[build], version{name, &widget[Spec, Status]{}, &widgetList[Spec, Status]{}})
}

// Scheme returns the types of a build, or nil if the program was compiled without them.
func Scheme(build string) *runtime.Scheme {
	versions := builds[build]
	if versions == nil {
		return nil
	}
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})
	for _, v := range versions {
		kind := Kind.WithVersion(v.name)
		scheme.AddKnownTypeWithName(kind, v.object)
		scheme.AddKnownTypeWithName(kind.GroupVersion().WithKind(kind.Kind+"List"), v.list)
		if v.name != runtime.APIVersionInternal {
			metav1.AddToGroupVersion(scheme, kind.GroupVersion())
		}
		for _, other := range versions {
			utilruntime.Must(scheme.AddConversionFunc(v.object, other.object, convert))
			utilruntime.Must(scheme.AddConversionFunc(v.list, other.list, convert))
		}
	}
	return scheme
}

// convert relies on the versions of a build differing only in their struct tags.
func convert(from, to any, _ conversion.Scope) error {
	convertValue(reflect.ValueOf(from).Elem(), reflect.ValueOf(to).Elem())
	return nil
}

func convertValue(from, to reflect.Value) {
	switch {
	case from.Type() == reflect.TypeFor[metav1.TypeMeta]():
	case from.CanConvert(to.Type()):
		to.Set(from.Convert(to.Type()))
	case from.Kind() == reflect.Slice:
		to.Set(reflect.MakeSlice(to.Type(), from.Len(), from.Len()))
		for i := range from.Len() {
			convertValue(from.Index(i), to.Index(i))
		}
	default:
		for i := range from.NumField() {
			convertValue(from.Field(i), to.Field(i))
		}
	}
}
