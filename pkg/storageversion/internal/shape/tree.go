package shape

import (
	"cmp"
	"encoding"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// anyElement stands in a path for every element of a list, and every value of a map.
const anyElement = "[*]"

// Node is a JSON value that a Go type can hold. A node with neither fields nor an element is a leaf.
type Node struct {
	// Path is like "spec.containers[*].name". It is empty for the object itself.
	Path string

	// storedAs is set for a struct field.
	storedAs Type

	fields  map[string]*Node // Not nil for a struct.
	element *Node            // Not nil for a list or a map.
	isList  bool
	// byValue is true for a struct that exists whenever its parent does, because no pointer leads to it.
	byValue bool
	// repeats is the ancestor that has the same type, if the type is recursive. Deeper values take its paths.
	repeats *Node
	// isRecursive is true if a node under this one repeats an ancestor.
	isRecursive bool
}

// TreeOf returns the paths of an API type. The object's own metadata is a leaf: it changes with k8s.io/apimachinery,
// not with the server's releases.
func TreeOf(objectType reflect.Type) *Node {
	root := newNode("", objectType, map[reflect.Type]*Node{})
	if root.fields != nil {
		for _, name := range []string{"apiVersion", "kind", "metadata"} {
			root.fields[name] = &Node{Path: name}
		}
	}
	return root
}

func newNode(path string, t reflect.Type, ancestors map[reflect.Type]*Node) *Node {
	isPointer := t.Kind() == reflect.Pointer
	t = dereference(t)
	n := &Node{Path: path, repeats: ancestors[t]}
	if n.repeats != nil {
		for _, ancestor := range ancestors {
			ancestor.isRecursive = true
		}
	}
	if n.repeats != nil || hasOwnEncoding(t) {
		return n
	}
	ancestors[t] = n
	defer delete(ancestors, t)

	switch t.Kind() {
	case reflect.Struct:
		n.byValue = !isPointer
		n.fields = map[string]*Node{}
		for name, field := range jsonFields(t) {
			n.fields[name] = newNode(join(path, name), field.goType, ancestors)
			n.fields[name].storedAs = field.storedAs
		}
	case reflect.Map, reflect.Slice, reflect.Array:
		n.element = newNode(path+anyElement, t.Elem(), ancestors)
		n.isList = t.Kind() != reflect.Map
	}
	return n
}

func dereference(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}

// hasOwnEncoding reports whether t's JSON cannot be derived from its fields or elements.
func hasOwnEncoding(t reflect.Type) bool {
	return hasMarshaler(t) || (t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8)
}

// hasMarshaler is true for types such as Quantity, Time and RawExtension.
func hasMarshaler(t reflect.Type) bool {
	pointer := reflect.PointerTo(t)
	return pointer.Implements(reflect.TypeFor[json.Marshaler]()) ||
		pointer.Implements(reflect.TypeFor[json.Unmarshaler]()) ||
		pointer.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}

type jsonField struct {
	goType   reflect.Type
	storedAs Type
}

// jsonFields returns a struct's fields by JSON name, with those of embedded structs. The fields of a struct that is
// embedded by pointer can be absent, so they are returned as pointers.
func jsonFields(t reflect.Type) map[string]jsonField {
	embedded := map[string]jsonField{}
	own := map[string]jsonField{}
	for field := range t.Fields() {
		tag := field.Tag.Get("json")
		name, _, _ := strings.Cut(tag, ",")
		switch {
		case tag == "-":
		case field.Anonymous && name == "" && dereference(field.Type).Kind() == reflect.Struct:
			for name, inner := range jsonFields(dereference(field.Type)) {
				if field.Type.Kind() == reflect.Pointer {
					inner.goType = reflect.PointerTo(inner.goType)
				}
				inner.storedAs = inner.storedAs.embeddedIn(typeOf(field))
				embedded[name] = inner
			}
		case field.IsExported():
			own[cmp.Or(name, field.Name)] = jsonField{goType: field.Type, storedAs: typeOf(field)}
		}
	}
	maps.Copy(embedded, own)
	return embedded
}

func join(parent, name string) string {
	if parent == "" {
		return name
	}
	return parent + "." + name
}

// parentOf returns the path of the struct that has a field.
func parentOf(path string) string { return path[:max(0, strings.LastIndex(path, "."))] }

// below reports whether path is ancestor, lies under it, or is one of its enum values.
func below(path, ancestor string) bool {
	rest, ok := strings.CutPrefix(path, ancestor)
	return ok && (ancestor == "" || rest == "" || rest[0] == '.' || rest[0] == '[' || rest[0] == '=')
}

func (n *Node) resolve() *Node { return cmp.Or(n.repeats, n) }

// Paths returns the path of every struct field, sorted.
func (n *Node) Paths() []string { return slices.Sorted(maps.Keys(n.types())) }

// types returns the type of every struct field, by path.
func (n *Node) types() map[string]Type {
	types := map[string]Type{}
	n.visit(func(node *Node) {
		if node.storedAs != (Type{}) {
			types[node.Path] = node.storedAs
		}
	})
	return types
}

// visit calls f for n and for each node under it.
func (n *Node) visit(f func(*Node)) {
	f(n)
	if n.element != nil {
		n.element.visit(f)
	}
	for _, field := range n.fields {
		field.visit(f)
	}
}
