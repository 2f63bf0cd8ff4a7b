package plan

import (
	"fmt"
	"slices"
	"strings"
)

// Internal is the version of the type in memory, as in runtime.APIVersionInternal.
const Internal = "__internal"

// Source returns a file for package widgets, with a Go type for each version of each build of the seeds.
func Source(seeds []uint64) string {
	var source strings.Builder
	source.WriteString("package widgets\n")
	for _, seed := range seeds {
		p := New(seed)
		for _, r := range p.builds() {
			for _, version := range slices.Concat(r.Versions, []string{Internal}) {
				fmt.Fprintf(&source, kindSource, r.Name, version, p.ItemKey, r.fieldSource(Spec, version),
					r.fieldSource(Nested, version), r.fieldSource(Items, version), r.fieldSource(Status, version))
			}
		}
	}
	return strings.ReplaceAll(source.String(), "'", "`")
}

const kindSource = `
type %[1]s%[2]sSpec struct {
	Nested struct {
%[5]s
	} 'json:"nested" protobuf:"bytes,1,opt,name=nested"'
	Items []struct {
		Key string 'json:"%[3]s" protobuf:"bytes,1,opt,name=%[3]s"'
%[6]s
	} 'json:"items" protobuf:"bytes,2,rep,name=items"'
%[4]s
}

type %[1]s%[2]sStatus struct {
%[7]s
}

func init() { Register[%[1]s%[2]sSpec, %[1]s%[2]sStatus](%[1]q, %[2]q) }
`

func (r Release) fieldSource(parent Parent, version string) string {
	var lines []string
	for _, f := range r.Fields {
		if f.Parent != parent {
			continue
		}
		goType := string(f.Type)
		if f.Pointer {
			goType = "*" + goType
		}
		wire := "bytes,%d,opt"
		switch f.Type {
		case Int32, Int64:
			wire = "varint,%d,opt"
		case Strings, Map:
			wire = "bytes,%d,rep"
		}
		lines = append(lines, fmt.Sprintf(`F%d %s 'json:"%s,omitempty" protobuf:"%s,name=%[3]s" enum:%[5]q'`,
			f.ID, goType, f.Name(version), fmt.Sprintf(wire, f.Number), strings.Join(f.Values, ",")))
	}
	return strings.Join(lines, "\n")
}
