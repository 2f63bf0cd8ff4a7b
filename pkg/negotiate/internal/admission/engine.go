package admission

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/policy/generic"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/proxy"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/state"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/tracker"
)

// engine supplies upstream's dispatcher of validating or of mutating policies with those that can match this server's
// resources.
//
// It takes the place of the plugin's own source of policies, which does not report when a list is in effect, reads all
// objects of a paramKind, and hides the failures that it ignores.
type engine[P, B runtime.Object, E generic.Evaluator] struct {
	admission  *Admission
	kind       policyKind[P, B, E]
	dispatcher generic.Dispatcher[generic.PolicyHook[P, B, E]]
	exclusions exclusions

	policies, bindings *proxy.Store
	changes            tracker.Wakeup

	// Only run uses these.
	compiled   map[string]*compiled[E] // by name
	paramKinds map[schema.GroupVersionKind]*paramKind

	current atomic.Pointer[policySet[P, B, E]]
}

// policySet is the policies that are in effect.
type policySet[P, B runtime.Object, E generic.Evaluator] struct {
	hooks  []generic.PolicyHook[P, B, E]
	groups sets.Set[string] // those for which hooks has every policy
}

// exclusions receives from the server's initializers the resources to which no policy applies.
type exclusions struct {
	admission.Interface
	resources []schema.GroupResource
}

func (e *exclusions) SetExcludedAdmissionResources(resources []schema.GroupResource) {
	e.resources = append(e.resources, resources...)
}

// newEngine takes over from a plugin that has been initialized but not yet validated. It returns nil if a feature gate
// has switched the plugin off.
func newEngine[P, B runtime.Object, E generic.Evaluator](
	a *Admission, plugin *generic.Plugin[generic.PolicyHook[P, B, E]], kind policyKind[P, B, E],
) *engine[P, B, E] {
	plugin.SetExternalKubeInformerFactory(nil)
	if plugin.ValidateInitialization() == nil {
		return nil // Only a disabled plugin passes validation without informers.
	}
	// The plugin gets no policies from kube-apiserver. It stays enabled only to enforce the server's own manifests, or
	// to fail validation for the lack of an authorizer.
	factory := a.newFactory()
	addInformer(factory, kind.policies.example, newIndexer())
	addInformer(factory, kind.bindings.example, newIndexer())
	plugin.SetExternalKubeInformerFactory(factory)
	plugin.SetEnabled(plugin.GetStaticManifestsDir() != "" || a.server.Config.Authorization.Authorizer == nil)

	e := &engine[P, B, E]{
		admission:  a,
		kind:       kind,
		dispatcher: kind.newDispatcher(a),
		exclusions: exclusions{Interface: plugin},
		changes:    make(tracker.Wakeup, 1),
		compiled:   map[string]*compiled[E]{},
		paramKinds: map[schema.GroupVersionKind]*paramKind{},
	}
	a.server.Initializers.Initialize(&e.exclusions)
	e.policies = e.follow(kind.policies)
	e.bindings = e.follow(kind.bindings)
	a.prober.Use(kind.feature)
	go e.run()
	return e
}

func (e *engine[P, B, E]) follow(kind objectKind) *proxy.Store {
	api := e.admission.tracker.Lookup(schema.GroupResource{Group: admissionv1.GroupName, Resource: kind.resource})
	store := &proxy.Store{Reader: api.Open(tracker.AdmissionQuery), Objects: newIndexer(), Decode: kind.decode}
	store.Changed = func(_, _ runtime.Object) {
		if store.Reader.State().Phase != state.Loading { // Parameters would be listed for a part of the bindings.
			e.changes.Send()
		}
	}
	store.Listed = func(event state.Listed) {
		store.Reader.Send(event)
		e.changes.Send()
	}
	go store.Follow(e.admission.ctx, e.admission.prober)
	return store
}

func (e *engine[P, B, E]) run() {
	for e.admission.ctx.Err() == nil {
		scope, rescoped := e.admission.served.get()
		if scope.groups != nil {
			e.sync(scope)
		}
		e.changes.Wait(e.admission.ctx, rescoped)
	}
}

// sync puts the current policies into effect, and then reports each list as compiled.
func (e *engine[P, B, E]) sync(scope scope) {
	// Read the list counters before the objects, so that the objects are at least as new as the lists that are
	// reported.
	policyList := e.policies.Reader.State().Lists
	bindingList := e.bindings.Reader.State().Lists

	hooks, warnings := e.selectHooks(scope)
	e.policies.Reader.API().SetWarnings(warnings)
	e.current.Store(&policySet[P, B, E]{hooks: hooks, groups: scope.groups})

	e.policies.Reader.Send(state.Compiled{List: policyList})
	e.bindings.Reader.Send(state.Compiled{List: bindingList})
}

// dispatch applies the policies to a write, once they are all in effect.
func (e *engine[P, B, E]) dispatch(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	if slices.Contains(e.exclusions.resources, a.GetResource().GroupResource()) {
		return nil
	}
	groups := groupsOf(a, o)
	e.admission.served.add(groups)
	if err := await(ctx, func() (string, bool) { return e.check(groups) }); err != nil {
		return err
	}
	hooks := slices.Clone(e.current.Load().hooks)
	if len(hooks) == 0 {
		return nil
	}
	write := &writeState{start: time.Now(), lacksUID: e.admission.server.lacksUID(a)}
	ctx = context.WithValue(ctx, writeStateKey{}, write)
	for i := range hooks {
		if shared, ok := hooks[i].ParamInformer.(*parameterLister); ok {
			lister := *shared
			lister.ctx = ctx
			hooks[i].ParamInformer = &lister
			hooks[i].ParamScope = &lister
		}
	}
	if err := e.dispatcher.Dispatch(ctx, a, e.admission.unserved.addTo(o, a), hooks); err != nil {
		return err
	}
	if write.unavailable != "" {
		return newUnavailable(write.unavailable)
	}
	return nil
}

// check returns why a write cannot be judged, or "". sync sets the hooks before it reports a list as compiled, so those
// that are loaded after a check are at least as new as the states that it saw.
func (e *engine[P, B, E]) check(groups []string) (reason string, transient bool) {
	policyReason, policyTransient := e.policies.Reader.Check()
	bindingReason, bindingTransient := e.bindings.Reader.Check()
	switch current := e.current.Load(); {
	case policyReason != "" && bindingReason != "":
		return policyReason + "; " + bindingReason, policyTransient && bindingTransient
	case policyReason != "" || bindingReason != "":
		return policyReason + bindingReason, policyTransient || bindingTransient
	case current == nil || !current.groups.HasAll(groups...):
		return "the policies are being compiled", true
	}
	return "", false
}
