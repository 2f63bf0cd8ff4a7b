// Package plan invents the releases of an API from a seed, and writes their Go types.
package plan

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// A Parent is the struct that holds a field.
type Parent string

// The parents exist in every release.
const (
	Spec   Parent = "spec"
	Nested Parent = "spec.nested"
	Items  Parent = "spec.items[*]"
	Status Parent = "status"
)

// A Type is the Go type of a field.
type Type string

// The types of fields. An enum is a String with Values.
const (
	String  Type = "string"
	Int32   Type = "int32"
	Int64   Type = "int64"
	Strings Type = "[]string"
	Struct  Type = "Leaf"
	Map     Type = "map[string]string"
)

var (
	parents  = []Parent{Spec, Nested, Items, Status}
	types    = []Type{String, Int32, Strings, Int64, Struct}
	versions = []string{"v1alpha1", "v1beta1", "v1"}
)

// A Field is in every version of the releases that have it.
type Field struct {
	// ID identifies the field in all releases.
	ID      int
	Parent  Parent
	Type    Type
	Pointer bool
	// Number is its protobuf field number.
	Number int
	// Values are the values of an enum.
	Values []string
}

// Name returns the field's JSON name. Every other field has a different one in each version.
func (f Field) Name(version string) string {
	if f.ID%2 == 0 {
		version = ""
	}
	return fmt.Sprint("f", f.ID, version)
}

func (f Field) String() string { return fmt.Sprintf("%s.f%d", f.Parent, f.ID) }

// A Release is the API of one build.
type Release struct {
	// Name is unique among the builds of all seeds.
	Name         string
	Major, Minor int
	// Versions are ordered from the least stable to the most.
	Versions     []string
	Fields       []Field
	Subresources []string
	// Changes describes what differs from the release before.
	Changes []string
}

// Number returns the release number, such as "1.2".
func (r Release) Number() string { return fmt.Sprintf("%d.%d", r.Major, r.Minor) }

// Field returns the field with that ID, if the release has it.
func (r Release) Field(id int) (Field, bool) {
	if i := slices.IndexFunc(r.Fields, func(f Field) bool { return f.ID == id }); i >= 0 {
		return r.Fields[i], true
	}
	return Field{}, false
}

func (r Release) String() string { return r.Number() + ": " + strings.Join(r.Changes, "; ") }

// A Plan is the life of one API.
type Plan struct {
	Seed uint64
	// Protobuf is the storage media type, instead of JSON.
	Protobuf bool
	// ItemKey is the JSON name of the field that tells the elements of spec.items apart.
	ItemKey string
	// Releases are in the order in which they ship.
	Releases []Release
	// Retyped follows the first release, and changes the type of one of its fields.
	Retyped Release
	// Unnumbered has the number of one of Releases, and other types.
	Unnumbered Release
}

// New returns the plan for a seed. Each has every kind of change, and any four consecutive seeds cover both media types
// and every kind of type change.
func New(seed uint64) Plan {
	const releases = 6
	a := &author{random: rand.New(rand.NewPCG(seed, 0))}
	p := Plan{Seed: seed, Protobuf: seed%2 == 1, ItemKey: "name"}
	if seed%4 == 2 {
		p.ItemKey = "title"
	}
	p.Releases = []Release{a.first()}
	changes := a.deal(releases - 1)
	major := a.random.IntN(len(changes))
	for i := range changes {
		r := p.Releases[i].next()
		if i == major {
			r.Major++
			r.Minor = 0
		}
		for _, apply := range changes[i] {
			apply(&r)
		}
		p.Releases = append(p.Releases, r)
	}

	p.Retyped = p.Releases[0].next()
	retype(&p.Retyped, seed)
	p.Unnumbered = Pick(a.random, p.Releases[1:4]).copy()
	Pick(a.random, []change{a.addField, a.addValue, a.removeField})(&p.Unnumbered)

	for i, r := range p.builds() {
		r.Name = fmt.Sprintf("seed%dBuild%d", seed, i)
	}
	return p
}

func (p *Plan) builds() []*Release {
	builds := []*Release{&p.Retyped, &p.Unnumbered}
	for i := range p.Releases {
		builds = append(builds, &p.Releases[i])
	}
	return builds
}

// Pick returns a random element.
func Pick[T any](random *rand.Rand, all []T) T { return all[random.IntN(len(all))] }
