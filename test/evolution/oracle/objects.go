package main

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/skewsafe/skewsafe/test/evolution/plan"
	"github.com/skewsafe/skewsafe/test/evolution/widgets"
)

// itemKeys name the elements that spec.items has in every object.
var itemKeys = []string{"first", "second"}

// A slot is where an object holds a field. item is 0 outside the list.
type slot struct{ field, item int }

// A value is what a slot holds.
type value struct {
	// content is decoded JSON.
	content any
	// owner is the field manager that set it, and version the API version that it used. They are empty in the list,
	// which is atomic.
	owner, version string
}

// An object is what clients were told that a widget holds.
type object map[slot]value

// slots returns those that a build has.
func (b *build) slots() []slot {
	var slots []slot
	for _, f := range b.Fields {
		slots = append(slots, slot{f.ID, 0})
		if f.Parent == plan.Items {
			slots = append(slots, slot{f.ID, 1})
		}
	}
	return slots
}

// newContent returns a value for the field that is neither zero nor the current one.
func (w *world) newContent(f plan.Field, current any) any {
	text := fmt.Sprint("text-", w.next())
	switch {
	case len(f.Values) > 0:
		// The last value is the most likely to be gated.
		if last := f.Values[len(f.Values)-1]; last != current && w.oneIn(2) {
			return last
		}
		if choice := plan.Pick(w.random, f.Values); choice != current {
			return choice
		}
		return w.newContent(f, current)
	case f.Type == plan.String:
		return text
	case f.Type == plan.Strings:
		return []any{text, "more"}
	case f.Type == plan.Struct:
		return document{"text": text}
	default:
		return float64(w.next())
	}
}

// A document is an object or a list as JSON.
type document = map[string]any

func newDocument(version, name string) document {
	apiVersion := widgets.Kind.Group + "/" + version
	return document{"apiVersion": apiVersion, "kind": widgets.Kind.Kind, "metadata": document{"name": name}}
}

func child(d document, name string) document {
	if d[name] == nil {
		d[name] = document{}
	}
	return d[name].(document)
}

// parentOf returns the part of d that holds a field, and adds it if it is missing.
func parentOf(d document, f plan.Field, s slot) document {
	if f.Parent == plan.Items {
		return child(d, "spec")["items"].([]any)[s.item].(document)
	}
	for name := range strings.SplitSeq(string(f.Parent), ".") {
		d = child(d, name)
	}
	return d
}

// contentOf returns nil for a field that is absent or zero. Protobuf stores a zero, which then shows if the field has
// become a pointer.
func contentOf(d document, f plan.Field, s slot, version string) any {
	content := parentOf(d, f, s)[f.Name(version)]
	if reflect.DeepEqual(content, document{}) || content == "" || content == 0.0 {
		return nil
	}
	return content
}

// verify compares what a replica has returned with what clients stored, in every field of the replica's release.
func (r *replica) verify(d document, version string) {
	stored := unstructured.Unstructured{Object: d}
	want, exists := r.w.objects[stored.GetName()]
	if !exists {
		r.w.fail(plan.WrongValue, "%s finds %s, which was deleted", r.Number(), stored.GetName())
	}
	for _, s := range r.slots() {
		f, _ := r.Field(s.field)
		if got := contentOf(d, f, s, version); !reflect.DeepEqual(got, want[s].content) {
			r.w.fail(plan.WrongValue, "%s finds %v in %s of %s, want %v",
				r.Number(), got, f, stored.GetName(), want[s].content)
		}
		owner := want[s].owner
		if owner != "" && !r.hasDropped(want[s].version) && !owns(stored.GetManagedFields(), owner, f) {
			entries, _ := json.Marshal(stored.GetManagedFields())
			r.w.fail(plan.LostOwner, "%s finds that %s no longer owns %s of %s: %s",
				r.Number(), owner, f, stored.GetName(), entries)
		}
	}
}

func owns(entries []metav1.ManagedFieldsEntry, manager string, f plan.Field) bool {
	for _, entry := range entries {
		_, version, _ := strings.Cut(entry.APIVersion, "/")
		if entry.Manager == manager && strings.Contains(entry.FieldsV1.String(), `"f:`+f.Name(version)+`"`) {
			return true
		}
	}
	return false
}
