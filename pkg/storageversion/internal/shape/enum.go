package shape

import (
	"bytes"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/util"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// valueItem returns the form in which an enum value stands in place of a path: "spec.mode=Fast". White space and "%"
// in the value are escaped as in a URL.
func valueItem(path, value string) string {
	var item strings.Builder
	item.WriteString(path + "=")
	for _, r := range value {
		if r == '%' || unicode.IsSpace(r) {
			item.WriteString(url.PathEscape(string(r)))
		} else {
			item.WriteRune(r)
		}
	}
	return item.String()
}

// IsValue reports whether item is an enum value, and not a path.
func IsValue(item string) bool { return strings.Contains(item, "=") }

// fieldOf returns the path of an enum value. It returns a path as it is.
func fieldOf(item string) string {
	path, _, _ := strings.Cut(item, "=")
	return path
}

// structField is like fieldOf, but for a value in a list or a map it returns the path of that list or map.
func structField(item string) string { return strings.TrimRight(fieldOf(item), anyElement) }

func valueOf(item string) string {
	_, escaped, _ := strings.Cut(item, "=")
	value, _ := url.PathUnescape(escaped) // valueItem escaped it.
	return value
}

// Holds reports whether data has an enum value, which is like "spec.mode=Fast".
func (n *Node) Holds(data []byte, item string) bool {
	path, want := fieldOf(item), valueOf(item)
	// Most objects lack the value, and a search for its text is far cheaper than parsing.
	text := bytes.Trim(quote(want), `"`)
	if !bytes.Contains(data, text) {
		return false
	}
	var found bool
	n.walk(data, func(at string, value []byte) bool {
		found = found || (at == path && unquote(value) == want)
		return !found && bytes.Contains(value, text)
	})
	return found
}

// ReadEnums finds the enum values of the types in their OpenAPI definitions.
func (t Types) ReadEnums(get common.GetOpenAPIDefinitions) error {
	definitions := get(func(name string) spec.Ref { return spec.MustCreateRef("#/" + url.QueryEscape(name)) })
	for kind, tree := range t.trees {
		example, err := t.scheme.New(kind)
		if err != nil {
			return err
		}
		name := util.GetCanonicalTypeName(example)
		definition, ok := definitions[name]
		if !ok {
			return fmt.Errorf("the OpenAPI definitions lack %s: generate them again", name)
		}
		t.enums[kind] = tree.enums(definition.Schema, definitions)
	}
	// A version also stores the values that conversions pass on from the others, whether or not it lists them.
	listed := maps.Clone(t.enums)
	for kind := range listed {
		values := sets.New(listed[kind]...)
		for other := range listed {
			if other == kind || other.GroupKind() != kind.GroupKind() {
				continue
			}
			for _, value := range listed[other] {
				values = values.Union(t.effects(Item{Kind: other, Path: value}, kind))
			}
		}
		t.enums[kind] = sets.List(values)
	}
	return nil
}

func (t Types) isEnum(kind schema.GroupVersionKind, path string) bool {
	return slices.ContainsFunc(t.enums[kind], func(value string) bool { return fieldOf(value) == path })
}

// enums returns the enum values at and under n, whose OpenAPI schema is s.
func (n *Node) enums(s spec.Schema, definitions map[string]common.OpenAPIDefinition) []string {
	var items []string
	for _, value := range s.Enum {
		items = append(items, valueItem(n.Path, fmt.Sprint(value)))
	}
	if target := s.Ref.GetURL(); target != nil {
		name, _ := url.QueryUnescape(strings.TrimPrefix(target.EscapedFragment(), "/")) // ReadEnums escaped it.
		items = append(items, n.enums(definitions[name].Schema, definitions)...)
	}
	for _, part := range s.AllOf {
		items = append(items, n.enums(part, definitions)...)
	}
	for name, field := range n.fields {
		items = append(items, field.enums(s.Properties[name], definitions)...)
	}
	if n.element != nil && s.Items != nil && s.Items.Schema != nil {
		items = append(items, n.element.enums(*s.Items.Schema, definitions)...)
	}
	if n.element != nil && s.AdditionalProperties != nil && s.AdditionalProperties.Schema != nil {
		items = append(items, n.element.enums(*s.AdditionalProperties.Schema, definitions)...)
	}
	return items
}

// withValues returns h with the enum values of its fields, each in the release that added the field.
func (h History) withValues(types Types) History {
	current := h.Current()
	for kind, values := range types.enums {
		for _, value := range values {
			field, exists := current[Item{Kind: kind, Path: structField(value)}]
			item := Item{Kind: kind, Path: value}
			if _, listed := current[item]; exists && !listed {
				h = append(h, Change{Release: field.Release, Item: item})
			}
		}
	}
	h.sort()
	return h
}
