package fence

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/warning"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/shape"
)

// DropAnnotation lists, separated by commas, the unknown paths that an update may remove from an object.
const DropAnnotation = "storageversion.skewsafe.example.com/drop-unknown-fields"

// Unknown names the paths in a stored value that the Go type lacks.
type Unknown struct {
	APIVersion string
	Paths      []string
}

// Unexplained returns the paths that the schema history does not list as removed, and that were not in etcd when the
// library was adopted. Another release may need them.
func (g *Gate) Unexplained(r record.WriteRules, u Unknown) []string {
	return slices.DeleteFunc(slices.Clone(u.Paths), func(path string) bool {
		_, removed := g.History.Removed[u.APIVersion][path]
		return removed || r.Ignores(u.APIVersion, path)
	})
}

// Kept returns the paths that were removed by a release that is not finalized. A rollback needs their values.
func (g *Gate) Kept(r record.WriteRules, u Unknown) []string {
	return slices.DeleteFunc(slices.Clone(u.Paths), func(path string) bool {
		return r.Finalized.AtLeast(g.RemovedBy(u.APIVersion, path))
	})
}

// RemovedBy returns the latest release that removed one of the paths, or 0.0 if none did.
func (g *Gate) RemovedBy(apiVersion string, paths ...string) record.Release {
	var latest record.Release
	for _, path := range paths {
		latest = record.Latest(latest, g.History.Removed[apiVersion][path].Release)
	}
	return latest
}

// Original is a stored value with unknown paths, in the forms that Carry needs.
type Original struct {
	Unknown
	Data []byte
	// known returns the object as this release encodes it.
	known func() []byte
}

// OriginalOf prepares a stored value for Carry.
func (g *Gate) OriginalOf(r record.WriteRules, stored Stored) (Original, error) {
	original := Original{Unknown: stored.Unknown, Data: stored.Data}
	if len(original.Paths) == 0 || !g.canCarry(r, original) {
		return original, nil
	}
	encode := func(object runtime.Object) ([]byte, error) {
		encoded, err := g.Codec.Encode(object, r.EncodingVersion, g.Gated(r))
		return encoded.Data, err
	}
	if slices.ContainsFunc(original.Paths, shape.InElement) {
		known, err := encode(stored.Object)
		original.known = func() []byte { return known }
		return original, err
	}
	// Outside lists it is rarely needed. By then an update may have changed stored.Object, so this decodes again. After
	// an error, Carry sees no parent that the update could have removed, and keeps the value.
	original.known = sync.OnceValue(func() []byte {
		again, err := g.Codec.Decode(stored.Data, nil)
		if err != nil {
			return nil
		}
		known, _ := encode(again.Object)
		return known
	})
	return original, nil
}

// canCarry is false if the values would have to be converted to another version or media type.
func (g *Gate) canCarry(r record.WriteRules, from Original) bool {
	return from.APIVersion == r.EncodingVersion && isJSON(from.Data) && !g.Codec.protobuf
}

// Carry copies the values at paths from a stored value into data, which replaces it. It returns the result, and the
// paths whose values it could not copy.
func (g *Gate) Carry(r record.WriteRules, paths []string, from Original, data []byte) (result []byte, lost []string) {
	if len(paths) == 0 || !g.canCarry(r, from) {
		return data, paths
	}
	return g.Codec.versions[r.EncodingVersion].tree.Keep(paths, from.Data, from.known, data)
}

// keepUnknown carries the unknown paths that another release needs from a stored value into data, which is its update.
// It refuses an update that would lose an unexplained path, unless the object is being deleted. It never refuses for a
// removed path. Instead it returns in drops the latest release whose removals the update applies.
func (g *Gate) keepUnknown(ctx context.Context, r record.WriteRules, object runtime.Object, from Original, data []byte,
) (result []byte, drops record.Release, err error) {
	metadata, err := meta.Accessor(object)
	if err != nil {
		return nil, drops, err
	}
	accepted := strings.Split(strings.ReplaceAll(metadata.GetAnnotations()[DropAnnotation], " ", ""), ",")
	unexplained := g.Unexplained(r, from.Unknown)
	wanted := record.Without(slices.Concat(unexplained, g.Kept(r, from.Unknown)), accepted)
	result, lost := g.Carry(r, wanted, from, data)
	drops = g.RemovedBy(from.APIVersion, record.Without(from.Paths, record.Without(wanted, lost))...)

	var errs field.ErrorList
	lost = record.Intersection(lost, unexplained)
	for _, path := range lost {
		if beingDeleted(object) {
			warning.AddWarning(ctx, "", fmt.Sprintf("%s was dropped, because release %s does not know it",
				path, g.Compatibility.Release))
			continue
		}
		errs = append(errs, field.Forbidden(field.NewPath(path), fmt.Sprintf(
			"the stored object has this field, release %s does not know it, and this update would drop it: "+
				"update the object through a release that knows it, or accept the loss with the annotation %s=%s",
			g.Compatibility.Release, DropAnnotation, strings.Join(lost, ","))))
	}
	if len(errs) > 0 {
		return nil, drops, g.invalid(object, errs...)
	}
	return result, drops, nil
}
