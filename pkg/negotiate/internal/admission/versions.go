package admission

import (
	"errors"
	"fmt"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
)

// versionedCopies makes mutating policies work when they match at a version other than the request's. Each value is
// used for one dispatch.
//
// Upstream's dispatcher makes one copy of the object for each version at which a policy matches, mutates each copy
// separately, and writes back only the last. This type intercepts the calls that create a copy (Convert) and replace it
// (Default), and applies each mutation to the other copies too.
type versionedCopies struct {
	admission.ObjectInterfaces
	admitted runtime.Object

	copies []runtime.Object
	merged runtime.Object // every mutation so far, in the admitted object's type, if there are several copies
	err    error
}

func (v *versionedCopies) GetObjectConvertor() runtime.ObjectConvertor {
	return versionedConvertor{ObjectConvertor: v.ObjectInterfaces.GetObjectConvertor(), versions: v}
}

func (v *versionedCopies) GetObjectDefaulter() runtime.ObjectDefaulter { return v }

// Default is the last thing that the dispatcher does to the result of each mutation.
func (v *versionedCopies) Default(mutated runtime.Object) {
	v.ObjectInterfaces.GetObjectDefaulter().Default(mutated)
	kind := mutated.GetObjectKind().GroupVersionKind()
	var others []runtime.Object
	for i, old := range v.copies {
		if old.GetObjectKind().GroupVersionKind() == kind {
			v.copies[i] = mutated
		} else {
			others = append(others, old)
		}
	}
	if len(others) == 0 {
		return
	}
	v.merged = v.admitted.DeepCopyObject()
	v.err = errors.Join(v.err, v.overwrite(mutated, v.merged))
	for _, other := range others {
		v.err = errors.Join(v.err, v.overwrite(v.merged, other))
	}
}

// overwrite converts in to out. It discards everything in out except its kind.
func (v *versionedCopies) overwrite(in, out runtime.Object) error {
	kind := out.GetObjectKind().GroupVersionKind()
	defer func() { out.GetObjectKind().SetGroupVersionKind(kind) }()
	target := reflect.ValueOf(out).Elem()
	if reflect.TypeOf(in) == reflect.TypeOf(out) && in.GetObjectKind().GroupVersionKind() == kind {
		target.Set(reflect.ValueOf(in.DeepCopyObject()).Elem())
		return nil
	}
	target.SetZero()
	out.GetObjectKind().SetGroupVersionKind(kind)
	return v.ObjectInterfaces.GetObjectConvertor().Convert(in, out, nil)
}

// finish writes back the mutations of all versions. The dispatcher omits that if its last policy failed and is ignored.
func (v *versionedCopies) finish() error {
	if v.err == nil && v.merged != nil {
		v.err = v.overwrite(v.merged, v.admitted)
	}
	if v.err != nil {
		err := fmt.Errorf("cannot combine mutating policies of different API versions: %w", v.err)
		return apierrors.NewInternalError(err)
	}
	return nil
}

// refreshCELValue makes a policy see what versionedCopies has written into the copy of its version. From v0.37 the
// dispatcher caches each copy's value in CEL until UpdateObject is called.
func refreshCELValue(a *admission.VersionedAttributes) {
	type caching interface{ UpdateObject(runtime.Object) }
	if cache, ok := admission.Attributes(a).(caching); ok && a.GetObject() != nil {
		dirty := a.Dirty
		cache.UpdateObject(a.GetObject())
		a.Dirty = dirty
	}
}

type versionedConvertor struct {
	runtime.ObjectConvertor
	versions *versionedCopies
}

func (c versionedConvertor) Convert(in, out, scope any) error {
	v := c.versions
	if made, ok := out.(runtime.Object); ok && in == v.admitted {
		// An admitted object that is itself versioned serves as the copy for its own version.
		if len(v.copies) == 0 && !v.admitted.GetObjectKind().GroupVersionKind().Empty() {
			v.copies = append(v.copies, v.admitted)
		}
		v.copies = append(v.copies, made)
	}
	return c.ObjectConvertor.Convert(in, out, scope)
}

// ConvertToVersion keeps the object's version. The dispatcher calls it only to get a typed object, but names the
// request's version, to which a scheme has no direct conversion.
func (c versionedConvertor) ConvertToVersion(in runtime.Object, target runtime.GroupVersioner) (runtime.Object, error) {
	if kind := in.GetObjectKind().GroupVersionKind(); !kind.Empty() {
		target = kind.GroupVersion()
	}
	return c.ObjectConvertor.ConvertToVersion(in, target)
}
