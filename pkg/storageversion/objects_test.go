package storageversion

import (
	"context"
	"encoding/json"
	"reflect"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/warning"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/shape"
)

// object is a widget in v1 alone, for tests that need Go types of their own.
type object[Spec, Status any] struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              Spec   `json:"spec"`
	Status            Status `json:"status,omitzero"`
}

func (o *object[Spec, Status]) DeepCopyObject() runtime.Object { return copyOf(o) }

type objectList[Spec, Status any] struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []object[Spec, Status] `json:"items"`
}

func (l *objectList[Spec, Status]) DeepCopyObject() runtime.Object { return copyOf(l) }

func copyOf[T any](in *T) *T {
	out := new(T)
	utilruntime.Must(json.Unmarshal([]byte(jsonOf(in)), out))
	return out
}

func jsonOf[T any](value T) string {
	data, err := json.Marshal(value)
	utilruntime.Must(err)
	return string(data)
}

type none = struct{}

// binaryWith returns a build whose only version has those types. A string field gets the default in its tag.
func binaryWith[Spec, Status any]() binary {
	b := binary{
		scheme:     runtime.NewScheme(),
		configured: "v1",
		newOne:     func() runtime.Object { return &object[Spec, Status]{} },
		newList:    func() runtime.Object { return &objectList[Spec, Status]{} },
	}
	for _, version := range []string{runtime.APIVersionInternal, "v1"} {
		b.register(version, "Widget", b.newOne())
	}
	b.scheme.AddTypeDefaultingFunc(b.newOne(), func(o any) { setDefaults(reflect.ValueOf(o)) })
	return b
}

func setDefaults(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		setDefaults(v.Elem())
	case reflect.Slice:
		for i := range v.Len() {
			setDefaults(v.Index(i))
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if text, ok := field.Tag.Lookup("default"); ok && value.IsZero() {
				value.SetString(text)
			} else if field.IsExported() {
				setDefaults(value)
			}
		}
	}
}

// released returns b with the schema history that its release would generate from the one before.
func (b binary) released(release string, before ...binary) binary {
	var history shape.History
	var err error
	for _, previous := range before {
		history, err = shape.Parse(previous.history)
		utilruntime.Must(err)
	}
	parsed, err := record.ParseRelease(release)
	utilruntime.Must(err)
	types := shape.TypesOf(b.scheme, func(schema.GroupKind) bool { return true })
	if b.openAPI != nil {
		utilruntime.Must(types.ReadEnums(b.openAPI))
	}
	history, err = history.Update(types, parsed)
	utilruntime.Must(err)
	b.history = history.String()
	return b
}

// startOf runs a build with the default settings, and waits until it serves.
func (f *fleet) startOf(b binary, release, minCompatibility string) *replica {
	f.t.Helper()
	return f.replicaOf(b, release, minCompatibility).run().waitServing()
}

// read returns the widget as a client would see it, without its resourceVersion.
func (r *replica) read(name string) string {
	r.t.Helper()
	o := r.newOne()
	r.check(r.store.Get(r.t.Context(), storeKey(name), storage.GetOptions{}, o))
	r.check(r.store.Versioner().PrepareObjectForStorage(o))
	return jsonOf(o)
}

// list returns the widgets as a client would see them.
func (r *replica) list() (string, error) {
	list := r.newList()
	err := r.store.GetList(r.t.Context(), storeKey(""), storage.ListOptions{Predicate: storage.Everything, Recursive: true}, list)
	return jsonOf(list), err
}

// replace is an update with a whole new spec and status, as a handler would decode them. It returns the warnings.
func (r *replica) replace(name, body string) (*warnings, error) {
	recorder := &warnings{}
	ctx := warning.WithWarningRecorder(context.WithoutCancel(r.t.Context()), recorder)
	update := func(stored runtime.Object, _ storage.ResponseMeta) (runtime.Object, *uint64, error) {
		o := r.newOne()
		r.check(json.Unmarshal([]byte(`{"metadata":`+jsonOf(stored.(metav1.ObjectMetaAccessor).GetObjectMeta())+`}`), o))
		r.check(json.Unmarshal([]byte(body), o))
		r.scheme.Default(o)
		return o, nil, nil
	}
	return recorder, r.store.GuaranteedUpdate(ctx, storeKey(name), r.newOne(), false, nil, update, nil)
}

type warnings struct {
	mu   sync.Mutex
	text string
}

func (w *warnings) AddWarning(_, text string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.text += text + "\n"
}

func errorOf[T any](_ T, err error) error { return err }
