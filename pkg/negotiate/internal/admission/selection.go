package admission

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission/plugin/policy/generic"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/tracker"
)

// compiled is one version of a policy. It stays in use for as long as the store keeps that object.
type compiled[E generic.Evaluator] struct {
	policy    runtime.Object
	evaluator E
	guard     *guard
	// warnings are those about the policy itself, in the scope of that generation.
	warnings   []string
	generation int
}

// selectHooks returns a hook for each bound policy that can affect a write to this server, in the order of their names.
// It compiles those that have changed.
func (e *engine[P, B, E]) selectHooks(scope scope) (hooks []generic.PolicyHook[P, B, E], warnings []string) {
	bindings := map[string][]B{}
	for _, binding := range contents[B](e.bindings.Objects) {
		name := e.kind.binding(binding).GetPolicyName().Name
		bindings[name] = append(bindings[name], binding)
	}
	policies := map[string]P{}
	for _, policy := range contents[P](e.policies.Objects) {
		accessor := e.kind.policy(policy)
		if len(bindings[accessor.GetName()]) > 0 && scope.canMatch(namedRules(accessor.GetMatchConstraints())) {
			policies[accessor.GetName()] = policy
		}
	}
	maps.DeleteFunc(e.compiled, func(name string, c *compiled[E]) bool {
		return c.policy != runtime.Object(policies[name])
	})

	for _, name := range slices.Sorted(maps.Keys(policies)) {
		hook := generic.PolicyHook[P, B, E]{Policy: policies[name]}
		hook.Bindings = slices.DeleteFunc(bindings[name], func(binding B) bool {
			return !scope.canMatch(namedRules(e.kind.binding(binding).GetMatchResources()))
		})
		if len(hook.Bindings) > 0 {
			c := e.compile(hook.Policy)
			c.guard.enforced.Store(slices.ContainsFunc(hook.Bindings, e.kind.enforces))
			hook.Evaluator = c.evaluator
			warnings = append(warnings, e.warnings(scope, hook, c)...)
		} else if e.kind.policy(hook.Policy).GetParamKind() == nil {
			continue // A policy with a paramKind stays: if that is not served, it fails whatever its bindings match.
		}
		hooks = append(hooks, hook)
	}
	return hooks, append(warnings, e.addParameters(hooks)...)
}

func (e *engine[P, B, E]) compile(policy P) *compiled[E] {
	accessor := e.kind.policy(policy)
	c := e.compiled[accessor.GetName()]
	if c == nil {
		g := &guard{subject: e.subject(policy), ignoresFailure: ignoresFailure(accessor)}
		c = &compiled[E]{policy: policy, guard: g, evaluator: e.kind.compile(policy, g)}
		e.compiled[accessor.GetName()] = c
	}
	return c
}

func (e *engine[P, B, E]) subject(policy P) string {
	return fmt.Sprintf("%s %q", PluginNames[e.kind.feature], e.kind.policy(policy).GetName())
}

func ignoresFailure(policy generic.PolicyAccessor) bool {
	return policy.GetFailurePolicy() != nil && *policy.GetFailurePolicy() == admissionv1.Ignore
}

func (e *engine[P, B, E]) warnings(scope scope, hook generic.PolicyHook[P, B, E], c *compiled[E]) []string {
	if c.generation != scope.generation {
		c.generation = scope.generation
		rules := namedRules(e.kind.policy(hook.Policy).GetMatchConstraints())
		c.warnings = scope.unknownVersions(c.guard.subject, rules)
		if err := c.guard.compileErr; err != nil {
			const format = "%s does not compile on this replica, so its failurePolicy applies: %s"
			c.warnings = append(c.warnings, fmt.Sprintf(format, c.guard.subject, oneLine(err)))
		}
	}
	warnings := slices.Clone(c.warnings)
	for _, binding := range hook.Bindings {
		accessor := e.kind.binding(binding)
		if rules := namedRules(accessor.GetMatchResources()); len(rules) > 0 {
			subject := fmt.Sprintf("%sBinding %q", PluginNames[e.kind.feature], accessor.GetName())
			warnings = append(warnings, scope.unknownVersions(subject, rules)...)
		}
	}
	return warnings
}

// addParameters reads what the hooks' bindings select from now on, and gives each hook its lister.
func (e *engine[P, B, E]) addParameters(hooks []generic.PolicyHook[P, B, E]) (warnings []string) {
	refs := map[schema.GroupVersionKind]map[tracker.Scope]enforcement{}
	for i := range hooks {
		hook := &hooks[i]
		policy := e.kind.policy(hook.Policy)
		if policy.GetParamKind() == nil {
			continue
		}
		kind := schema.FromAPIVersionAndKind(policy.GetParamKind().APIVersion, policy.GetParamKind().Kind)
		if e.paramKinds[kind] == nil {
			e.paramKinds[kind] = e.admission.startParamKind(kind, e.changes.Send)
		}
		if refs[kind] == nil {
			refs[kind] = map[tracker.Scope]enforcement{}
		}
		lister := &parameterLister{kind: e.paramKinds[kind], enforced: map[tracker.Scope]bool{}}
		lister.anyEnforced = slices.ContainsFunc(hook.Bindings, e.kind.enforces)
		hook.ParamInformer = lister
		for _, binding := range hook.Bindings {
			if ref, valid := parseParamRef(e.kind.binding(binding).GetParamRef()); valid {
				enforces := e.kind.enforces(binding)
				lister.enforced[ref] = lister.enforced[ref] || enforces
				refs[kind][ref] = enforcement{
					enforces: refs[kind][ref].enforces || enforces,
					fails:    refs[kind][ref].fails || enforces && !ignoresFailure(policy),
				}
			}
		}
		if err := lister.kind.resource.Load().err; err != nil && !errors.Is(err, errNoResponse) {
			warnings = append(warnings, fmt.Sprintf("%s: %v", e.subject(hook.Policy), err))
			if errors.Is(err, errNotServed) {
				hook.ConfigurationError = fmt.Errorf("failed to find resource referenced by paramKind: '%v'", kind)
			}
		}
	}
	for kind, k := range e.paramKinds {
		k.setRefs(refs[kind])
		if refs[kind] == nil {
			k.stop()
			delete(e.paramKinds, kind)
		}
	}
	return warnings
}
