package shape

import (
	"bytes"
	"slices"
	"strings"
	"sync"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
)

// Keep copies the values at paths, which the Go type lacks, from a stored object into its update. before returns the
// stored object as this release encodes it, and is called only for a list or for a parent that the update lacks. Keep
// returns the new update, and the paths that it could not preserve.
//
// A value can be preserved if its parent still exists. In a list, the parent is the element that is unchanged, or else
// the only one with the same name.
func (n *Node) Keep(paths []string, stored []byte, before func() []byte, update []byte) (result []byte, lost []string) {
	result, lost = n.keep(paths, stored, before, update)
	return append(bytes.TrimSpace(result), '\n'), record.Union(nil, lost...) // As the JSON encoder ends an object.
}

func (n *Node) keep(paths []string, stored []byte, before func() []byte, update []byte) (result []byte, lost []string) {
	n = n.resolve()
	isAbove := func(path string) bool { return below(path, n.Path) }
	if !slices.ContainsFunc(paths, isAbove) && !n.isRecursive {
		return update, nil
	}
	old, _ := open(stored)
	known := sync.OnceValue(func() container {
		c, _ := open(before())
		c.buildIndex()
		return c
	})
	updated, exists := open(update)
	// An object that holds only unknown fields may be omitted as empty, before the update and after it.
	omitted := isNull(update) && !old.isList && isNull(before())
	if (!exists && !omitted) || (old.isList && len(old.members) != len(known().members)) {
		return update, record.Intersection(n.Unknown(stored), paths)
	}

	if n.element != nil { // The Go type bounds the member count of a struct, but not of a list or a map.
		updated.buildIndex()
	}
	var matcher elementMatcher
	if old.isList {
		matcher = newElementMatcher(updated.members)
	}
	var next int // An unknown field keeps its place, so that an update that changes nothing is not stored.
	for _, m := range old.members {
		child := n.child(m.name)
		if child == nil {
			if slices.Contains(paths, join(n.Path, m.name)) {
				updated.members = slices.Insert(updated.members, next, m)
				next++
			}
			continue
		}
		name := m.name
		childBefore := func() []byte { return known().get(m.name) }
		if old.isList {
			name = matcher.takeElement(childBefore())
		}
		value, lostHere := child.keep(paths, m.value, childBefore, updated.get(name))
		lost = append(lost, lostHere...)
		if value != nil {
			updated.set(name, value)
		}
		next = max(next, updated.index(name)+1)
	}
	if !exists && len(updated.members) == 0 {
		return update, lost
	}
	return updated.bytes(), lost
}

// InElement reports whether a path leads through an element of a list or a map.
func InElement(path string) bool { return strings.Contains(path, anyElement) }
