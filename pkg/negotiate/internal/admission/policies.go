package admission

import (
	"context"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/policy/generic"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/klog/v2"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/apis"
)

// policyKind holds what differs between validating and mutating policies.
type policyKind[P, B runtime.Object, E generic.Evaluator] struct {
	feature  string
	policies objectKind
	bindings objectKind
	policy   func(P) generic.PolicyAccessor
	binding  func(B) generic.BindingAccessor
	// enforces reports whether a binding denies or mutates, and does not only warn or audit.
	enforces      func(B) bool
	compile       func(P, *guard) E
	newDispatcher func(*Admission) generic.Dispatcher[generic.PolicyHook[P, B, E]]
}

// objectKind is the type of a policy or of a binding.
type objectKind struct {
	resource string
	example  runtime.Object
	decode   func([]byte) (runtime.Object, error)
}

// objectKindOf describes a type of which the dispatchers use only the name and the spec. The rest is dropped to save
// memory, and so that changing it causes no recompilation.
func objectKindOf[T any, P pointer[T]](resource string) objectKind {
	decode := func(data []byte) (runtime.Object, error) {
		object, err := decodeInto[T, P](data)
		metadata := object.(metav1.ObjectMetaAccessor).GetObjectMeta().(*metav1.ObjectMeta)
		*metadata = metav1.ObjectMeta{Name: metadata.Name}
		if policy, hasStatus := object.(*validating.Policy); hasStatus {
			policy.Status = admissionv1.ValidatingAdmissionPolicyStatus{}
		}
		return object, err
	}
	return objectKind{resource: resource, example: P(new(T)), decode: decode}
}

var validatingKind = policyKind[*validating.Policy, *validating.PolicyBinding, validating.Validator]{
	feature:  apis.ValidatingPolicy,
	policies: objectKindOf[validating.Policy]("validatingadmissionpolicies"),
	bindings: objectKindOf[validating.PolicyBinding]("validatingadmissionpolicybindings"),
	policy:   validating.NewValidatingAdmissionPolicyAccessor,
	binding:  validating.NewValidatingAdmissionPolicyBindingAccessor,
	enforces: func(b *validating.PolicyBinding) bool {
		return slices.Contains(b.Spec.ValidationActions, admissionv1.Deny)
	},
	compile: compileValidating,
	newDispatcher: func(a *Admission) generic.Dispatcher[validating.PolicyHook] {
		authorizer := a.server.Config.Authorization.Authorizer
		return validating.NewDispatcher(authorizer, generic.NewPolicyMatcher(a.newMatcher()))
	},
}

var mutatingKind = policyKind[*mutating.Policy, *mutating.PolicyBinding, mutating.PolicyEvaluator]{
	feature:  apis.MutatingPolicy,
	policies: objectKindOf[mutating.Policy]("mutatingadmissionpolicies"),
	bindings: objectKindOf[mutating.PolicyBinding]("mutatingadmissionpolicybindings"),
	policy:   mutating.NewMutatingAdmissionPolicyAccessor,
	binding:  mutating.NewMutatingAdmissionPolicyBindingAccessor,
	enforces: func(*mutating.PolicyBinding) bool { return true },
	compile:  compileMutating,
	newDispatcher: func(a *Admission) generic.Dispatcher[mutating.PolicyHook] {
		config := a.server.Config
		return mutating.NewDispatcher(config.Authorization.Authorizer, a.newMatcher(), a.schemas.TypeConverters(config))
	},
}

// validateWith applies the policies of the server's own manifests, if any, and then those of kube-apiserver.
func (s Server) validateWith(own, dispatch admitFunc) admitFunc {
	return func(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
		a = s.audited(a)
		if err := own(ctx, a, o); err != nil {
			return err
		}
		return dispatch(ctx, a, o)
	}
}

// mutateWith does the same for mutating policies.
func mutateWith(own, dispatch admitFunc) admitFunc {
	return func(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
		if err := own(ctx, a, o); err != nil {
			return err
		}
		if o == nil {
			return dispatch(ctx, a, nil)
		}
		versions := &versionedCopies{ObjectInterfaces: o, admitted: a.GetObject()}
		if err := dispatch(ctx, a, versions); err != nil {
			return err
		}
		return versions.finish()
	}
}

// validationFailureKey is the audit annotation for the failures of bindings with the action Audit.
const validationFailureKey = "validation.policy.admission.k8s.io/validation_failure"

// audited returns attributes that log those failures if the server has no audit log. Otherwise nothing would record
// them, because kube-apiserver's audit log has no annotations for a request that it only proxies.
func (s Server) audited(a admission.Attributes) admission.Attributes {
	if s.Config.AuditBackend != nil && s.Config.AuditPolicyRuleEvaluator != nil {
		return a
	}
	return loggedAttributes{a}
}

type loggedAttributes struct{ admission.Attributes }

func (a loggedAttributes) AddAnnotation(key, value string) error {
	if key == validationFailureKey {
		var user string
		if info := a.GetUserInfo(); info != nil {
			user = info.GetName()
		}
		klog.InfoS("A write failed an admission policy whose action is Audit, and the server has no audit backend",
			"user", user, "operation", a.GetOperation(), "dryRun", a.IsDryRun(),
			"resource", a.GetResource().GroupResource(), "subresource", a.GetSubresource(),
			"object", klog.KRef(a.GetNamespace(), a.GetName()), "failures", value)
	}
	return a.Attributes.AddAnnotation(key, value)
}
