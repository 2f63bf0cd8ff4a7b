// Package apis holds the table of APIs that k8s.io/apiserver reads from kube-apiserver and that not every release
// serves, with the conversions between their versions.
package apis

import (
	"path"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The features of k8s.io/apiserver that depend on an API in the table.
const (
	FlowControl      = "flowcontrol"
	ValidatingPolicy = "validating-policy"
	MutatingPolicy   = "mutating-policy"
)

// API is a row of the table. negotiate.API has the same fields, and documents them.
type API struct {
	Feature  string
	Group    string
	Resource string
	Kind     string
	Versions []string
	Optional bool
	Convert  func(*unstructured.Unstructured) error
}

// Builtin returns the table.
func Builtin() []API {
	flowControl := func(resource, kind string, convert conversion) API {
		return API{
			Feature: FlowControl, Group: flowcontrolv1.GroupName, Resource: resource, Kind: kind,
			Versions: []string{"v1", "v1beta3", "v1beta2", "v1beta1"}, Optional: true, Convert: convert,
		}
	}
	policy := func(feature, resource, kind string, convert conversion) API {
		return API{
			Feature: feature, Group: admissionv1.GroupName, Resource: resource, Kind: kind,
			Versions: []string{"v1", "v1beta1", "v1alpha1"}, Convert: convert,
		}
	}
	return []API{
		flowControl("flowschemas", "FlowSchema", into[flowcontrolv1.FlowSchema]()),
		flowControl("prioritylevelconfigurations", "PriorityLevelConfiguration",
			into[flowcontrolv1.PriorityLevelConfiguration](limitedShares, exemptLevel)),
		policy(ValidatingPolicy, "validatingadmissionpolicies", "ValidatingAdmissionPolicy",
			into[admissionv1.ValidatingAdmissionPolicy](selectors)),
		policy(ValidatingPolicy, "validatingadmissionpolicybindings", "ValidatingAdmissionPolicyBinding",
			into[admissionv1.ValidatingAdmissionPolicyBinding](selectors, missingParameter, validationActions)),
		policy(MutatingPolicy, "mutatingadmissionpolicies", "MutatingAdmissionPolicy",
			into[admissionv1.MutatingAdmissionPolicy](selectors)),
		policy(MutatingPolicy, "mutatingadmissionpolicybindings", "MutatingAdmissionPolicyBinding",
			into[admissionv1.MutatingAdmissionPolicyBinding](selectors, missingParameter)),
	}
}

// GroupResource names the API as kubectl does.
func (a API) GroupResource() schema.GroupResource {
	return schema.GroupResource{Group: a.Group, Resource: a.Resource}
}

// GroupVersion returns the API's group at the given version.
func (a API) GroupVersion(version string) schema.GroupVersion {
	return schema.GroupVersion{Group: a.Group, Version: version}
}

// Path returns the path of the API's collection at the given version.
func (a API) Path(version string) string {
	return path.Join(GroupVersionPath(a.GroupVersion(version)), a.Resource)
}

// GroupVersionPath returns the path of a group version's discovery document.
func GroupVersionPath(gv schema.GroupVersion) string {
	if gv.Group == "" {
		return path.Join("/api", gv.Version)
	}
	return path.Join("/apis", gv.Group, gv.Version)
}

// Rule returns the permission that an informer on the API needs, at any version.
func (a API) Rule() rbacv1.PolicyRule {
	return rbacv1.PolicyRule{
		APIGroups: []string{a.Group},
		Resources: []string{a.Resource},
		Verbs:     []string{"list", "watch"},
	}
}
