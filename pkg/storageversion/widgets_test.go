package storageversion

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/kube-openapi/pkg/common"
)

// The tests store widgets. Each release has Go types of its own, so an old one really lacks what came later:
//
//	1.0  v1beta1, with spec.size
//	1.1  adds v1, which calls it spec.count
//	1.2  adds spec.color to both
//	1.3  drops v1beta1
const (
	testGroup = "example.test"
	beta      = testGroup + "/v1beta1"
	stable    = testGroup + "/v1"
	color     = "spec.color"
)

type (
	plainBeta struct {
		Size int `json:"size"`
	}
	plainStable struct {
		Size int `json:"count"`
	}
	coloredBeta struct {
		Size  int    `json:"size"`
		Color string `json:"color,omitempty"`
	}
	coloredStable struct {
		Size  int    `json:"count"`
		Color string `json:"color,omitempty"`
	}
)

type widget[Spec any] struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              Spec `json:"spec"`
}

func (w *widget[Spec]) DeepCopyObject() runtime.Object {
	return &widget[Spec]{w.TypeMeta, *w.DeepCopy(), w.Spec}
}

type widgetList[Spec any] struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []widget[Spec] `json:"items"`
}

func (l *widgetList[Spec]) DeepCopyObject() runtime.Object {
	return &widgetList[Spec]{l.TypeMeta, l.ListMeta, slices.Clone(l.Items)}
}

// binary is what one release was compiled with. In memory a widget has the shape of v1beta1.
type binary struct {
	scheme  *runtime.Scheme
	history string
	// configured is the version that the server's own codec writes.
	configured      string
	openAPI         common.GetOpenAPIDefinitions
	fields          []Field
	newOne, newList func() runtime.Object
}

var bothVersions = []string{"v1beta1", "v1"}

func binaryOf(release string) binary {
	plain := func(versions ...string) binary {
		return newBinary(versions, func(s plainBeta) plainStable { return plainStable(s) }, func(s plainStable) plainBeta { return plainBeta(s) })
	}
	switch release {
	case "1.0":
		return plain("v1beta1").released(release)
	case "1.1":
		return plain(bothVersions...).released(release, binaryOf("1.0"))
	case "1.2":
		return colored(bothVersions...).released(release, binaryOf("1.1"))
	default:
		return colored("v1").released(release, binaryOf("1.2"))
	}
}

func colored(versions ...string) binary {
	return newBinary(versions, func(s coloredBeta) coloredStable { return coloredStable(s) }, func(s coloredStable) coloredBeta { return coloredBeta(s) })
}

func newBinary[Beta, Stable any](versions []string, up func(Beta) Stable, down func(Stable) Beta) binary {
	b := binary{
		scheme:     runtime.NewScheme(),
		configured: versions[0],
		newOne:     func() runtime.Object { return &widget[Beta]{} },
		newList:    func() runtime.Object { return &widgetList[Beta]{} },
	}
	types := map[string]runtime.Object{runtime.APIVersionInternal: b.newOne(), "v1beta1": b.newOne(), "v1": &widget[Stable]{}}
	for _, version := range append([]string{runtime.APIVersionInternal}, versions...) {
		b.register(version, "Widget", types[version])
	}
	addConversion(b.scheme, up)
	addConversion(b.scheme, down)
	return b
}

// register adds a kind to the scheme, with the list kind that makes it part of the history.
func (b binary) register(version, kind string, example runtime.Object) {
	groupVersion := schema.GroupVersion{Group: testGroup, Version: version}
	b.scheme.AddKnownTypeWithName(groupVersion.WithKind(kind), example)
	b.scheme.AddKnownTypeWithName(groupVersion.WithKind(kind+"List"), b.newList())
}

func addConversion[From, To any](scheme *runtime.Scheme, convert func(From) To) {
	utilruntime.Must(scheme.AddConversionFunc(&widget[From]{}, &widget[To]{}, func(from, to any, _ conversion.Scope) error {
		in, out := from.(*widget[From]), to.(*widget[To])
		out.ObjectMeta, out.Spec = in.ObjectMeta, convert(in.Spec)
		return nil
	}))
}
