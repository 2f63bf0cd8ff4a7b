package main

import (
	"context"

	"k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/storage/names"
)

// strategy holds the rules of a Note for rest.BeforeCreate and rest.BeforeUpdate, which add those of all metadata.
var strategy = noteStrategy{scheme, names.SimpleNameGenerator}

type noteStrategy struct {
	runtime.ObjectTyper
	names.NameGenerator
}

func (noteStrategy) NamespaceScoped() bool                                     { return true }
func (noteStrategy) AllowCreateOnUpdate(context.Context) bool                  { return false }
func (noteStrategy) AllowUnconditionalUpdate(context.Context) bool             { return true }
func (noteStrategy) WarningsOnCreate(context.Context, runtime.Object) []string { return nil }
func (noteStrategy) WarningsOnUpdate(context.Context, runtime.Object, runtime.Object) []string {
	return nil
}
func (noteStrategy) PrepareForUpdate(context.Context, runtime.Object, runtime.Object) {}
func (noteStrategy) Canonicalize(runtime.Object)                                      {}

// PrepareForCreate clears the generation. A Note has no spec, and the host would never increment it.
func (noteStrategy) PrepareForCreate(_ context.Context, object runtime.Object) {
	object.(*Note).Generation = 0
}

func (noteStrategy) Validate(_ context.Context, object runtime.Object) field.ErrorList {
	note := object.(*Note)
	metadata := field.NewPath("metadata")
	errs := validation.ValidateObjectMeta(&note.ObjectMeta, true, validation.NameIsDNSSubdomain, metadata)
	if limit := 253 - len(namePrefix); len(note.Name) > limit {
		errs = append(errs, field.TooLong(metadata.Child("name"), note.Name, limit))
	}
	if _, ok := note.Labels[noteLabel]; ok {
		errs = append(errs, field.Forbidden(metadata.Child("labels").Key(noteLabel), "the server reserves this label"))
	}
	return errs
}

func (s noteStrategy) ValidateUpdate(ctx context.Context, object, _ runtime.Object) field.ErrorList {
	return s.Validate(ctx, object)
}
