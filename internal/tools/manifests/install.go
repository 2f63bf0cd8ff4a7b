package manifests

import (
	"errors"
	"fmt"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/skewsafe/skewsafe/internal/tools/harness"
	"github.com/skewsafe/skewsafe/internal/tools/result"
)

// ownNamespace holds the objects that skewcheck itself needs.
const ownNamespace = "skewcheck"

// appliedKinds maps each kind that is applied to whether it is namespaced. Other kinds need nodes or controllers, or
// would send the host's requests to a webhook that is not running.
var appliedKinds = map[schema.GroupKind]bool{
	{Kind: "ConfigMap"}:      true,
	{Kind: "Secret"}:         true,
	{Kind: "ServiceAccount"}: true,

	{Group: rbacv1.GroupName, Kind: "Role"}:               true,
	{Group: rbacv1.GroupName, Kind: "RoleBinding"}:        true,
	{Group: rbacv1.GroupName, Kind: "ClusterRole"}:        false,
	{Group: rbacv1.GroupName, Kind: "ClusterRoleBinding"}: false,

	{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}: false,
}

func isApplied(object *unstructured.Unstructured) bool {
	_, ok := appliedKinds[object.GroupVersionKind().GroupKind()]
	return ok
}

// administratorAccount runs the server if its own RBAC is not known.
var administratorAccount = types.NamespacedName{Namespace: ownNamespace, Name: "server"}

const administrator = `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "skewcheck:server"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, namespace: skewcheck, name: server}]
`

// Install applies what the server needs of the manifests, judges the rest, and returns when the host enforces their
// RBAC. installed is false if the host rejects something that the server needs.
func (m Set) Install(t harness.T, host *harness.Host) (results []result.Result, installed bool) {
	createNamespace(t, host, ownNamespace)
	createNamespace(t, host, m.Account.Namespace)
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: m.Account.Name}}
	accounts := host.Client.CoreV1().ServiceAccounts(m.Account.Namespace)
	_, err := accounts.Create(t.Context(), account, metav1.CreateOptions{})
	harness.Must(t, err)
	if m.Account == administratorAccount {
		Apply(t, host, administrator)
	}
	results, installable := m.judge(t, host)
	if !installable {
		return results, false
	}
	for _, object := range m.applied() {
		namespace := ""
		if namespaced := appliedKinds[object.GroupVersionKind().GroupKind()]; namespaced {
			namespace = namespaceOf(object)
			createNamespace(t, host, namespace)
		}
		err := host.ApplyObject(t.Context(), withoutClusterMetadata(object, namespace))
		if _, refused := errors.AsType[*apierrors.StatusError](err); refused {
			return append(results, newInvalidObjectResult(object, err.Error())), false
		}
		harness.Must(t, err)
	}
	aggregateClusterRoles(t, host)
	awaitRBAC(t, host)
	return results, true
}

// withoutClusterMetadata returns a copy without the fields that tie an exported object to its cluster.
func withoutClusterMetadata(object *unstructured.Unstructured, namespace string) *unstructured.Unstructured {
	object = object.DeepCopy()
	object.SetNamespace(namespace)
	object.SetUID("")
	object.SetResourceVersion("")
	object.SetManagedFields(nil)
	return object
}

// Apply applies YAML documents, which must succeed.
func Apply(t harness.T, host *harness.Host, documents string) {
	for _, object := range harness.Decode(t, documents) {
		harness.Must(t, host.ApplyObject(t.Context(), object))
	}
}

func createNamespace(t harness.T, host *harness.Host, name string) {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
	_, err := host.Client.CoreV1().Namespaces().Create(t.Context(), namespace, metav1.CreateOptions{})
	if !apierrors.IsAlreadyExists(err) {
		harness.Must(t, err)
	}
}

// aggregateClusterRoles does the work of kube-controller-manager, without which roles such as view are empty.
func aggregateClusterRoles(t harness.T, host *harness.Host) {
	client := host.Client.RbacV1().ClusterRoles()
	roles, err := client.List(t.Context(), metav1.ListOptions{})
	harness.Must(t, err)
	for _, role := range roles.Items {
		if role.AggregationRule != nil {
			role.Rules = aggregatedRules(role, roles.Items)
			_, err := client.Update(t.Context(), &role, metav1.UpdateOptions{})
			harness.Must(t, err)
		}
	}
}

// aggregatedRules returns the rules of a role, following aggregation to any depth. It visits each role once.
func aggregatedRules(role rbacv1.ClusterRole, all []rbacv1.ClusterRole) []rbacv1.PolicyRule {
	var rules []rbacv1.PolicyRule
	visited := sets.New(role.Name)
	for queue := []rbacv1.ClusterRole{role}; len(queue) > 0; queue = queue[1:] {
		if queue[0].AggregationRule == nil {
			rules = append(rules, queue[0].Rules...)
			continue
		}
		for _, term := range queue[0].AggregationRule.ClusterRoleSelectors {
			selector, err := metav1.LabelSelectorAsSelector(&term)
			for _, other := range all {
				if err == nil && !visited.Has(other.Name) && selector.Matches(labels.Set(other.Labels)) {
					visited.Insert(other.Name)
					queue = append(queue, other)
				}
			}
		}
	}
	return rules
}

// marker has one object of each kind that the RBAC authorizer watches.
const marker = `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "skewcheck:marker"}
rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "skewcheck:marker"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "skewcheck:marker"}
subjects: [{kind: User, name: marker}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: marker, namespace: skewcheck}
rules: [{apiGroups: [""], resources: [pods], verbs: [list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: marker, namespace: skewcheck}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: marker}
subjects: [{kind: User, name: marker}]
`

// awaitRBAC waits for the authorizer's caches, so that the server is never blamed for their delay. Watches are
// ordered: once the marker is enforced, so is everything that was written before it.
func awaitRBAC(t harness.T, host *harness.Host) {
	Apply(t, host, marker)
	reviews := host.Client.AuthorizationV1().SubjectAccessReviews()
	for _, verb := range []string{"get", "list"} {
		pods := &authorizationv1.ResourceAttributes{Namespace: ownNamespace, Verb: verb, Resource: "pods"}
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User:               "marker",
			ResourceAttributes: pods,
		}}
		harness.Eventually(t, "kube-apiserver to enforce RBAC", func() error {
			response, err := reviews.Create(t.Context(), review, metav1.CreateOptions{})
			if err == nil && !response.Status.Allowed {
				return fmt.Errorf("%s is still denied", verb)
			}
			return err
		})
	}
}
