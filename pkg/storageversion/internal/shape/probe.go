package shape

import (
	"encoding/json"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/version"
)

// probeValues are tried in turn, until one suits the Go type of a leaf.
var probeValues = []string{`"1"`, `1`, `true`, `"1s"`, `"2001-01-01T00:00:00Z"`, `"MQ=="`, `{}`}

func preferredFirst(a, b schema.GroupVersionKind) int {
	return version.CompareKubeAwareVersionStrings(b.Version, a.Version)
}

// counterpart returns the path that stands for a field or an enum value in another version, or "".
func (t Types) counterpart(field Item, other schema.GroupVersionKind) string {
	for _, path := range sets.List(t.effects(field, other)) { // A struct comes before its fields.
		if IsValue(path) == IsValue(field.Path) && t.within(Item{Kind: other, Path: path}, field) {
			return path
		}
	}
	return ""
}

// within reports whether a, and each field below it, converts into b. An ancestor of b's counterpart does not.
func (t Types) within(a, b Item) bool {
	return t.converts(a, b) && !slices.ContainsFunc(t.trees[a.Kind].Paths(), func(path string) bool {
		return below(path, a.Path) && !t.converts(Item{Kind: a.Kind, Path: path}, b)
	})
}

// converts reports whether setting from changes to.
func (t Types) converts(from, to Item) bool {
	return from.Kind.GroupKind() == to.Kind.GroupKind() && t.effects(from, to.Kind).Has(to.Path)
}

type probe struct {
	from Item
	to   schema.GroupVersionKind
}

// effects returns the paths in another version that setting from changes, by running the scheme's conversions on a
// sample object. If from is an enum value, it returns the enum values that result.
func (t Types) effects(from Item, to schema.GroupVersionKind) sets.Set[string] {
	if known, ok := t.probed[probe{from, to}]; ok {
		return known
	}
	tree := t.trees[from.Kind]
	path, values := from.Path, probeValues
	if IsValue(path) {
		path, values = fieldOf(path), []string{string(quote(valueOf(path))), valueOf(path)}
	}
	effects := sets.New[string]()
	for _, value := range values {
		with := tree.sample(path, value)
		without, _ := tree.Remove(with, structField(path))
		convertedWith, err := t.convert(with, from.Kind, to)
		if err != nil {
			continue
		}
		convertedWithout, _ := t.convert(without, from.Kind, to)
		after, before := t.trees[to].values(convertedWith), t.trees[to].values(convertedWithout)
		for _, item := range after.SymmetricDifference(before).UnsortedList() {
			if !IsValue(from.Path) {
				effects.Insert(fieldOf(item))
			} else if after.Has(item) && t.isEnum(to, fieldOf(item)) {
				effects.Insert(item)
			}
		}
	}
	t.probed[probe{from, to}] = effects
	return effects
}

func (t Types) convert(data []byte, from, to schema.GroupVersionKind) ([]byte, error) {
	object, err := t.scheme.New(from)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(data, object); err != nil {
		return nil, err
	}
	t.scheme.Default(object) // Conversions may rely on defaults.
	internal := schema.GroupVersion{Group: from.Group, Version: runtime.APIVersionInternal}
	if t.scheme.Recognizes(internal.WithKind(from.Kind)) {
		if object, err = t.scheme.ConvertToVersion(object, internal); err != nil {
			return nil, err
		}
	}
	if object, err = t.scheme.ConvertToVersion(object, to.GroupVersion()); err != nil {
		return nil, err
	}
	return json.Marshal(object)
}

// sample returns JSON that sets path, and nothing else. If path is not a leaf, it sets the first leaf below it.
func (n *Node) sample(path, value string) []byte {
	if n.element != nil {
		c := container{isList: n.isList}
		c.set("key", n.element.sample(path, value))
		return c.bytes()
	}
	for _, name := range slices.Sorted(maps.Keys(n.fields)) {
		if field := n.fields[name]; below(path, field.Path) || below(field.Path, path) {
			var c container
			c.set(name, field.sample(path, value))
			return c.bytes()
		}
	}
	return []byte(value)
}

// values returns everything in data, each in the form of an enum value.
func (n *Node) values(data []byte) sets.Set[string] {
	values := sets.New[string]()
	n.walk(data, func(path string, value []byte) bool {
		values.Insert(valueItem(path, unquote(value)))
		return true
	})
	return values
}
