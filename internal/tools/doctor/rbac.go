package doctor

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"maps"
	"path"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	rbacv1ac "k8s.io/client-go/applyconfigurations/rbac/v1"
	"sigs.k8s.io/yaml"

	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1beta1"
)

func resourceNames(needs []need) string {
	var names []string
	for _, n := range needs {
		names = append(names, n.resource.String())
	}
	return strings.Join(names, ", ")
}

// parameterNeed returns what a replica needs for the parameters of a policy. Without a rule it is the whole resource.
func parameterNeed(api v1beta1.HostAPI) need {
	n := need{resource: schema.GroupResource{Group: api.Group, Resource: api.Resource}, parameter: true, gets: true}
	var rule rbacv1.PolicyRule
	if yaml.Unmarshal([]byte(api.MissingRule), &rule) == nil && len(rule.Verbs) > 0 {
		n.namespace = api.Namespace
		n.name = cmp.Or(rule.ResourceNames...)
		n.gets = slices.Contains(rule.Verbs, "get")
	}
	return n
}

// grant returns a ClusterRole, a Role for each namespace that a need is limited to, and their bindings.
func (e *serverDiagnoser) grant(purpose string, needs []need) (manifests string) {
	byNamespace := map[string][]need{}
	for _, n := range needs {
		byNamespace[n.namespace] = append(byNamespace[n.namespace], n)
	}
	for _, namespace := range slices.Sorted(maps.Keys(byNamespace)) {
		manifests += e.grantIn(namespace, purpose, byNamespace[namespace])
	}
	return manifests
}

// grantIn returns a Role, or without a namespace a ClusterRole, and its binding. The name depends on the rules, so that
// applying a later diagnosis never takes away what an earlier one granted.
func (e *serverDiagnoser) grantIn(namespace, purpose string, needs []need) string {
	var rules []*rbacv1ac.PolicyRuleApplyConfiguration
	var identity []string
	for _, n := range needs {
		rule := rbacv1ac.PolicyRule().WithAPIGroups(n.resource.Group).WithResources(n.resource.Resource).
			WithVerbs(n.verbs()...)
		if n.name != "" {
			rule.WithResourceNames(n.name)
		}
		rules = append(rules, rule)
		identity = append(identity, path.Join(n.resource.String(), n.name))
	}
	purpose += "-" + digest(strings.Join(identity, ", "))
	name := e.objectName(purpose)
	if namespace == "" {
		return document(rbacv1ac.ClusterRole(name).WithRules(rules...)) + e.binding(purpose, "", "ClusterRole", name)
	}
	return document(rbacv1ac.Role(name, namespace).WithRules(rules...)) + e.binding(purpose, namespace, "Role", name)
}

// binding returns a RoleBinding in the namespace, or without one a ClusterRoleBinding.
func (e *serverDiagnoser) binding(purpose, namespace, roleKind, role string) string {
	ref := rbacv1ac.RoleRef().WithAPIGroup(rbacv1.GroupName).WithKind(roleKind).WithName(role)
	subject := rbacv1ac.Subject().WithKind(rbacv1.ServiceAccountKind).
		WithNamespace(e.account.Namespace).WithName(e.account.Name)
	if namespace == "" {
		return document(rbacv1ac.ClusterRoleBinding(e.objectName(purpose)).WithRoleRef(ref).WithSubjects(subject))
	}
	return document(rbacv1ac.RoleBinding(e.objectName(purpose), namespace).WithRoleRef(ref).WithSubjects(subject))
}

func (e *serverDiagnoser) objectName(purpose string) string {
	return e.account.Namespace + ":" + e.account.Name + ":" + purpose
}

func digest(text string) string { return fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(text))) }

func document(object runtime.ApplyConfiguration) string {
	data, err := yaml.Marshal(object)
	utilruntime.Must(err) // these types hold only strings
	return "---\n" + string(data)
}
