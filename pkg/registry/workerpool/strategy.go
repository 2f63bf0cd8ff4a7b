package workerpool

import (
	"context"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/storage/names"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe"
	v1 "github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1"
	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1beta1"
	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe/validation"
)

// strategy holds the rules for writing a WorkerPool. Such a write cannot change the status.
type strategy struct {
	runtime.ObjectTyper
	names.NameGenerator
}

func (strategy) NamespaceScoped() bool                         { return true }
func (strategy) AllowCreateOnUpdate(context.Context) bool      { return false }
func (strategy) AllowUnconditionalUpdate(context.Context) bool { return true }
func (strategy) Canonicalize(runtime.Object)                   {}

func (strategy) WarningsOnCreate(context.Context, runtime.Object) []string { return nil }

func (strategy) WarningsOnUpdate(context.Context, runtime.Object, runtime.Object) []string {
	return nil
}

func (strategy) PrepareForCreate(_ context.Context, object runtime.Object) {
	pool := object.(*skewsafe.WorkerPool)
	pool.Generation = 1
	pool.Status = skewsafe.WorkerPoolStatus{}
}

func (strategy) PrepareForUpdate(_ context.Context, object, stored runtime.Object) {
	pool := object.(*skewsafe.WorkerPool)
	old := stored.(*skewsafe.WorkerPool)
	pool.Status = old.Status
	if !equality.Semantic.DeepEqual(pool.Spec, old.Spec) {
		pool.Generation = old.Generation + 1
	}
}

func (strategy) Validate(ctx context.Context, object runtime.Object) field.ErrorList {
	return validation.ValidateWorkerPool(object.(*skewsafe.WorkerPool), requestedVersion(ctx))
}

func (strategy) ValidateUpdate(ctx context.Context, object, stored runtime.Object) field.ErrorList {
	pool := object.(*skewsafe.WorkerPool)
	return validation.ValidateWorkerPoolUpdate(pool, stored.(*skewsafe.WorkerPool), requestedVersion(ctx))
}

func (strategy) GetResetFields() map[fieldpath.APIVersion]*fieldpath.Set {
	return inEachVersion(fieldpath.MakePathOrDie("status"))
}

// statusStrategy holds the rules for writing the status subresource. Such a write changes only the status.
type statusStrategy struct{ strategy }

func (statusStrategy) PrepareForUpdate(_ context.Context, object, stored runtime.Object) {
	pool := object.(*skewsafe.WorkerPool)
	old := stored.(*skewsafe.WorkerPool)
	pool.Spec = old.Spec
	metav1.ResetObjectMetaForStatus(pool, old)
}

func (statusStrategy) ValidateUpdate(_ context.Context, object, stored runtime.Object) field.ErrorList {
	return validation.ValidateWorkerPoolStatusUpdate(object.(*skewsafe.WorkerPool), stored.(*skewsafe.WorkerPool))
}

func (statusStrategy) GetResetFields() map[fieldpath.APIVersion]*fieldpath.Set {
	return inEachVersion(fieldpath.MakePathOrDie("metadata"), fieldpath.MakePathOrDie("spec"))
}

// inEachVersion lists the fields that a write ignores, so that server-side apply does not record its manager as their
// owner.
func inEachVersion(paths ...fieldpath.Path) map[fieldpath.APIVersion]*fieldpath.Set {
	return map[fieldpath.APIVersion]*fieldpath.Set{
		fieldpath.APIVersion(v1.SchemeGroupVersion.String()):      fieldpath.NewSet(paths...),
		fieldpath.APIVersion(v1beta1.SchemeGroupVersion.String()): fieldpath.NewSet(paths...),
	}
}

// requestedVersion is the API version of the request. For a write from within the process it is v1.
func requestedVersion(ctx context.Context) string {
	if info, ok := request.RequestInfoFrom(ctx); ok && info.APIGroup == skewsafe.GroupName {
		return info.APIVersion
	}
	return v1.SchemeGroupVersion.Version
}
