package doctor

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/skewsafe/skewsafe/internal/tools/checks"
	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1beta1"
)

const replicasCheck = "replicas"

// checkReplicas asks a server that has ServerReplicas, as ours and its copies do, what it could not negotiate.
// Nothing else shows that from outside: such a server stays ready when a permission is revoked. It returns whether
// this version has them.
func (e *serverDiagnoser) checkReplicas(
	ctx context.Context, gv schema.GroupVersion, resources []metav1.APIResource,
) bool {
	i := slices.IndexFunc(resources, func(r metav1.APIResource) bool { return r.Kind == "ServerReplica" })
	if i < 0 {
		return false
	}
	response := e.checks.Get(ctx, path.Join("/apis", gv.Group, gv.Version, url.PathEscape(resources[i].Name)))
	if !response.OK() {
		e.report.skip(replicasCheck, errors.New(response.String()))
		return true
	}
	var replicas v1beta1.ServerReplicaList // these fields are the same in every version
	if err := json.Unmarshal(response.Body, &replicas); err != nil {
		e.report.skip(replicasCheck, err)
		return true
	}
	before := len(e.report.Findings)
	for _, replica := range replicas.Items {
		for _, api := range replica.Status.HostAPIs {
			e.checkHostAPI(api)
		}
		apis := replica.Status.HostAPIs
		if i := slices.IndexFunc(apis, func(api v1beta1.HostAPI) bool { return api.StaleSince != nil }); i >= 0 {
			message := fmt.Sprintf("the replica %s has received no updates of %s from kube-apiserver since %s: %s",
				replica.Name, apis[i].Resource, apis[i].StaleSince.UTC().Format(time.RFC3339), apis[i].Reason)
			e.report.fail(replicasCheck, Warning, hostAPIStale, message,
				"It enforces what it had loaded before that. Check its connection to kube-apiserver, and its token.")
		}
	}
	if len(e.report.Findings) == before {
		e.report.pass(replicasCheck, "every replica has negotiated its host APIs")
	}
	return true
}

func (e *serverDiagnoser) checkHostAPI(api v1beta1.HostAPI) {
	resource := schema.GroupResource{Group: api.Group, Resource: api.Resource}
	for line := range strings.Lines(api.Warnings) {
		e.report.fail(replicasCheck, Warning, hostAPIWarning, strings.TrimSpace(line), "")
	}
	if api.MissingRule != "" {
		// A write that is refused for that rule is the same problem.
		e.report.Findings = slices.DeleteFunc(e.report.Findings, func(f Finding) bool {
			return f.Reason == string(checks.WriteRefused) && strings.Contains(f.Message, api.MissingRule)
		})
	}
	switch {
	case api.Parameter && (api.State == "Forbidden" || api.State == "Unknown"):
		severity := Warning
		effect := "so it may be unable to evaluate the policy"
		if api.BlocksWrites {
			severity = Problem
			effect = "so the writes that the policy matches are refused"
		}
		message := fmt.Sprintf("the server reports that it cannot read %s, an admission policy's parameters, %s: %s",
			resource, effect, api.Reason)
		hint := "Narrow the policy's matchConstraints, or check the server's connection to kube-apiserver."
		if api.State == "Forbidden" {
			hint = e.hintFor("Narrow the policy's matchConstraints, or apply the missing RBAC. -o rbac prints it.",
				parameterNeed(api))
		}
		e.report.fail(replicasCheck, severity, checks.ParametersUnreadable, message, hint)
	case api.State == "Forbidden":
		e.report.fail(replicasCheck, Problem, hostAPIForbidden, api.Reason, e.hintFor(applyHint, need{resource: resource}))
	case api.State == "Unknown":
		e.report.fail(replicasCheck, Problem, hostAPIUnknown, api.Reason,
			"Check the server's connection to kube-apiserver.")
	}
}
