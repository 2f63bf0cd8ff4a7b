package admission

import (
	"context"
	"errors"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/cache"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/discovery"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/tracker"
)

// parameterLister is the informer, lister and RESTScope from which upstream's dispatcher gets the parameters of one
// policy. Each write uses a copy.
type parameterLister struct {
	kind *paramKind
	// enforced says for each paramRef whether one of its bindings denies or mutates, and anyEnforced whether any does.
	enforced    map[tracker.Scope]bool
	anyEnforced bool

	ctx       context.Context
	resource  *paramResource
	namespace string
}

// parseParamRef returns the objects that a paramRef selects. It returns false if it is invalid and selects none.
func parseParamRef(ref *admissionv1.ParamRef) (tracker.Scope, bool) {
	if ref == nil || ref.Namespace != "" && len(validation.IsDNS1123Label(ref.Namespace)) > 0 {
		return tracker.Scope{}, false
	}
	if ref.Selector == nil {
		return tracker.Scope{Namespace: ref.Namespace, Name: ref.Name}, ref.Name != ""
	}
	selector, err := metav1.LabelSelectorAsSelector(ref.Selector)
	if err != nil {
		return tracker.Scope{}, false
	}
	return tracker.Scope{Namespace: ref.Namespace, Selector: selector.String()}, true
}

// withDeadline bounds the waits of a write together. One that only risks a warning waits as long as upstream's does.
func (l *parameterLister) withDeadline(enforced bool) (context.Context, context.CancelFunc) {
	timeout := fetchTimeout
	if enforced {
		timeout = maxWait
	}
	return context.WithDeadline(l.ctx, getWriteState(l.ctx).start.Add(timeout))
}

// Name is the dispatcher's first call for a binding that matches, so it waits for discovery. It returns neither scope
// for a kind that is not resolved, because the dispatcher then accepts any paramRef.
func (l *parameterLister) Name() meta.RESTScopeName {
	if l.resource == nil {
		ctx, cancel := l.withDeadline(l.anyEnforced)
		defer cancel()
		l.resource = l.kind.resource.Load()
		for errors.Is(l.resource.err, errLoading) && discovery.Pause(ctx, pollInterval, nil) {
			l.resource = l.kind.resource.Load()
		}
	}
	switch {
	case l.resource.err != nil:
		return ""
	case l.resource.namespaced:
		return meta.RESTScopeNameNamespace
	}
	return meta.RESTScopeNameRoot
}

// Informer has always synced. Otherwise the dispatcher would wait a second for each binding.
func (*parameterLister) Informer() cache.SharedIndexInformer { return &informer{} }

func (l *parameterLister) Lister() cache.GenericLister { return l }

func (l *parameterLister) ByNamespace(namespace string) cache.GenericNamespaceLister {
	namespaced := *l
	namespaced.namespace = namespace
	return &namespaced
}

func (l *parameterLister) Get(name string) (runtime.Object, error) {
	if objects := l.find(tracker.Scope{Name: name}, labels.Everything()); len(objects) > 0 {
		return objects[0], nil
	}
	return nil, apierrors.NewNotFound(l.resource.GroupResource(), name)
}

func (l *parameterLister) List(selector labels.Selector) ([]runtime.Object, error) {
	return l.find(tracker.Scope{Selector: selector.String()}, selector), nil
}

// find returns the objects, or an unreadableParameter in their place. The dispatcher does not say whether the namespace
// is the paramRef's or the write's, so it tries both.
func (l *parameterLister) find(ref tracker.Scope, selector labels.Selector) []runtime.Object {
	unreadable := &unreadableParameter{err: l.resource.err, enforced: l.anyEnforced}
	unreadable.Kind = l.kind.Kind // The dispatcher wraps a parameter that has none.
	if l.resource.err != nil {
		return []runtime.Object{unreadable}
	}
	withNamespace := ref
	withNamespace.Namespace = l.namespace
	unreadable.enforced = l.enforced[ref] || l.enforced[withNamespace]
	if _, bound := l.enforced[withNamespace]; bound {
		ref = withNamespace
	} else if _, bound := l.enforced[ref]; !bound {
		return nil // The paramRef is invalid.
	}
	ctx, cancel := l.withDeadline(unreadable.enforced)
	defer cancel()
	objects, err := l.kind.read(ctx, paramUse{ref: ref, namespace: l.namespace}, selector)
	if err != nil {
		unreadable.err = err
		return []runtime.Object{unreadable}
	}
	return objects
}

// unreadableParameter takes the place of parameters that the server cannot read. An error from the lister would deny
// the write before any matchCondition is evaluated, even for a binding that only warns. The policy's guard handles it.
type unreadableParameter struct {
	metav1.PartialObjectMetadata
	err      error
	enforced bool
}

// MarshalJSON makes the value of params an error in CEL, so a condition has a result only if it does not depend on it.
func (p *unreadableParameter) MarshalJSON() ([]byte, error) { return nil, p.err }
