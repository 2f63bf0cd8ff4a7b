package doctor

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/skewsafe/skewsafe/internal/tools/checks"
)

// A parameter is what a binding on the host passes to an admission policy.
type parameter struct {
	resource schema.GroupResource
	// namespace and name are empty if the binding does not limit them.
	namespace, name string
	// groups are the API groups that the policy matches.
	groups []string
}

// A policyObject has the fields of a validating or mutating policy, or of its binding, that say which parameters it
// takes. They are the same in every version.
type policyObject struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		ParamKind        *admissionv1.ParamKind     `json:"paramKind"`
		MatchConstraints admissionv1.MatchResources `json:"matchConstraints"`
		PolicyName       string                     `json:"policyName"`
		ParamRef         admissionv1.ParamRef       `json:"paramRef"`
	} `json:"spec"`
}

// readParameters returns the parameters of every bound policy on the host.
func readParameters(ctx context.Context, client *checks.Client) ([]parameter, error) {
	var parameters []parameter
	for _, kind := range []string{"validating", "mutating"} {
		policies, err := readPolicyObjects(ctx, client, kind+"admissionpolicies")
		if err != nil {
			return nil, err
		}
		bindings, err := readPolicyObjects(ctx, client, kind+"admissionpolicybindings")
		if err != nil {
			return nil, err
		}
		for _, binding := range bindings {
			policy := policies[binding.Spec.PolicyName].Spec
			if policy.ParamKind == nil {
				continue
			}
			p := parameter{namespace: binding.Spec.ParamRef.Namespace, name: binding.Spec.ParamRef.Name}
			for _, rule := range policy.MatchConstraints.ResourceRules {
				p.groups = append(p.groups, rule.APIGroups...)
			}
			paramKind := schema.FromAPIVersionAndKind(policy.ParamKind.APIVersion, policy.ParamKind.Kind)
			for _, p.resource = range client.ResourceOfKind(ctx, paramKind) {
				parameters = append(parameters, p)
			}
		}
	}
	return parameters, nil
}

// readPolicyObjects returns the objects by name. There are none if the host does not serve the resource.
func readPolicyObjects(ctx context.Context, client *checks.Client, resource string) (map[string]policyObject, error) {
	served, err := client.Served(ctx, schema.GroupResource{Group: admissionv1.GroupName, Resource: resource})
	if err != nil || len(served) == 0 {
		return nil, err
	}
	response := client.Get(ctx, path.Join("/apis", admissionv1.GroupName, served[0], resource))
	if !response.OK() {
		return nil, errors.New(response.String())
	}
	var list struct {
		Items []policyObject `json:"items"`
	}
	if err := json.Unmarshal(response.Body, &list); err != nil {
		return nil, fmt.Errorf("%s: %w", resource, err)
	}
	objects := map[string]policyObject{}
	for _, item := range list.Items {
		objects[item.Name] = item
	}
	return objects, nil
}

// covers reports whether a server needs that much in order to read the parameter.
func (p parameter) covers(n need) bool {
	if n.resource != p.resource {
		return false
	}
	// k8s.io/apiserver reads every object of a paramKind. That is too much to grant for one Secret.
	if n.namespace == "" && n.name == "" && n.resource != (schema.GroupResource{Resource: "secrets"}) {
		return true
	}
	return (p.namespace == "" || p.namespace == n.namespace) && (p.name == "" || p.name == n.name)
}

// confirm reports whether the host bears out a need that a server's status, log or error names. It does for the APIs
// that k8s.io/apiserver itself reads, and for the parameters of a policy that matches the server's API.
func (e *serverDiagnoser) confirm(n need) bool {
	if !n.parameter {
		return slices.Contains(dependentAPIs(), n.resource)
	}
	parameters, err := e.parameters()
	if err != nil {
		e.report.skip(apisCheck, err)
	}
	return slices.ContainsFunc(parameters, func(p parameter) bool {
		matches := slices.Contains(p.groups, "*") || slices.ContainsFunc(p.groups, e.serves)
		return matches && p.covers(n)
	})
}

// hintFor records a need and returns the hint, if the host confirms the need. Otherwise it returns a hint that says so.
func (e *serverDiagnoser) hintFor(hint string, n need) string {
	if !e.confirm(n) {
		return unconfirmedHint
	}
	e.needs = append(e.needs, n)
	return hint
}

const unconfirmedHint = "Only the server says that it needs this. No object on kube-apiserver shows that it needs " +
	"so much, so -o rbac does not grant it. Grant it yourself only if the server is meant to read it."
