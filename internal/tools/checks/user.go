package checks

import (
	"context"
	"net/http"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/skewsafe/skewsafe/internal/tools/apiclient"
	"github.com/skewsafe/skewsafe/internal/tools/result"
)

const egressFix = "The connection that fails is from the server to kube-apiserver. Allow that egress in any " +
	"NetworkPolicy, firewall or service mesh, and keep kube-apiserver's address out of HTTPS_PROXY with NO_PROXY."

// reviewCauses explain why a server's SubjectAccessReview failed. The first match wins.
var reviewCauses = []cause{
	{NoAuthDelegator, regexp.MustCompile(`subjectaccessreviews\S* is forbidden`),
		"Bind the server's ServiceAccount to the ClusterRole system:auth-delegator."},
	{CredentialsRejected, regexp.MustCompile(`: Unauthorized$|asked for the client to provide credentials`),
		"kube-apiserver rejects the server's own token. It has expired, or its ServiceAccount was deleted. " +
			"Restart the server's pods to give them new ones."},
	{VersionNotServed, regexp.MustCompile(`could not find the requested resource`),
		"kube-apiserver does not serve the version of SubjectAccessReview that the server sends. " +
			"Rebuild the server on a current k8s.io/apiserver."},
	// Only an error of the connection has the URL in it.
	{HostUnreachable, regexp.MustCompile(`https://\S+/subjectaccessreviews`), egressFix},
}

// explainReview recognizes the response of a server that could not ask its host to authorize the caller.
func explainReview(response apiclient.Response) (result.Result, bool) {
	// k8s.io/apiserver writes this plain text for an error of its authorizer, and a Status for those of a handler.
	text := response.Message()
	ofAuthorizer := strings.HasPrefix(text, "Internal Server Error: ") || strings.Contains(text, "subjectaccessreviews")
	if response.Code != http.StatusInternalServerError || !ofAuthorizer {
		return result.Result{}, false
	}
	known, ok := findCause(reviewCauses, text)
	message := "the server cannot ask kube-apiserver to authorize users, so it fails everyone outside system:masters: "
	return result.Fail(known.reason, message+response.String(), known.fix), ok
}

// checkUser asks for the resource list as a user with no privilege. A server authorizes members of system:masters
// by itself, and must ask the host about everyone else. The name is new, so that no cached decision applies.
func (c *Client) checkUser(ctx context.Context, gv schema.GroupVersion) result.Result {
	user := *c
	var err error
	if user.api, err = c.api.Impersonate("skewsafe:check-" + rand.String(8)); err != nil {
		return notChecked("%w", err)
	}
	switch control := user.unqueued().Get(ctx, hostOwnPath); {
	case control.Code == http.StatusForbidden && strings.Contains(control.Message(), "cannot impersonate"):
		// A member of system:masters may do anything.
		return result.Pass("%s answers the caller, who is outside system:masters", gv)
	case !control.OK():
		return notChecked("kube-apiserver itself does not answer an ordinary user: %w", control.AsError())
	}

	response := user.Get(ctx, apiPath(gv))
	if response.OK() {
		return result.Pass("%s answers a user outside system:masters", gv)
	}
	if finding, ok := explainAnyRequest(response); ok {
		return finding
	}
	message := "the server answers the caller, but not an ordinary user: " + response.String()
	if response.TimedOut() {
		return result.Fail(HostUnreachable, message, "For such a user the server first asks kube-apiserver. "+egressFix)
	}
	return result.Fail(UsersRefused, message, "kube-apiserver permits this request to every user. "+
		"Check that the server delegates authorization to it: see its --authorization-kubeconfig, and its log.")
}
