package shape

import (
	"bytes"
	"slices"
	"strings"
)

// Unknown returns the paths in data that the Go type lacks. A null holds nothing, so it does not count.
func (n *Node) Unknown(data []byte) []string {
	var paths []string
	everywhere := func([]byte) bool { return true }
	n.filter(data, everywhere, func(path string, field *Node, value []byte) bool {
		if field == nil && !isNull(value) && !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
		return true
	})
	return paths
}

// Remove returns data without the paths, and those of them that it held. The paths need not be in the Go type.
func (n *Node) Remove(data []byte, paths ...string) (rest []byte, found []string) {
	return n.removeIf(data, paths, func(*Node, []byte) bool { return true })
}

// RemoveEmpty is like Remove, but removes only empty structs that the Go type holds by value. Decoding those has no
// effect, so rest decodes to the same object as data.
func (n *Node) RemoveEmpty(data []byte, paths ...string) (rest []byte, found []string) {
	return n.removeIf(data, paths, func(field *Node, value []byte) bool {
		return field != nil && field.byValue && string(value) == "{}"
	})
}

func (n *Node) removeIf(data []byte, paths []string, matches func(field *Node, value []byte) bool,
) (rest []byte, found []string) {
	// Most values hold none of the paths, and a search for their last names is far cheaper than parsing.
	var names [][]byte
	for _, path := range paths {
		name := path[strings.LastIndex(path, ".")+1:]
		names = append(names, quote(name)[1:])
	}
	mayHold := func(value []byte) bool {
		return slices.ContainsFunc(names, func(name []byte) bool { return bytes.Contains(value, name) })
	}
	rest = n.filter(data, mayHold, func(path string, field *Node, value []byte) bool {
		remove := slices.Contains(paths, path) && matches(field, value)
		if remove && !slices.Contains(found, path) {
			found = append(found, path)
		}
		return !remove
	})
	if len(found) == 0 {
		return data, nil
	}
	return append(rest, '\n'), found // As the JSON encoder ends an object.
}

// filter returns data with only the struct fields that keep accepts. It skips the values that enter rejects. keep
// is passed a nil field if the Go type lacks it.
func (n *Node) filter(data []byte, enter func(value []byte) bool,
	keep func(path string, field *Node, value []byte) bool,
) []byte {
	n = n.resolve()
	if (n.fields == nil && n.element == nil) || !enter(data) {
		return data
	}
	c, ok := open(data)
	if !ok {
		return data
	}
	kept := container{isList: c.isList}
	for _, m := range c.members {
		child := n.child(m.name)
		if n.fields != nil && !keep(join(n.Path, m.name), child, m.value) {
			continue
		}
		if child != nil {
			m.value = child.filter(m.value, enter, keep)
		}
		kept.members = append(kept.members, m)
	}
	return kept.bytes()
}

// child returns the node of a member, or nil if the Go type lacks it.
func (n *Node) child(name string) *Node {
	if n.fields == nil {
		return n.element
	}
	return n.fields[name]
}

// walk calls visit for each value in data that the Go type has, and enters those for which it returns true.
func (n *Node) walk(data []byte, visit func(path string, value []byte) bool) {
	n = n.resolve()
	if n.fields == nil && n.element == nil {
		return
	}
	c, _ := open(data)
	for _, m := range c.members {
		if child := n.child(m.name); child != nil && visit(child.Path, m.value) {
			child.walk(m.value, visit)
		}
	}
}
