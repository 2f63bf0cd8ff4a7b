package workerclass

import (
	"context"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/storage/names"

	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe"
	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe/validation"
)

// strategy holds the rules for writing a WorkerClass. A write passes through mutating admission, PrepareForCreate or
// PrepareForUpdate, Validate or ValidateUpdate, and validating admission, in that order.
type strategy struct {
	runtime.ObjectTyper
	names.NameGenerator
}

func (strategy) NamespaceScoped() bool                         { return false }
func (strategy) AllowCreateOnUpdate(context.Context) bool      { return false }
func (strategy) AllowUnconditionalUpdate(context.Context) bool { return true }
func (strategy) Canonicalize(runtime.Object)                   {}

func (strategy) WarningsOnCreate(context.Context, runtime.Object) []string { return nil }

func (strategy) WarningsOnUpdate(context.Context, runtime.Object, runtime.Object) []string {
	return nil
}

func (strategy) PrepareForCreate(_ context.Context, object runtime.Object) {
	object.(*skewsafe.WorkerClass).Generation = 1
}

// PrepareForUpdate increments the generation when the spec changes, so that controllers can ignore metadata changes.
func (strategy) PrepareForUpdate(_ context.Context, object, stored runtime.Object) {
	class := object.(*skewsafe.WorkerClass)
	old := stored.(*skewsafe.WorkerClass)
	if !equality.Semantic.DeepEqual(class.Spec, old.Spec) {
		class.Generation = old.Generation + 1
	}
}

func (strategy) Validate(_ context.Context, object runtime.Object) field.ErrorList {
	return validation.ValidateWorkerClass(object.(*skewsafe.WorkerClass))
}

func (strategy) ValidateUpdate(_ context.Context, object, stored runtime.Object) field.ErrorList {
	return validation.ValidateWorkerClassUpdate(object.(*skewsafe.WorkerClass), stored.(*skewsafe.WorkerClass))
}
