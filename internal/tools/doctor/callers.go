package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
)

const callersCheck = "callers"

// A roleGrant is a binding of a role to ServiceAccounts.
type roleGrant struct {
	// binding is its kind and name.
	binding string
	// groups are the API groups that the role's rules name.
	groups   []string
	accounts []types.NamespacedName
}

// readGrants returns the bindings of all roles but those of Kubernetes and aggregated ones. A binding of such a role,
// as of view, is not about any one API.
func readGrants(ctx context.Context, kube kubernetes.Interface) ([]roleGrant, error) {
	rbac := kube.RbacV1()
	own := metav1.ListOptions{LabelSelector: "kubernetes.io/bootstrapping!=rbac-defaults"}
	clusterRoles, err1 := rbac.ClusterRoles().List(ctx, own)
	roles, err2 := rbac.Roles("").List(ctx, own)
	clusterBindings, err3 := rbac.ClusterRoleBindings().List(ctx, own)
	bindings, err4 := rbac.RoleBindings("").List(ctx, own)
	if err := cmp.Or(err1, err2, err3, err4); err != nil {
		return nil, err
	}

	rules := map[types.NamespacedName][]rbacv1.PolicyRule{}
	for _, role := range clusterRoles.Items {
		if role.AggregationRule == nil {
			rules[types.NamespacedName{Name: role.Name}] = role.Rules
		}
	}
	for _, role := range roles.Items {
		rules[types.NamespacedName{Namespace: role.Namespace, Name: role.Name}] = role.Rules
	}
	var grants []roleGrant
	for _, b := range clusterBindings.Items {
		role := types.NamespacedName{Name: b.RoleRef.Name}
		grants = append(grants, newGrant("ClusterRoleBinding "+b.Name, "", rules[role], b.Subjects))
	}
	for _, b := range bindings.Items {
		role := types.NamespacedName{Name: b.RoleRef.Name}
		if b.RoleRef.Kind == "Role" {
			role.Namespace = b.Namespace
		}
		grants = append(grants, newGrant("RoleBinding "+b.Namespace+"/"+b.Name, b.Namespace, rules[role], b.Subjects))
	}
	return grants, nil
}

func newGrant(binding, namespace string, rules []rbacv1.PolicyRule, subjects []rbacv1.Subject) roleGrant {
	grant := roleGrant{binding: binding}
	for _, rule := range rules {
		grant.groups = append(grant.groups, rule.APIGroups...)
	}
	for _, s := range subjects {
		if s.Kind == rbacv1.ServiceAccountKind {
			account := types.NamespacedName{Namespace: cmp.Or(s.Namespace, namespace), Name: s.Name}
			grant.accounts = append(grant.accounts, account)
		}
	}
	return grant
}

// checkCallers finds a role for the server's API that is bound to a ServiceAccount that does not exist. The caller for
// which it was meant runs under another name, and is forbidden.
func (e *serverDiagnoser) checkCallers(ctx context.Context) {
	grants, err := e.grants()
	if err != nil {
		e.report.skip(callersCheck, err)
		return
	}
	before := len(e.report.Findings)
	for _, grant := range grants {
		i := slices.IndexFunc(grant.groups, e.serves)
		if i < 0 {
			continue
		}
		for _, account := range grant.accounts {
			if account == e.account {
				continue // checkAccount reports it
			}
			_, err := e.kube.CoreV1().ServiceAccounts(account.Namespace).Get(ctx, account.Name, metav1.GetOptions{})
			if apierrors.IsNotFound(err) {
				message := fmt.Sprintf("the %s grants access to %s to the ServiceAccount %s, which does not exist",
					grant.binding, grant.groups[i], account)
				e.report.fail(callersCheck, Warning, noCaller, message,
					"If the caller is forbidden, put the namespace and the name of its ServiceAccount in that binding. "+
						"A chart usually has values for them.")
			} else if err != nil {
				e.report.skip(callersCheck, err)
				return
			}
		}
	}
	if len(e.report.Findings) == before {
		e.report.pass(callersCheck, "no role for this API is bound to a ServiceAccount that does not exist")
	}
}
