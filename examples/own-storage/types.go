package main

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/skewsafe/skewsafe/pkg/generated/openapi"
)

const (
	group   = "notes.example.com"
	version = "v1"
)

var resource = schema.GroupResource{Group: group, Resource: "notes"}

// Note is a piece of text.
type Note struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Text string `json:"text,omitempty"`
}

// NoteList is a list of Notes.
type NoteList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Note `json:"items"`
}

func newScheme(versions ...string) *runtime.Scheme {
	scheme := runtime.NewScheme()
	for _, v := range versions {
		scheme.AddKnownTypes(schema.GroupVersion{Group: group, Version: v}, &Note{}, &NoteList{})
	}
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Group: group, Version: version})
	// The generic handlers look for request options, Status and discovery in the core group.
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})
	return scheme
}

// In a larger server, deepcopy-gen and openapi-gen write the rest of this file.

func (n *Note) DeepCopyObject() runtime.Object {
	return &Note{TypeMeta: n.TypeMeta, ObjectMeta: *n.DeepCopy(), Text: n.Text}
}

func (l *NoteList) DeepCopyObject() runtime.Object {
	list := &NoteList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy(), Items: make([]Note, len(l.Items))}
	for i := range l.Items {
		list.Items[i] = *l.Items[i].DeepCopyObject().(*Note)
	}
	return list
}

func (Note) OpenAPIModelName() string     { return "com.example.notes.v1.Note" }
func (NoteList) OpenAPIModelName() string { return "com.example.notes.v1.NoteList" }

func definitions(ref common.ReferenceCallback) map[string]common.OpenAPIDefinition {
	model := func(name string) *spec.Schema { return &spec.Schema{SchemaProps: spec.SchemaProps{Ref: ref(name)}} }
	kind := func(description, metadata string) *spec.Schema {
		return new(spec.Schema).Typed("object", "").WithDescription(description).
			SetProperty("apiVersion", *spec.StringProperty()).
			SetProperty("kind", *spec.StringProperty()).
			SetProperty("metadata", *model(metadata))
	}
	note := Note{}.OpenAPIModelName()
	objectMeta := metav1.ObjectMeta{}.OpenAPIModelName()
	listMeta := metav1.ListMeta{}.OpenAPIModelName()

	all := openapi.GetOpenAPIDefinitions(ref) // for the types of apimachinery
	all[note] = common.OpenAPIDefinition{
		Schema:       *kind("Note is a piece of text.", objectMeta).SetProperty("text", *spec.StringProperty()),
		Dependencies: []string{objectMeta},
	}
	items := spec.ArrayProperty(model(note))
	all[NoteList{}.OpenAPIModelName()] = common.OpenAPIDefinition{
		Schema:       *kind("NoteList is a list of Notes.", listMeta).SetProperty("items", *items),
		Dependencies: []string{listMeta, note},
	}
	return all
}
