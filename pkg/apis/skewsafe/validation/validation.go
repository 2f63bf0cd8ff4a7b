// Package validation validates internal objects. Errors use the field paths of the API version in the request.
//
// An update is checked only in the fields that it changes. A rule can then be tightened without stranding the objects
// that break it: they can still be labeled and scaled, and their finalizers can be removed.
package validation

import (
	"slices"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/operation"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe"
)

const maxImageBytes = 1024

// ValidateWorkerPool validates a pool that is being created through the given API version.
func ValidateWorkerPool(pool *skewsafe.WorkerPool, version string) field.ErrorList {
	metadata := field.NewPath("metadata")
	errs := apivalidation.ValidateObjectMeta(&pool.ObjectMeta, true, apivalidation.NameIsDNSSubdomain, metadata)
	return append(errs, validatePoolSpec(operation.Create, pool.Spec, skewsafe.WorkerPoolSpec{}, version)...)
}

// ValidateWorkerPoolUpdate validates an update through the given API version. The generic registry validates the
// metadata.
func ValidateWorkerPoolUpdate(pool, old *skewsafe.WorkerPool, version string) field.ErrorList {
	return validatePoolSpec(operation.Update, pool.Spec, old.Spec, version)
}

func validatePoolSpec(op operation.Type, spec, old skewsafe.WorkerPoolSpec, version string) field.ErrorList {
	path := field.NewPath("spec")
	replicas := path.Child("replicas")
	template := path.Child("template")
	if version == "v1beta1" {
		replicas = path.Child("size")
		template = path
	}
	return slices.Concat(
		ifChanged(op, spec.Replicas, old.Replicas, replicas, validateCount),
		ifChanged(op, spec.DrainTimeoutSeconds, old.DrainTimeoutSeconds, path.Child("drainTimeoutSeconds"), validateCount),
		ifChanged(op, spec.ClassName, old.ClassName, path.Child("className"), validateClassName),
		ifChanged(op, spec.Template.Resources, old.Template.Resources, template.Child("resources"), validateResources),
		ifChanged(op, spec.Template.Image, old.Template.Image, template.Child("image"), validateImage),
	)
}

// ValidateWorkerPoolStatusUpdate validates a write to the status subresource.
func ValidateWorkerPoolStatusUpdate(pool, old *skewsafe.WorkerPool) field.ErrorList {
	validateObserved := func(observed int64, path *field.Path) field.ErrorList {
		if observed < 0 || observed > pool.Generation {
			return field.ErrorList{field.Invalid(path, observed, "must be between 0 and metadata.generation")}
		}
		return nil
	}
	const op = operation.Update
	path := field.NewPath("status")
	status, was := pool.Status, old.Status
	return slices.Concat(
		ifChanged(op, &status.Replicas, &was.Replicas, path.Child("replicas"), validateCount),
		ifChanged(op, status.ObservedGeneration, was.ObservedGeneration, path.Child("observedGeneration"), validateObserved),
		ifChanged(op, status.Conditions, was.Conditions, path.Child("conditions"), metavalidation.ValidateConditions),
	)
}

// ValidateWorkerClass validates a class that is being created.
func ValidateWorkerClass(class *skewsafe.WorkerClass) field.ErrorList {
	metadata := field.NewPath("metadata")
	errs := apivalidation.ValidateObjectMeta(&class.ObjectMeta, false, apivalidation.NameIsDNSSubdomain, metadata)
	return append(errs, validateClassSpec(operation.Create, class.Spec, skewsafe.WorkerClassSpec{})...)
}

// ValidateWorkerClassUpdate validates an update. The generic registry validates the metadata.
func ValidateWorkerClassUpdate(class, old *skewsafe.WorkerClass) field.ErrorList {
	return validateClassSpec(operation.Update, class.Spec, old.Spec)
}

func validateClassSpec(op operation.Type, spec, old skewsafe.WorkerClassSpec) field.ErrorList {
	return ifChanged(op, spec.MaxReplicas, old.MaxReplicas, field.NewPath("spec", "maxReplicas"), validateCount)
}

// ifChanged validates a field, unless the write is an update that leaves the field as it was.
func ifChanged[T any](
	op operation.Type, value, old T, path *field.Path, validate func(T, *field.Path) field.ErrorList,
) field.ErrorList {
	if op == operation.Update && equality.Semantic.DeepEqual(value, old) {
		return nil
	}
	return validate(value, path)
}

func validateCount(count *int32, path *field.Path) field.ErrorList {
	if count == nil {
		return nil
	}
	return apivalidation.ValidateNonnegativeField(int64(*count), path)
}

func validateClassName(name string, path *field.Path) field.ErrorList {
	if name == "" {
		return nil
	}
	var errs field.ErrorList
	for _, problem := range apivalidation.NameIsDNSSubdomain(name, false) {
		errs = append(errs, field.Invalid(path, name, problem))
	}
	return errs
}

func validateImage(image string, path *field.Path) field.ErrorList {
	switch {
	case image == "":
		return field.ErrorList{field.Required(path, "name the container image that each worker runs")}
	case len(image) > maxImageBytes:
		return field.ErrorList{field.TooLong(path, image, maxImageBytes)}
	case strings.ContainsFunc(image, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsPrint(r) }):
		return field.ErrorList{field.Invalid(path, image, "must not contain white space or control characters")}
	}
	return nil
}
