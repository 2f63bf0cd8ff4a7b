package quota

import (
	"context"
	"errors"
	"net/url"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/klog/v2"

	"github.com/skewsafe/skewsafe/pkg/negotiate"
)

// A permission is an RBAC rule that the plugin needs. As an error, it means that the server lacks the rule.
type permission struct {
	verb, subresource string
	rule              string
}

var (
	readPermission = permission{
		verb: "list",
		rule: `{apiGroups: [""], resources: [resourcequotas], verbs: [list, watch]}`,
	}
	writePermission = permission{
		verb:        "update",
		subresource: "status",
		rule:        `{apiGroups: [""], resources: [resourcequotas/status], verbs: [update]}`,
	}
)

func (p permission) Error() string {
	return "object-count quotas are not enforced, because the server's ClusterRole lacks the rule " + p.rule
}

// classifyError returns required if a request failed for lack of that permission, and otherwise a 503.
func (p *plugin) classifyError(ctx context.Context, err error, required permission, namespace string) error {
	forbidden := apierrors.IsForbidden(err)
	if required == readPermission && *p.informerState.Load() == negotiate.Forbidden {
		// The last known state stays in effect during an outage. A slow kube-apiserver may be about to report a grant.
		transportErr, ok := errors.AsType[*url.Error](err)
		if forbidden || ok && !transportErr.Timeout() {
			return required
		}
	}
	if forbidden && p.isDenied(ctx, required, namespace) {
		return required
	}
	return newUnavailableError(err)
}

// isDenied asks kube-apiserver's authorizer. A 403 is not proof: it may come from an admission policy, or from a
// kube-apiserver that has just started and refuses every request until it has loaded RBAC.
func (p *plugin) isDenied(ctx context.Context, required permission, namespace string) bool {
	review := &authorizationv1.SelfSubjectAccessReview{}
	review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
		Namespace:   namespace,
		Verb:        required.verb,
		Resource:    quotaResource.Resource,
		Subresource: required.subresource,
	}
	review, err := p.client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
	return err == nil && !review.Status.Allowed
}

// reportMissing names the rule in the log, and to the client if ctx is a request's.
func (p *plugin) reportMissing(ctx context.Context, missing permission) {
	warning.AddWarning(ctx, "", missing.Error())
	p.logs.Do(func() {
		klog.FromContext(ctx).Error(missing, "Grant the rule, or set --disable-admission-plugins="+PluginName)
	})
}
