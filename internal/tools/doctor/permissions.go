package doctor

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/skewsafe/skewsafe/internal/tools/checks"
)

const (
	permissionsCheck = "permissions"
	applyHint        = "Apply the missing RBAC. -o rbac prints it."
)

var deniedAccount = regexp.MustCompile(`User "system:serviceaccount:([a-z0-9-]+):([a-z0-9.-]+)" cannot`)

// checkAccount finds the server's ServiceAccount, unless the caller named it.
func (e *serverDiagnoser) checkAccount(ctx context.Context, b *backend) {
	if name := b.accountName(); e.account.Name == "" && name != "" {
		e.account = types.NamespacedName{Namespace: e.service.Namespace, Name: name}
	}
	if denied := e.report.find(checks.NoAuthDelegator); e.account.Name == "" && denied != nil {
		// The server may name any account, so only one in its own namespace is believed.
		if match := deniedAccount.FindStringSubmatch(denied.Message); match != nil && match[1] == e.service.Namespace {
			e.account = types.NamespacedName{Namespace: match[1], Name: match[2]}
		}
	}
	if e.account.Name == "" {
		e.report.skip(permissionsCheck,
			errors.New("cannot find the server's ServiceAccount from a pod: set --service-account=NAMESPACE/NAME"))
		return
	}
	e.report.ServiceAccount = e.account.String()
	_, err := e.kube.CoreV1().ServiceAccounts(e.account.Namespace).Get(ctx, e.account.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		e.report.fail(permissionsCheck, Problem, noServiceAccount,
			"the ServiceAccount "+e.account.String()+" does not exist", "Create it, or correct --service-account.")
	} else if err != nil {
		e.report.skip(permissionsCheck, err)
	}
}

// An access is something that the server's ServiceAccount may or may not do.
type access struct {
	resource        schema.GroupResource
	namespace, name string
	verbs           []string
}

// permitted asks the host whether the server's ServiceAccount has all the verbs of an access.
func (e *serverDiagnoser) permitted(ctx context.Context, a access) (bool, error) {
	for _, verb := range a.verbs {
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User:   serviceaccount.MakeUsername(e.account.Namespace, e.account.Name),
			Groups: append(serviceaccount.MakeGroupNames(e.account.Namespace), user.AllAuthenticated),
			ResourceAttributes: &authorizationv1.ResourceAttributes{
				Verb: verb, Group: a.resource.Group, Resource: a.resource.Resource,
				Namespace: a.namespace, Name: a.name,
			},
		}}
		review, err := e.kube.AuthorizationV1().SubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
		if err != nil || !review.Status.Allowed {
			return false, err
		}
	}
	return true, nil
}

const authenticationConfigMap = "extension-apiserver-authentication"

// checkAuthentication looks for the two bindings by which a server delegates to its host.
func (e *serverDiagnoser) checkAuthentication(ctx context.Context, b *backend) {
	const check = "authentication"
	if e.account.Name == "" {
		return
	}
	create := []string{"create"}
	readsConfigMap, err1 := e.permitted(ctx, access{
		resource:  schema.GroupResource{Resource: "configmaps"},
		namespace: metav1.NamespaceSystem, name: authenticationConfigMap, verbs: []string{"get", "list", "watch"},
	})
	reviewsAccess, err2 := e.permitted(ctx, access{
		resource: schema.GroupResource{Group: "authorization.k8s.io", Resource: "subjectaccessreviews"}, verbs: create,
	})
	reviewsTokens, err3 := e.permitted(ctx, access{
		resource: schema.GroupResource{Group: "authentication.k8s.io", Resource: "tokenreviews"}, verbs: create,
	})
	if err := cmp.Or(err1, err2, err3); err != nil {
		e.report.skip(permissionsCheck, err)
		return
	}

	lacks := e.account.String() + " may not "
	if !readsConfigMap && !slices.ContainsFunc(b.arguments(), skipsLookup) {
		role := authenticationConfigMap + "-reader"
		e.report.MissingRBAC += e.binding("auth-reader", metav1.NamespaceSystem, "Role", role)
		e.report.fail(check, Problem, noAuthReader, lacks+"read the ConfigMap kube-system/"+authenticationConfigMap+
			", so the server exits at start or does not trust kube-apiserver", applyHint)
	}
	delegator := e.binding("auth-delegator", "", "ClusterRole", "system:auth-delegator")
	switch {
	case !reviewsAccess && e.passed(checks.User):
		// The server authorizes users by itself, or with other credentials.
	case !reviewsAccess:
		e.report.MissingRBAC += delegator
		e.report.fail(check, Problem, checks.NoAuthDelegator,
			lacks+"create subjectaccessreviews, so the server fails everyone outside system:masters", applyHint)
	case !reviewsTokens:
		e.report.MissingRBAC += delegator
		e.report.fail(check, Warning, noTokenReviews,
			lacks+"create tokenreviews, so the server fails callers that send it a token directly", applyHint)
	}
	if e.report.MissingRBAC == "" {
		e.report.pass(check, "the server has the permissions that it needs to authenticate and authorize users")
	}
}

func skipsLookup(argument string) bool {
	return strings.TrimSuffix(argument, "=true") == "--authentication-skip-lookup"
}
