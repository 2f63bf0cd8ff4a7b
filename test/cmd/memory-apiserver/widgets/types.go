// Package widgets holds the API of memory-apiserver. It is not package main, so that its types have an import path.
package widgets

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/util"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/skewsafe/skewsafe/pkg/generated/openapi"
)

// GroupVersion is the only version of the API.
var GroupVersion = schema.GroupVersion{Group: "memory.example.com", Version: "v1"}

// Widget has only metadata.
type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
}

// DeepCopyObject implements runtime.Object.
func (w *Widget) DeepCopyObject() runtime.Object { return &Widget{w.TypeMeta, *w.DeepCopy()} }

// WidgetList is a list of Widgets.
type WidgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Widget `json:"items"`
}

// DeepCopyObject implements runtime.Object.
func (l *WidgetList) DeepCopyObject() runtime.Object {
	items := slices.Clone(l.Items)
	for i := range items {
		items[i].ObjectMeta = *items[i].DeepCopy()
	}
	return &WidgetList{l.TypeMeta, *l.DeepCopy(), items}
}

// Definitions names the models by import path, as openapi-gen does for types that have no OpenAPIModelName method.
func Definitions(ref common.ReferenceCallback) map[string]common.OpenAPIDefinition {
	widget, metadata := util.GetCanonicalTypeName(Widget{}), metav1.ObjectMeta{}.OpenAPIModelName()
	reference := func(name string) *spec.Schema { return &spec.Schema{SchemaProps: spec.SchemaProps{Ref: ref(name)}} }
	with := func(property string, value *spec.Schema, dependency string) common.OpenAPIDefinition {
		properties := map[string]spec.Schema{
			"apiVersion": *spec.StringProperty(), "kind": *spec.StringProperty(), property: *value,
		}
		object := new(spec.Schema).Typed("object", "").WithProperties(properties)
		return common.OpenAPIDefinition{Schema: *object, Dependencies: []string{dependency}}
	}
	all := openapi.GetOpenAPIDefinitions(ref)
	all[widget] = with("metadata", reference(metadata), metadata)
	all[util.GetCanonicalTypeName(WidgetList{})] = with("items", spec.ArrayProperty(reference(widget)), widget)
	return all
}
