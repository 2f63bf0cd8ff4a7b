package fence

import (
	"bytes"
	"reflect"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/shape"
)

// Preserves reports whether encoded decodes to an object that means the same as object, which was read from etcd.
func (c *Codec) Preserves(encoded Encoded, object runtime.Object) bool {
	if encoded.exact || c.decodesTo(encoded.Data, object) {
		return true
	}
	again, err := c.Decode(encoded.Data, nil)
	return err == nil && same(again.Object, object)
}

// lost returns the values of object that the newest version would store, and that encoded, in an older version,
// does not.
func (c *Codec) lost(object runtime.Object, encoded Encoded) ([]string, error) {
	if encoded.exact || c.decodesTo(encoded.Data, object) {
		return nil, nil
	}
	newest := c.versions[c.newest]
	got, err := c.reencode(encoded.Data, newest)
	if err != nil {
		return nil, err
	}
	want, err := runtime.Encode(newest.asJSON, object)
	if err != nil || bytes.Equal(want, got) {
		return nil, nil // If the newest version cannot encode the object either, the older one loses nothing.
	}
	// A default is not lost, since reading sets it again.
	if want, err = c.reencode(want, newest); err != nil {
		return nil, err
	}
	if got, err = c.reencode(got, newest); err != nil {
		return nil, err
	}
	return shape.Missing(want, got), nil
}

// reencode decodes data, which applies the defaults of its version, and returns it as JSON in another.
func (c *Codec) reencode(data []byte, to storedVersion) ([]byte, error) {
	stored, err := c.Decode(data, nil)
	if err != nil {
		return nil, err
	}
	return runtime.Encode(to.asJSON, stored.Object)
}

// decodesTo reports whether data decodes to exactly object. It is the quick way to see that nothing is lost. It also
// returns false for harmless differences, such as an empty map for a nil one, so callers then compare more closely.
func (c *Codec) decodesTo(data []byte, object runtime.Object) bool {
	// managedFields take the longest to decode, and no default or conversion depends on them.
	shorter := shape.WithoutManagedFields(data)
	stored, err := c.Decode(shorter, nil)
	if err != nil {
		return false
	}
	got, gotErr := meta.Accessor(stored.Object)
	want, wantErr := meta.Accessor(object)
	if gotErr != nil || wantErr != nil {
		return false
	}
	if len(shorter) < len(data) {
		got.SetManagedFields(want.GetManagedFields())
	}
	// A new object's timestamp has fractions of a second, which no version stores.
	if created := want.GetCreationTimestamp(); created.Unix() == got.GetCreationTimestamp().Unix() {
		got.SetCreationTimestamp(created)
	}
	stored.Object.GetObjectKind().SetGroupVersionKind(object.GetObjectKind().GroupVersionKind())
	return reflect.DeepEqual(stored.Object, object)
}

// same reports whether two decoded objects are semantically equal.
func same(a, b runtime.Object) bool {
	if reflect.DeepEqual(a, b) {
		return true
	}
	defer func() { _ = recover() }() // Semantic panics at an unexported field. The objects then count as different.
	return equality.Semantic.DeepEqual(a, b)
}
