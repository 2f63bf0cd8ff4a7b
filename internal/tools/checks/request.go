package checks

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/kube-aggregator/pkg/apis/apiregistration/v1/helper"

	"github.com/skewsafe/skewsafe/internal/tools/apiclient"
	"github.com/skewsafe/skewsafe/internal/tools/result"
)

// hostOwnPath is a discovery document that the host serves itself. It shows how the host treats a user.
const hostOwnPath = "/apis/apiregistration.k8s.io/v1"

// checkRequest asks for the resource list through the host's proxy. The Available condition is not enough: the
// host probes as a member of system:masters, and up to 1.35 without verifying the certificate.
func (c *Client) checkRequest(ctx context.Context, gv schema.GroupVersion) ([]metav1.APIResource, result.Result) {
	response := c.Get(ctx, apiPath(gv))
	if !response.OK() {
		return nil, c.explainRequest(ctx, gv, response)
	}
	var list metav1.APIResourceList
	if err := json.Unmarshal(response.Body, &list); err != nil || list.GroupVersion != gv.String() {
		message := fmt.Sprintf("%s is not its resource list: %.200q", apiPath(gv), response.Body)
		return nil, result.Fail(BadDiscovery, message, "Check that the Service selects the right pods.")
	}
	return list.APIResources, result.Pass("%s is answered through kube-apiserver", apiPath(gv))
}

func (c *Client) explainRequest(ctx context.Context, gv schema.GroupVersion, response apiclient.Response) result.Result {
	if finding, ok := explainAnyRequest(response); ok && !wasNotForwarded(response) {
		return finding
	}
	if response.Code == http.StatusForbidden && c.unqueued().Get(ctx, hostOwnPath).Code == http.StatusForbidden {
		return notChecked("the caller may not use discovery: %w", response.AsError())
	}
	// The condition is read after the request, so that the host has had time to notice the same failure.
	var apiService apiregistrationv1.APIService
	_ = json.Unmarshal(c.unqueued().Get(ctx, hostOwnPath+"/apiservices/"+gv.Version+"."+gv.Group).Body, &apiService)
	return explainInbound(response, helper.GetAPIServiceConditionByType(&apiService, apiregistrationv1.Available))
}

// checkDiscovery looks for the version in the host's own index, which is what clients read.
func (c *Client) checkDiscovery(
	ctx context.Context, gv schema.GroupVersion, resources []metav1.APIResource,
) result.Result {
	index, err := c.index(ctx)
	switch {
	case err != nil:
		return notChecked("%w", err)
	case len(resources) == 0:
		return result.Warn(NoResources, gv.String()+" lists no resource",
			`Older clients log "Got empty response" for it. This is normal for a metrics adapter with no metric yet.`)
	case index.stale[gv] != nil || !slices.Contains(index.versions(gv.Group), gv.Version):
		return result.Warn(StaleDiscovery, gv.String()+" is missing or stale in kube-apiserver's /apis",
			"kube-apiserver asks the server for /apis every minute. Until that succeeds, clients do not see these "+
				"resources and no namespace can be deleted.")
	default:
		return result.Pass("%s is in kube-apiserver's /apis", gv)
	}
}
