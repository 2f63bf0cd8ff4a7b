// Package classlimit is the admission plugin that keeps a WorkerPool within the limit of its WorkerClass.
//
// A rule about one object belongs in validation. This one compares two objects, so it belongs in admission.
package classlimit

import (
	"context"
	"errors"
	"fmt"
	"io"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/utils/ptr"

	"github.com/skewsafe/skewsafe/pkg/admission/initializer"
	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe"
	v1 "github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1"
	"github.com/skewsafe/skewsafe/pkg/storageversion"
)

// PluginName names the plugin in --disable-admission-plugins.
const PluginName = "WorkerClassLimit"

var (
	pools   = skewsafe.Resource("workerpools")
	classes = v1.SchemeGroupVersion.WithResource("workerclasses")
)

// Register adds the plugin to those that a server can enable.
func Register(plugins *admission.Plugins) {
	plugins.Register(PluginName, func(io.Reader) (admission.Interface, error) {
		return &plugin{Handler: admission.NewHandler(admission.Create, admission.Update)}, nil
	})
}

// plugin reads classes from etcd, whereas most plugins use an informer. Few writes need a class, a changed limit takes
// effect immediately on every replica, and readiness does not have to wait for a cache.
type plugin struct {
	*admission.Handler
	registries initializer.Registries
	gates      *storageversion.Gates
}

var (
	_ admission.ValidationInterface = &plugin{}
	_ initializer.WantsRegistries   = &plugin{}
	_ initializer.WantsGates        = &plugin{}
)

func (p *plugin) SetRegistries(registries initializer.Registries) { p.registries = registries }
func (p *plugin) SetGates(gates *storageversion.Gates)            { p.gates = gates }

func (p *plugin) ValidateInitialization() error {
	if p.registries == nil || p.gates == nil {
		return errors.New("missing dependencies: add initializer.New to ExtraAdmissionInitializers")
	}
	return nil
}

// Validate checks only writes that scale a pool up or change its class. Otherwise, after a limit is lowered or a class
// is deleted, existing pools could not be scaled down and their finalizers could not be removed.
func (p *plugin) Validate(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	if a.GetResource().GroupResource() != pools || !p.gates.Serves(classes) {
		return nil
	}
	// Admission sees internal types, whichever version the client used. The scale subresource has its own type, and
	// would bypass the limit if it were not checked too.
	switch object := a.GetObject().(type) {
	case *skewsafe.WorkerPool:
		old, updating := a.GetOldObject().(*skewsafe.WorkerPool)
		if updating && old.Spec.ClassName == object.Spec.ClassName && replicas(object) <= replicas(old) {
			return nil
		}
		return p.checkLimit(ctx, a, object.Spec.ClassName, replicas(object))
	case *autoscalingv1.Scale:
		if old, ok := a.GetOldObject().(*autoscalingv1.Scale); ok && object.Spec.Replicas <= old.Spec.Replicas {
			return nil
		}
		// If the pool changes after this read, the write conflicts in etcd and admission runs again.
		pool, err := p.registries.Get(ctx, pools.Resource, a.GetNamespace(), a.GetName())
		if err != nil {
			return err
		}
		return p.checkLimit(ctx, a, pool.(*skewsafe.WorkerPool).Spec.ClassName, object.Spec.Replicas)
	}
	return nil
}

func (p *plugin) checkLimit(ctx context.Context, a admission.Attributes, className string, wanted int32) error {
	if className == "" {
		return nil
	}
	class, err := p.registries.Get(ctx, classes.Resource, metav1.NamespaceNone, className)
	switch {
	case apierrors.IsNotFound(err) && !p.gates.FieldAllowed(pools, "spec.className"):
		// WorkerClasses cannot be created yet. The storage layer rejects the field, with an error that says how to
		// enable it.
		return nil
	case apierrors.IsNotFound(err):
		return admission.NewForbidden(a,
			fmt.Errorf("WorkerClass %q does not exist: create it, or change spec.className", className))
	case err != nil:
		return apierrors.NewInternalError(fmt.Errorf("reading WorkerClass %q: %w", className, err))
	}
	if limit := class.(*skewsafe.WorkerClass).Spec.MaxReplicas; limit != nil && wanted > *limit {
		return admission.NewForbidden(a, fmt.Errorf(
			"%d replicas exceed the limit of WorkerClass %q, whose spec.maxReplicas is %d", wanted, className, *limit))
	}
	return nil
}

func replicas(pool *skewsafe.WorkerPool) int32 { return ptr.Deref(pool.Spec.Replicas, 0) }
