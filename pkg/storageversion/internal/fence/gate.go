package fence

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/warning"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/shape"
)

// Gate decides which bytes a write stores, or refuses it. It reaches etcd only through the functions in a Write.
type Gate struct {
	Resource      schema.GroupResource
	History       shape.Resource
	Support       record.Support
	Compatibility record.Compatibility
	Codec         *Codec

	cached atomic.Pointer[gatedFields]
}

type gatedFields struct {
	allowed []string
	minimum record.Release
	fields  []shape.Field
}

// Gated returns the fields that the state, or this replica, does not allow.
func (g *Gate) Gated(r record.WriteRules) []shape.Field {
	if c := g.cached.Load(); c != nil && c.minimum == r.Minimum && slices.Equal(c.allowed, r.AllowedFields) {
		return c.fields
	}
	fields := g.History.Except(record.Intersection(r.AllowedFields, g.History.AllowedFields(r.Minimum)))
	g.cached.Store(&gatedFields{allowed: r.AllowedFields, minimum: r.Minimum, fields: fields})
	return fields
}

// InRelease reports whether the replica's release has the resource. An emulated release may not.
func (g *Gate) InRelease() bool { return len(g.Support.DecodableVersions) > 0 }

// AllowsCreate reports whether objects of the resource may be created.
func (g *Gate) AllowsCreate(r record.WriteRules) bool {
	since, gated := r.GatedSince()
	allowed := r.Minimum.AtLeast(since) && slices.Contains(r.AllowedFields, record.Marker(g.Resource))
	return g.InRelease() && (!gated || allowed)
}

// ResourceNotAllowed returns the error for a write of a resource that is not allowed yet.
func (g *Gate) ResourceNotAllowed(object runtime.Object) error {
	since := g.History.Since
	return g.invalid(object, field.Forbidden(field.NewPath("kind"), fmt.Sprintf(
		"a release before %s does not serve %s: they can be created once every replica of the server runs with %s or later",
		since, g.Resource, g.Compatibility.Flag(since))))
}

// CheckDefaults fails at startup, rather than at each write, if even an empty object would use a gated field. That
// happens if a field with an InUse function has a default.
func (g *Gate) CheckDefaults(empty runtime.Object) error {
	listed := slices.DeleteFunc(slices.Clone(g.History.Fields), func(f shape.Field) bool { return f.InUse == nil })
	if len(listed) == 0 {
		return nil
	}
	for apiVersion := range g.Codec.versions {
		encoded, err := g.Codec.Encode(empty, apiVersion, nil)
		if err != nil {
			return err
		}
		defaulted, err := g.Codec.Decode(encoded.Data, nil)
		if err != nil {
			return err
		}
		if encoded, err = g.Codec.Encode(defaulted.Object, apiVersion, listed); err != nil {
			return err
		}
		if len(encoded.Used) > 0 {
			return fmt.Errorf("%s of Fields has a default in %s, so every object would use it: "+
				"let its absence mean the default", strings.Join(encoded.Used, " and "), apiVersion)
		}
	}
	return nil
}

// Write is an object to store.
type Write struct {
	Object runtime.Object
	// Previous returns the stored object that Object replaces. It is nil for a create, and is called only if needed.
	Previous func() (Stored, error)
}

// Encode returns the bytes to store for w under the rules r, or the reason why it may not be stored.
func (g *Gate) Encode(ctx context.Context, r record.WriteRules, w Write) ([]byte, error) {
	if !g.InRelease() || (w.Previous == nil && !g.AllowsCreate(r)) {
		return nil, g.ResourceNotAllowed(w.Object)
	}
	gated := g.Gated(r)
	encoded, err := g.Codec.Encode(w.Object, r.EncodingVersion, gated)
	if err != nil {
		return nil, err
	}
	if len(encoded.Used) > 0 {
		drop, err := g.checkUse(ctx, r, w, encoded.Used)
		if err != nil {
			return nil, err
		}
		if len(drop) > 0 {
			if w.Object, err = g.Codec.without(w.Object, r.EncodingVersion, drop); err != nil {
				return nil, err
			}
			if encoded, err = g.Codec.Encode(w.Object, r.EncodingVersion, gated); err != nil {
				return nil, err
			}
		}
	}
	if r.EncodingVersion != g.Codec.newest {
		if err := g.checkConversion(ctx, r, w.Object, encoded); err != nil {
			return nil, err
		}
	}
	return encoded.Data, nil
}

// checkUse rejects a write that starts to use a gated field, or returns the paths to drop if they are under status. A
// field that the stored object already uses is accepted, so that finalizers can always be removed.
func (g *Gate) checkUse(ctx context.Context, r record.WriteRules, w Write, used []string) (drop []string, err error) {
	gated := g.Gated(r)
	var previous Stored
	var before Encoded
	if w.Previous != nil {
		if previous, err = w.Previous(); err != nil {
			return nil, err
		}
		if before, err = g.Codec.Encode(previous.Object, r.EncodingVersion, gated); err != nil {
			return nil, err
		}
	}

	var errs field.ErrorList
	var warnings []string
	for _, f := range gated {
		path, hasPath := f.Paths[r.EncodingVersion]
		// Storing it again must add nothing to what the record lists or the object's bytes already hold.
		alreadyStored := slices.Contains(r.PersistedFields, f.Name) || (hasPath && previous.APIVersion == r.EncodingVersion)
		if !slices.Contains(used, f.Name) || (slices.Contains(before.Used, f.Name) && alreadyStored) {
			continue
		}
		harm := "would drop it"
		if shape.IsValue(path) {
			harm = "does not know this value"
		}
		reason := fmt.Sprintf("a release before %s %s: it can be set once every replica of the server runs "+
			"with %s or later", f.Since, harm, g.Compatibility.Flag(f.Since))
		if inStatus(path) && !shape.IsValue(path) && !slices.Contains(before.needed, path) {
			drop = append(drop, path)
			warnings = append(warnings, fmt.Sprintf("%s was not stored, because %s", f.Name, reason))
		} else {
			errs = append(errs, field.Forbidden(field.NewPath(f.Name), reason))
		}
	}
	if len(errs) > 0 {
		return nil, g.invalid(w.Object, errs...)
	}
	for _, text := range warnings {
		warning.AddWarning(ctx, "", text)
	}
	return drop, nil
}

// checkConversion refuses values that would be lost only because the encoding is not the newest version yet.
func (g *Gate) checkConversion(ctx context.Context, r record.WriteRules, object runtime.Object, encoded Encoded) error {
	lost, err := g.Codec.lost(object, encoded)
	if err != nil || len(lost) == 0 {
		return err
	}
	newest, _ := g.History.Version(g.Codec.newest)
	reason := fmt.Sprintf("the storage version %s cannot hold this value: it can be set once every replica of the server "+
		"runs with %s or later", r.EncodingVersion, g.Compatibility.Flag(newest.Since))
	var errs field.ErrorList
	for _, path := range lost {
		if inStatus(path) || beingDeleted(object) {
			warning.AddWarning(ctx, "", fmt.Sprintf("%s was not stored, because %s", path, reason))
		} else {
			errs = append(errs, field.Forbidden(field.NewPath(path), reason))
		}
	}
	if len(errs) > 0 {
		return g.invalid(object, errs...)
	}
	return nil
}

func inStatus(path string) bool { return path == "status" || strings.HasPrefix(path, "status.") }

func beingDeleted(object runtime.Object) bool {
	metadata, err := meta.Accessor(object)
	return err == nil && metadata.GetDeletionTimestamp() != nil
}

func (g *Gate) invalid(object runtime.Object, errs ...*field.Error) error {
	metadata, err := meta.Accessor(object)
	if err != nil {
		return err
	}
	return apierrors.NewInvalid(g.Codec.kind, metadata.GetName(), errs)
}
