package shape

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
)

// UpdateVariable is the environment variable under which storageversiontest writes the history.
const UpdateVariable = "UPDATE_SCHEMA_HISTORY"

// UpdateHint tells how to bring a history up to date.
const UpdateHint = "Update it with: " + UpdateVariable + "=1 go test ./..."

// History is the lines of a schema history file.
type History []Change

// Item is a kind in one version, one of its paths, or one value of an enum.
type Item struct {
	Kind schema.GroupVersionKind
	// Path is empty for the kind itself. For an enum value it is like "spec.mode=Fast".
	Path string
}

func (i Item) String() string {
	return strings.TrimSpace(fmt.Sprintf("%s %s %s", i.Kind.GroupVersion(), i.Kind.Kind, i.Path))
}

// isField reports whether the item is a path, and neither a kind nor an enum value.
func (i Item) isField() bool { return i.Path != "" && !IsValue(i.Path) }

// lineSyntax is the form of each line of a history.
const lineSyntax = "RELEASE add|remove GROUP/VERSION KIND [PATH TYPE|PATH=VALUE [as NAME_IN_THE_STORAGE_RECORD]]"

// Header is the comment at the top of a history.
const Header = "# Schema history: what each release added to the stored API, and removed from it. " +
	"Generated: do not edit.\n# Each line is " + lineSyntax + ".\n# " + UpdateHint + "\n"

// Change is one line of a history.
type Change struct {
	Release record.Release
	Removed bool
	Item
	// Type is set on a line that adds a field.
	Type Type
	// Name is the name in the storage record of the gated field that Path stands for. It is empty if the line itself is
	// gated under the name Path.
	Name string
}

func (c Change) String() string {
	verb := "add"
	if c.Removed {
		verb = "remove"
	}
	line := strings.TrimSpace(fmt.Sprintf("%s %s %s %s", c.Release, verb, c.Item, c.Type))
	if c.Name != "" {
		line += " as " + c.Name
	}
	return line
}

func (c Change) addsField() bool { return !c.Removed && c.isField() }

// Parse reads a history. It skips blank lines and those that start with "#".
func Parse(text string) (History, error) {
	var history History
	for i, line := range strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n") {
		words := strings.Fields(line)
		if len(words) == 0 || strings.HasPrefix(words[0], "#") {
			continue
		}
		change, err := parseChange(words)
		if err != nil {
			return nil, fmt.Errorf("line %d of the schema history, %q: %w. Restore the file from version control",
				i+1, strings.Join(words, " "), err)
		}
		history = append(history, change)
	}
	history.sort()
	return history, history.checkOrder()
}

func parseChange(words []string) (Change, error) {
	var c Change
	if last := len(words) - 1; last >= 6 && words[last-1] == "as" {
		c.Name = words[last]
		words = words[:last-1]
	}
	if len(words) < 4 || len(words) > 6 || (words[1] != "add" && words[1] != "remove") {
		return c, errors.New("it must be " + lineSyntax)
	}
	release, err := record.ParseRelease(words[0])
	if err != nil {
		return c, fmt.Errorf("its first word %w", err)
	}
	groupVersion, err := schema.ParseGroupVersion(words[2])
	c.Release = release
	c.Removed = words[1] == "remove"
	c.Kind = groupVersion.WithKind(words[3])
	if len(words) > 4 {
		c.Path = words[4]
	}
	if len(words) > 5 {
		c.Type = parseType(words[5])
	}
	return c, err
}

// checkOrder checks that each item is added once, and removed at most once after that.
func (h History) checkOrder() error {
	last := map[Item]Change{}
	for _, c := range h {
		before, seen := last[c.Item]
		_, kindSeen := last[Item{Kind: c.Kind}]
		if c.Removed != seen || before.Removed || (c.Path != "" && !kindSeen) {
			return fmt.Errorf("the schema history has %q out of order or twice. Restore the file from version control", c)
		}
		last[c.Item] = c
	}
	return nil
}

// sort puts each release after the one before, so that a new release only appends lines.
func (h History) sort() {
	slices.SortStableFunc(h, func(a, b Change) int {
		return cmp.Or(a.Release.Compare(b.Release), cmp.Compare(a.Kind.Group, b.Kind.Group),
			cmp.Compare(a.Kind.Kind, b.Kind.Kind), cmp.Compare(a.Kind.Version, b.Kind.Version), cmp.Compare(a.Path, b.Path))
	})
}

func (h History) String() string {
	var text strings.Builder
	for _, c := range h {
		text.WriteString(c.String() + "\n")
	}
	return text.String()
}

// Groups returns the API groups in h, sorted.
func (h History) Groups() []string {
	var groups []string
	for _, c := range h {
		groups = record.Union(groups, c.Kind.Group)
	}
	slices.Sort(groups)
	return groups
}

// Versions returns the versions that a group has or once had.
func (h History) Versions(group string) []schema.GroupVersion {
	var versions []schema.GroupVersion
	for _, c := range h {
		if version := c.Kind.GroupVersion(); version.Group == group && !slices.Contains(versions, version) {
			versions = append(versions, version)
		}
	}
	return versions
}

// Current returns the items that have been added and not removed, each with its line.
func (h History) Current() map[Item]Change {
	current := map[Item]Change{}
	for _, c := range h {
		current[c.Item] = c
		if c.Removed {
			delete(current, c.Item)
		}
	}
	return current
}

// LacksTypes reports whether h was generated before histories had types.
func (h History) LacksTypes() bool {
	return slices.ContainsFunc(h, func(c Change) bool { return c.addsField() && c.Type.JSON == "" })
}

// gated returns the lines that add a path after the first release of its version, or a value after the first release
// that listed the values of its enum. A path that comes in the same release as its parent needs no gate of its own.
func (h History) gated() []Change {
	added := map[Item]record.Release{}
	listed := map[Item]record.Release{}
	var gated []Change
	for _, c := range h {
		var parent record.Release
		switch {
		case c.Removed:
			continue
		case IsValue(c.Path):
			enum := Item{Kind: c.Kind, Path: fieldOf(c.Path)}
			if _, ok := listed[enum]; !ok {
				listed[enum] = c.Release
			}
			parent = listed[enum]
		default:
			added[c.Item] = c.Release
			parent = added[Item{Kind: c.Kind, Path: parentIn(added, c.Item)}]
		}
		if c.Release != parent {
			gated = append(gated, c)
		}
	}
	return gated
}

// parentIn returns the path of the nearest ancestor of item that is in known, or "".
func parentIn(known map[Item]record.Release, item Item) string {
	for item.Path != "" {
		item.Path = item.Path[:max(0, strings.LastIndexAny(item.Path, ".["))]
		if _, ok := known[item]; ok {
			break
		}
	}
	return item.Path
}

// Resource returns the history of a kind. It has no Versions if the kind is not in h, or was removed.
func (h History) Resource(kind schema.GroupKind) Resource {
	own := slices.DeleteFunc(slices.Clone(h), func(c Change) bool { return c.Kind.GroupKind() != kind })
	if len(own) == 0 {
		return Resource{}
	}
	r := Resource{Since: own[0].Release, Removed: own.removals()}
	for item, c := range own.Current() {
		if item.Path == "" {
			r.Versions = append(r.Versions, Version{APIVersion: item.Kind.GroupVersion().String(), Since: c.Release})
		}
	}
	// A stable version is preferred to a beta, and a beta to an alpha, in whatever order they were added.
	slices.SortFunc(r.Versions, func(a, b Version) int {
		return version.CompareKubeAwareVersionStrings(a.Name(), b.Name())
	})
	r.Fields = own.fields()
	return r
}

// removals returns the removed paths of one kind's history, by apiVersion and path.
func (h History) removals() map[string]map[string]Removal {
	types := map[Item]Type{}
	removals := map[string]map[string]Removal{}
	for _, c := range h {
		apiVersion := c.Kind.GroupVersion().String()
		if removals[apiVersion] == nil {
			removals[apiVersion] = map[string]Removal{}
		}
		if c.Removed {
			removals[apiVersion][c.Path] = Removal{Release: c.Release, Type: types[c.Item]}
		}
		types[c.Item] = c.Type
	}
	return removals
}

// fields returns the gated fields of one kind's history.
func (h History) fields() []Field {
	var fields []Field
	index := map[string]int{}
	for _, c := range h.gated() {
		name := cmp.Or(c.Name, c.Path)
		if _, ok := index[name]; !ok {
			index[name] = len(fields)
			fields = append(fields, Field{Name: name, Since: c.Release, Paths: map[string]string{}})
		}
		fields[index[name]].Paths[c.Kind.GroupVersion().String()] = c.Path
	}
	// A version that had the field from its first release only names it.
	for _, c := range h {
		if i, ok := index[c.Name]; ok {
			fields[i].Paths[c.Kind.GroupVersion().String()] = c.Path
		}
	}
	return fields
}
