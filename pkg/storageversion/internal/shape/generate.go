package shape

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"unicode"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
)

// Types are the Go types that a history describes.
type Types struct {
	scheme *runtime.Scheme
	trees  map[schema.GroupVersionKind]*Node
	// enums holds the enum values that ReadEnums found, each like "spec.mode=Fast".
	enums  map[schema.GroupVersionKind][]string
	probed map[probe]sets.Set[string]
}

// TypesOf returns each version of the kinds that include accepts, of those that have metadata and a list kind.
func TypesOf(scheme *runtime.Scheme, include func(schema.GroupKind) bool) Types {
	types := Types{
		scheme: scheme,
		trees:  map[schema.GroupVersionKind]*Node{},
		enums:  map[schema.GroupVersionKind][]string{},
		probed: map[probe]sets.Set[string]{},
	}
	for kind, goType := range scheme.AllKnownTypes() {
		hasMetadata := reflect.PointerTo(goType).Implements(reflect.TypeFor[metav1.Object]())
		hasList := scheme.Recognizes(kind.GroupVersion().WithKind(kind.Kind + "List"))
		if kind.Version != runtime.APIVersionInternal && hasMetadata && hasList && include(kind.GroupKind()) {
			types.trees[kind] = TreeOf(goType)
		}
	}
	return types
}

// Diff returns the lines that release must add to h, so that it describes the types. It never removes an enum value,
// because objects may go on using one that is no longer listed.
func (h History) Diff(types Types, release record.Release) History {
	var changes History
	unmatched := h.Current()
	for kind, tree := range types.trees {
		fields := tree.types()
		for _, path := range slices.Concat([]string{""}, slices.Collect(maps.Keys(fields)), types.enums[kind]) {
			item := Item{Kind: kind, Path: path}
			if _, listed := unmatched[item]; !listed {
				changes = append(changes, Change{Release: release, Item: item, Type: fields[path]})
			}
			delete(unmatched, item)
		}
	}
	for item := range unmatched {
		if !IsValue(item.Path) {
			changes = append(changes, Change{Release: release, Removed: true, Item: item})
		}
	}
	changes.sort()
	return changes
}

// Update returns h with the lines of release generated from the types. The lines of earlier releases gain what they
// lack, such as types, and otherwise never change.
func (h History) Update(types Types, release record.Release) (History, error) {
	if len(h) > 0 && !release.AtLeast(h[len(h)-1].Release) {
		return nil, fmt.Errorf("the schema history reaches release %s, but this is release %s: raise the server's release",
			h[len(h)-1].Release, release)
	}
	earlier := slices.DeleteFunc(slices.Clone(h), func(c Change) bool { return c.Release == release })
	linkFrom := release
	if earlier.LacksTypes() {
		earlier = earlier.withValues(types)
		linkFrom = record.Release{}
	}
	earlier.fillTypes(types)
	if err := earlier.CheckTypes(types); err != nil {
		return nil, err
	}
	changes := earlier.Diff(types, release)
	if err := earlier.checkAdditions(changes); err != nil {
		return nil, err
	}
	updated := slices.Concat(earlier, changes)
	updated.nameFields(types, release)
	updated.linkVersions(types, linkFrom)
	return updated, nil
}

// checkAdditions refuses a new field that would be read from the stored values of an earlier one.
func (h History) checkAdditions(changes History) error {
	type slot struct {
		parent Item
		number string
	}
	slotOf := func(c Change) slot { return slot{Item{Kind: c.Kind, Path: parentOf(c.Path)}, c.Type.Number} }
	numbered := map[slot]Item{}
	removed := sets.New[Item]()
	for _, c := range h {
		if c.Removed {
			removed.Insert(c.Item)
		} else if c.Type.Number != "" {
			numbered[slotOf(c)] = c.Item
		}
	}
	for _, c := range changes {
		other, taken := numbered[slotOf(c)]
		switch {
		case c.Removed:
		case strings.ContainsFunc(c.Path, unicode.IsSpace) || (IsValue(c.Path) && c.Type != Type{}):
			return fmt.Errorf("the JSON name %q in %s has white space or \"=\": rename it", c.Path, c.Kind.Kind)
		case removed.Has(c.Item):
			return fmt.Errorf("%s was removed in an earlier release, and etcd may still hold its old values: "+
				"use another name", c.Item)
		case taken:
			return fmt.Errorf("%s has the protobuf number %s, under which etcd may still hold values of %s: "+
				"use another number", c.Item, c.Type.Number, other.Path)
		}
	}
	return nil
}

// nameFields gives the fields that release adds their names in the storage record. Paths that convert into one another
// share the name of the path in the most preferred version. A name is never shared between releases.
func (h History) nameFields(types Types, release record.Release) {
	type kindName struct {
		kind schema.GroupKind
		name string
	}
	taken := map[kindName]bool{}
	var added []Item
	for _, c := range h.gated() {
		if c.Release == release {
			added = append(added, c.Item)
		} else {
			taken[kindName{c.Kind.GroupKind(), cmp.Or(c.Name, c.Path)}] = true
		}
	}
	slices.SortStableFunc(added, func(a, b Item) int { return preferredFirst(a.Kind, b.Kind) })

	names := map[Item]string{}
	for _, item := range added {
		if names[item] != "" {
			continue
		}
		name := item.Path
		if taken[kindName{item.Kind.GroupKind(), name}] {
			name = item.Kind.Version + ":" + name
		}
		names[item] = name
		for _, other := range added {
			if other.Kind != item.Kind && names[other] == "" && types.converts(item, other) {
				names[other] = name
			}
		}
	}
	for i, c := range h {
		if name := names[c.Item]; !c.Removed && name != "" && name != c.Path {
			h[i].Name = name
		}
	}
}

// linkVersions names the gated fields in each version that was born with them, in release from or later. Without that,
// the use of a field would go unnoticed in the objects that are stored in such a version.
func (h History) linkVersions(types Types, from record.Release) {
	lines := map[Item]*Change{}
	for i, c := range h {
		if !c.Removed {
			lines[c.Item] = &h[i]
		}
	}
	for _, version := range slices.SortedFunc(maps.Keys(types.trees), preferredFirst) {
		born := lines[Item{Kind: version}].Release
		if !born.AtLeast(from) {
			continue
		}
		for _, field := range h.Resource(version.GroupKind()).Fields {
			if _, linked := field.Paths[version.GroupVersion().String()]; linked || !born.AtLeast(field.Since) {
				continue
			}
			line := lines[Item{Kind: version, Path: types.pathIn(version, field)}]
			if line != nil && line.Release == born && line.Name == "" {
				line.Name = field.Name
			}
		}
	}
}

// pathIn returns a field's path in a version. If the conversions do not show it, as when the other versions have been
// dropped, it assumes that the path is the same.
func (t Types) pathIn(version schema.GroupVersionKind, field Field) string {
	var same string
	for _, apiVersion := range slices.Sorted(maps.Keys(field.Paths)) {
		item := Item{Kind: schema.FromAPIVersionAndKind(apiVersion, version.Kind), Path: field.Paths[apiVersion]}
		same = item.Path
		if t.trees[item.Kind] == nil {
			continue
		}
		if path := t.counterpart(item, version); path != "" {
			return path
		}
	}
	return same
}
