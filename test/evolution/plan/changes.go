package plan

import (
	"fmt"
	"math/rand/v2"
	"slices"
)

// A change edits a release.
type change func(*Release)

// An author makes random changes, and never uses a name or a protobuf number twice.
type author struct {
	random *rand.Rand
	lastID int
}

func (r Release) copy() Release {
	r.Versions = slices.Clone(r.Versions)
	r.Fields = slices.Clone(r.Fields)
	r.Subresources = slices.Clone(r.Subresources)
	r.Changes = nil
	return r
}

func (r Release) next() Release {
	r = r.copy()
	r.Minor++
	return r
}

func (r *Release) note(format string, args ...any) {
	r.Changes = append(r.Changes, fmt.Sprintf(format, args...))
}

// first returns a release that starts with one field of each type, and has two fields in each parent.
func (a *author) first() Release {
	r := Release{Major: 1, Minor: 7, Versions: versions[:1]}
	for i := range 2 * len(parents) {
		f := a.newField(parents[i%len(parents)], types[i%len(types)])
		if i >= len(types) {
			f.Type = String
			f.Values = []string{"A", "B"}
		}
		r.Fields = append(r.Fields, f)
	}
	r.note("the first release")
	return r
}

// deal spreads every kind of change over n releases. No field is removed in the release that adds it.
func (a *author) deal(n int) [][]change {
	hands := make([][]change, n)
	anywhere := func(changes ...change) {
		for _, c := range changes {
			i := a.random.IntN(n)
			hands[i] = append(hands[i], c)
		}
	}
	// Some releases only add, so that a rollback after finalizing is possible.
	order := a.random.Perm(n)
	hands[order[0]] = []change{a.removeField}
	hands[order[1]] = []change{a.renameField}
	anywhere(a.addField, a.addField, a.addField, a.addValue, a.addValue, a.addSubresource, a.togglePointer)

	// One version is born with a field that the older versions gain in the same release.
	steps := a.random.Perm(n)[:3]
	slices.Sort(steps)
	hands[steps[0]] = append(hands[steps[0]], addVersion, a.addField)
	later := steps[1:]
	a.random.Shuffle(len(later), func(i, j int) { later[i], later[j] = later[j], later[i] })
	hands[later[0]] = append(hands[later[0]], addVersion)
	hands[later[1]] = append(hands[later[1]], dropVersion)
	return hands
}

func (a *author) newField(parent Parent, t Type) Field {
	a.lastID++
	const reservedNumbers = 10 // For the parents themselves.
	return Field{ID: a.lastID, Parent: parent, Type: t, Number: reservedNumbers + a.lastID}
}

func (a *author) addField(r *Release) {
	f := a.newField(Pick(a.random, parents), Pick(a.random, types))
	if f.Type == String && a.random.IntN(2) == 0 {
		f.Values = []string{"A", "B"}
	}
	r.Fields = append(r.Fields, f)
	r.note("adds %s", f)
}

func (a *author) takeField(r *Release) Field {
	i := a.random.IntN(len(r.Fields))
	if len(r.Fields[i].Values) > 0 && len(enums(r)) == 1 {
		return a.takeField(r) // addValue needs it.
	}
	f := r.Fields[i]
	r.Fields = slices.Delete(r.Fields, i, i+1)
	return f
}

func (a *author) removeField(r *Release) { r.note("removes %s", a.takeField(r)) }

func (a *author) renameField(r *Release) {
	old := a.takeField(r)
	f := a.newField(old.Parent, old.Type)
	f.Values = old.Values
	r.Fields = append(r.Fields, f)
	r.note("renames %s to %s", old, f)
}

func enums(r *Release) []*Field {
	var fields []*Field
	for i, f := range r.Fields {
		if len(f.Values) > 0 {
			fields = append(fields, &r.Fields[i])
		}
	}
	return fields
}

func (a *author) addValue(r *Release) {
	f := Pick(a.random, enums(r))
	value := string(rune('A' + len(f.Values)))
	f.Values = append(slices.Clone(f.Values), value)
	r.note("adds the value %s to %s", value, f)
}

// togglePointer changes the Go type, and not the stored shape.
func (a *author) togglePointer(r *Release) {
	f := &r.Fields[a.random.IntN(len(r.Fields))]
	if f.Type == Strings {
		a.togglePointer(r)
		return
	}
	f.Pointer = !f.Pointer
	r.note("makes %s a pointer", f)
}

func (a *author) addSubresource(r *Release) {
	name := Pick(a.random, []string{"status", "approval"})
	r.Subresources = append(r.Subresources, name)
	r.note("adds /%s", name)
}

func addVersion(r *Release) {
	version := versions[slices.Index(versions, r.Versions[len(r.Versions)-1])+1]
	r.Versions = append(r.Versions, version)
	r.note("adds %s", version)
}

func dropVersion(r *Release) {
	r.note("drops %s", r.Versions[0])
	r.Versions = r.Versions[1:]
}

// retype changes the stored shape of a field of the first release.
func retype(r *Release, seed uint64) {
	fieldOf := func(t Type) *Field { return &r.Fields[slices.Index(types, t)] }
	switch seed % 4 {
	case 0:
		fieldOf(String).Type = Int64
		r.note("turns a string into an integer")
	case 1:
		fieldOf(Int64).Number += 100
		r.note("changes a protobuf number")
	case 2:
		fieldOf(Int32).Type = Int64
		r.note("widens an integer")
	case 3:
		fieldOf(Strings).Type = Map
		r.note("turns a list into a map")
	}
}
