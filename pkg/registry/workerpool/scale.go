package workerpool

import (
	"context"
	"fmt"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe"
	v1 "github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1"
	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1beta1"
)

// poolLabel is the label that holds the UID of a worker's pool. It is the Scale's selector, which a
// HorizontalPodAutoscaler requires.
const poolLabel = skewsafe.GroupName + "/pool-uid"

var (
	scaleKind     = autoscalingv1.SchemeGroupVersion.WithKind("Scale")
	replicasPaths = managedfields.ResourcePathMappings{
		v1.SchemeGroupVersion.String():      fieldpath.MakePathOrDie("spec", "replicas"),
		v1beta1.SchemeGroupVersion.String(): fieldpath.MakePathOrDie("spec", "size"),
	}
)

// scaleREST serves a pool as an autoscaling/v1 Scale.
type scaleREST struct{ pools rest.Patcher }

func (scaleREST) New() runtime.Object                                          { return &autoscalingv1.Scale{} }
func (scaleREST) Destroy()                                                     {}
func (scaleREST) GroupVersionKind(schema.GroupVersion) schema.GroupVersionKind { return scaleKind }

func (r scaleREST) Get(ctx context.Context, name string, options *metav1.GetOptions) (runtime.Object, error) {
	pool, err := r.pools.Get(ctx, name, options)
	if err != nil {
		return nil, err
	}
	return scaleOf(pool), nil
}

func (r scaleREST) Update(ctx context.Context, name string, change rest.UpdatedObjectInfo, _ rest.ValidateObjectFunc,
	validate rest.ValidateObjectUpdateFunc, _ bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	validateScale := func(ctx context.Context, pool, old runtime.Object) error {
		return validate(ctx, scaleOf(pool), scaleOf(old))
	}
	pool, _, err := r.pools.Update(ctx, name, scaleChange{change}, nil, validateScale, false, options)
	if err != nil {
		return nil, false, err
	}
	return scaleOf(pool), false, nil
}

// scaleChange turns a change to a Scale into a change to its pool.
type scaleChange struct{ rest.UpdatedObjectInfo }

func (c scaleChange) UpdatedObject(ctx context.Context, stored runtime.Object) (runtime.Object, error) {
	pool := stored.(*skewsafe.WorkerPool).DeepCopy()
	version := schema.GroupVersion{Group: skewsafe.GroupName, Version: requestedVersion(ctx)}
	owners := managedfields.NewScaleHandler(pool.ManagedFields, version, replicasPaths)
	old := scaleOf(pool)
	var err error
	if old.ManagedFields, err = owners.ToSubresource(); err != nil {
		return nil, err
	}
	updated, err := c.UpdatedObjectInfo.UpdatedObject(ctx, old)
	if err != nil {
		return nil, err
	}
	scale := updated.(*autoscalingv1.Scale)
	errs := apivalidation.ValidateNonnegativeField(int64(scale.Spec.Replicas), field.NewPath("spec", "replicas"))
	if len(errs) > 0 {
		return nil, apierrors.NewInvalid(scaleKind.GroupKind(), pool.Name, errs)
	}
	if scale.UID != "" && scale.UID != pool.UID {
		err := fmt.Errorf("the pool's UID is %s, not %s", pool.UID, scale.UID)
		return nil, apierrors.NewConflict(skewsafe.Resource("workerpools/scale"), pool.Name, err)
	}
	pool.Spec.Replicas = &scale.Spec.Replicas
	pool.ResourceVersion = scale.ResourceVersion
	pool.ManagedFields, err = owners.ToParent(scale.ManagedFields)
	return pool, err
}

func scaleOf(object runtime.Object) *autoscalingv1.Scale {
	pool := object.(*skewsafe.WorkerPool)
	return &autoscalingv1.Scale{
		ObjectMeta: metav1.ObjectMeta{
			Name:              pool.Name,
			Namespace:         pool.Namespace,
			UID:               pool.UID,
			ResourceVersion:   pool.ResourceVersion,
			CreationTimestamp: pool.CreationTimestamp,
		},
		Spec:   autoscalingv1.ScaleSpec{Replicas: ptr.Deref(pool.Spec.Replicas, 0)},
		Status: autoscalingv1.ScaleStatus{Replicas: pool.Status.Replicas, Selector: poolLabel + "=" + string(pool.UID)},
	}
}
