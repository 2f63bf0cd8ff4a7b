package shape

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// unknownType is the type of a path that had already been removed when its history gained types.
const unknownType = "?"

// Type is how a field is stored. Pointers and the names of Go types make no difference to it.
type Type struct {
	// JSON is like "int32", "[]object" or "map[string](Quantity)". A type with its own encoding counts by its name, which
	// is in parentheses.
	JSON string
	// Number is the protobuf field number, if the field has one. In an embedded struct it is like "1.4".
	Number string
}

func (t Type) String() string {
	if t.Number == "" {
		return t.JSON
	}
	return t.JSON + "#" + t.Number
}

// Known is false for a field that was removed under a library that recorded no types. That library dropped the values
// of removed fields.
func (t Type) Known() bool { return t.JSON != unknownType }

func parseType(text string) Type {
	var t Type
	t.JSON, t.Number, _ = strings.Cut(text, "#")
	return t
}

func typeOf(field reflect.StructField) Type {
	t := Type{JSON: jsonType(field.Type, nil)}
	if options := strings.Split(field.Tag.Get("json"), ","); slices.Contains(options[1:], "string") {
		t.JSON = "quoted-" + t.JSON
	}
	if options := strings.Split(field.Tag.Get("protobuf"), ","); len(options) > 1 {
		t.Number = strings.TrimSpace(options[1])
	}
	return t
}

// embeddedIn returns the type that a field has in the struct that embeds its own.
func (t Type) embeddedIn(outer Type) Type {
	if t.Number == "" || outer.Number == "" {
		return Type{JSON: t.JSON}
	}
	return Type{JSON: t.JSON, Number: outer.Number + "." + t.Number}
}

// jsonType names t. outer are the lists and maps that contain it.
func jsonType(t reflect.Type, outer []reflect.Type) string {
	t = dereference(t)
	switch {
	case slices.Contains(outer, t):
		return "recursive"
	case hasMarshaler(t):
		name, _, _ := strings.Cut(t.Name(), "[") // Type arguments name packages.
		return "(" + name + ")"
	case hasOwnEncoding(t):
		return "bytes"
	}
	switch t.Kind() {
	case reflect.Struct:
		return "object"
	case reflect.Slice, reflect.Array:
		return "[]" + jsonType(t.Elem(), append(outer, t))
	case reflect.Map:
		return "map[" + jsonType(t.Key(), nil) + "]" + jsonType(t.Elem(), append(outer, t))
	case reflect.Int, reflect.Uint:
		return t.Kind().String() + "64"
	default:
		return t.Kind().String()
	}
}

// fieldTypes returns the type of every field in every version.
func (t Types) fieldTypes() map[Item]Type {
	types := map[Item]Type{}
	for kind, tree := range t.trees {
		for path, fieldType := range tree.types() {
			types[Item{Kind: kind, Path: path}] = fieldType
		}
	}
	return types
}

// fillTypes adds the types and protobuf numbers that lines lack.
func (h History) fillTypes(types Types) {
	actual := types.fieldTypes()
	current := h.Current()
	for i, c := range h {
		if !c.addsField() {
			continue
		}
		_, live := current[c.Item]
		now, exists := actual[c.Item]
		switch {
		case live && exists && (c.Type.JSON == "" || c.Type.JSON == unknownType):
			h[i].Type = now
		case live && c.Type.Number == "":
			h[i].Type.Number = now.Number
		}
		if h[i].Type.JSON == "" {
			h[i].Type.JSON = unknownType
		}
	}
}

// CheckTypes fails if a field is stored differently from what h says.
func (h History) CheckTypes(types Types) error {
	actual := types.fieldTypes()
	current := h.Current()
	for _, c := range h {
		now, exists := actual[c.Item]
		renumbered := c.Type.Number != "" && now.Number != "" && c.Type.Number != now.Number
		if exists && current[c.Item] == c && (c.Type.JSON != now.JSON || renumbered) {
			return fmt.Errorf("the type of %s changed from %s to %s, so releases could not read each other's objects: "+
				"restore the type, and add a field with another name, as skewsafe's docs/evolving.md describes",
				c.Item, c.Type, now)
		}
	}
	return nil
}
