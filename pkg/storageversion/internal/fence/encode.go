package fence

import (
	"bytes"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/shape"
)

// Encoded is an object as it would be stored.
type Encoded struct {
	Data []byte
	// Used are the names of the gated fields that the object uses.
	Used []string
	// needed are the paths of gated fields that had to stay in Data.
	needed []string
	// exact is true if Data is already known to decode to the object.
	exact bool
}

// Encode encodes object in apiVersion. It omits each gated field without which the bytes decode to the same object,
// such as an empty struct or a default, and reports the other gated fields as used.
func (c *Codec) Encode(object runtime.Object, apiVersion string, gated []shape.Field) (Encoded, error) {
	version := c.versions[apiVersion]
	paths := version.pathsOf(gated)
	hasValues := slices.ContainsFunc(gated, func(f shape.Field) bool { return version.values[f.Name] != "" })
	inspect := len(paths) > 0 || hasValues
	var encoded Encoded
	var err error
	if inspect {
		if encoded, err = c.trim(object, version, paths); err != nil {
			return encoded, err
		}
	}
	for _, f := range gated {
		var used bool
		switch value := version.values[f.Name]; {
		case f.InUse != nil:
			used = f.InUse(object)
		case value != "":
			used = version.tree.Holds(encoded.Data, value)
		default:
			used = slices.Contains(encoded.needed, version.gated[f.Name])
		}
		if used {
			encoded.Used = append(encoded.Used, f.Name)
		}
	}
	// A protobuf decoder skips what it does not know, so a redundant field may stay.
	if !inspect || c.protobuf {
		encoded.exact = false
		encoded.Data, err = runtime.Encode(version.stored, object)
	}
	return encoded, err
}

func (v storedVersion) pathsOf(fields []shape.Field) []string {
	var paths []string
	for _, f := range fields {
		if path, ok := v.gated[f.Name]; ok {
			paths = append(paths, path)
		}
	}
	return paths
}

// trim writes object as JSON, without those of the paths that decoding restores.
func (c *Codec) trim(object runtime.Object, version storedVersion, paths []string) (Encoded, error) {
	data, err := runtime.Encode(version.asJSON, object)
	if err != nil {
		return Encoded{}, err
	}
	rest, empty := version.tree.RemoveEmpty(data, paths...)
	rest, found := version.tree.Remove(rest, paths...)
	if len(found) == 0 {
		return Encoded{Data: rest}, nil
	}
	found = record.Union(found, empty...)
	if c.decodesTo(rest, object) { // All of them are redundant, as defaults are.
		return Encoded{Data: rest, exact: true}, nil
	}

	want, err := c.Decode(data, nil)
	if err != nil {
		return Encoded{}, err
	}
	encoded := Encoded{Data: data}
	for _, path := range found {
		candidate, _ := version.tree.Remove(encoded.Data, path)
		if got, err := c.Decode(candidate, nil); err == nil && same(got.Object, want.Object) {
			encoded.Data = candidate
		} else {
			encoded.needed = append(encoded.needed, path)
		}
	}
	return encoded, nil
}

// without returns a copy of object that lacks the paths.
func (c *Codec) without(object runtime.Object, apiVersion string, paths []string) (runtime.Object, error) {
	version := c.versions[apiVersion]
	data, err := runtime.Encode(version.asJSON, object)
	if err != nil {
		return nil, err
	}
	data, _ = version.tree.Remove(data, paths...)
	stored, err := c.Decode(data, nil)
	return stored.Object, err
}

// MayHold reports whether stored may have one of the gated fields. It is much quicker than Encode.
func (c *Codec) MayHold(stored Stored, gated []shape.Field) bool {
	tree := c.versions[stored.APIVersion].tree
	var paths []string
	for _, f := range gated {
		path, ok := f.Paths[stored.APIVersion]
		if f.InUse != nil || (ok && !isJSON(stored.Data)) || (shape.IsValue(path) && tree.Holds(stored.Data, path)) {
			return true
		}
		if ok {
			paths = append(paths, path)
		}
	}
	_, found := tree.Remove(stored.Data, paths...)
	return len(found) > 0
}

// Removable returns the names of the gated fields that stored holds and its new encoding does not: empty structs,
// defaults, and fields that the Go types no longer have.
func (c *Codec) Removable(stored Stored, encoded Encoded, gated []shape.Field) []string {
	if !isJSON(stored.Data) {
		return nil
	}
	var names []string
	version := c.versions[stored.APIVersion]
	for _, f := range gated {
		path, ok := f.Paths[stored.APIVersion]
		if !ok || shape.IsValue(path) || slices.Contains(encoded.Used, f.Name) || slices.Contains(encoded.needed, path) {
			continue
		}
		if _, found := version.tree.Remove(stored.Data, path); len(found) > 0 {
			names = append(names, f.Name)
		}
	}
	return names
}

func isJSON(data []byte) bool { return bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) }
