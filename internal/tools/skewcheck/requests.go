package skewcheck

import (
	"cmp"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/skewsafe/skewsafe/internal/tools/checks"
	"github.com/skewsafe/skewsafe/internal/tools/harness"
	"github.com/skewsafe/skewsafe/internal/tools/manifests"
	"github.com/skewsafe/skewsafe/internal/tools/result"
)

// requestsCheck is the name of the check of the server's requests to the host.
const requestsCheck = "requests"

// A request is one of the server's that the host refused, because it is forbidden or its API version is not served.
type request struct {
	target
	// Reason is VersionNotServed or NotPermitted.
	Reason result.Reason `json:"reason"`
	Count  int           `json:"count"`

	// informer is set if it came from an informer, which retries forever and has no fallback.
	informer bool
}

// A target has either a resource or a path.
type target struct {
	Verb        string `json:"verb"`
	Group       string `json:"group,omitempty"`
	Version     string `json:"version,omitempty"`
	Resource    string `json:"resource,omitempty"`
	Subresource string `json:"subresource,omitempty"`
	Namespace   string `json:"namespace,omitempty"`
	Name        string `json:"name,omitempty"`
	Path        string `json:"path,omitempty"`
}

func (t target) resource() schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: t.Group, Version: t.Version, Resource: t.Resource}
}

// object describes the target without its verb.
func (t target) object() string {
	if t.Path != "" {
		return t.Path
	}
	text := t.resource().GroupVersion().String() + " " + path.Join(t.Resource, t.Subresource)
	if t.Name != "" {
		text += " " + t.Name
	}
	if t.Namespace != "" {
		text += " in namespace " + t.Namespace
	}
	return text
}

// stuck reports whether an informer has failed three times. By then the server's other informers have tried too.
func (r request) stuck() bool { return r.informer && r.Count >= 3 }

// checkRequests judges the requests that the server has made so far.
func (s *server) checkRequests(t harness.T, m manifests.Set, r *hostReport) {
	requests, err := s.refusedRequests(t)
	if err != nil {
		r.abandon("cannot read kube-apiserver's discovery: "+err.Error(), requestsCheck)
		return
	}
	r.Requests = requests
	r.add(s.judgeRequests(t, requests, m)...)
	if m.NoRBAC != "" {
		r.skip("the RBAC was not checked, and the server ran as a cluster administrator: "+m.NoRBAC, requestsCheck)
	}
}

// refusedRequests returns each distinct request once, in a stable order.
func (s *server) refusedRequests(t harness.T) ([]request, error) {
	host := s.throughHost(t)
	return refused(s.audit.events(t), func(resource schema.GroupVersionResource) (bool, error) {
		// The host would pass a request for the server's own discovery on to the server, which may hang.
		if slices.ContainsFunc(s.registered, func(gv schema.GroupVersion) bool { return gv.Group == resource.Group }) {
			return slices.Contains(s.registered, resource.GroupVersion()), nil
		}
		versions, err := host.Served(t.Context(), resource.GroupResource())
		return slices.Contains(versions, resource.Version), err
	})
}

func refused(events []auditv1.Event, serves func(schema.GroupVersionResource) (bool, error)) ([]request, error) {
	requests := []request{}
	for _, event := range events {
		forbidden := event.Annotations["authorization.k8s.io/decision"] == "forbid"
		notFound := event.ResponseStatus != nil && event.ResponseStatus.Code == http.StatusNotFound
		r := requestOf(event)
		served := true
		// The host authorizes first, so it also answers 403 for a version that it does not serve.
		if (forbidden || notFound) && r.Resource != "" {
			var err error
			if served, err = serves(r.resource()); err != nil {
				return nil, err
			}
		}
		switch {
		case !served:
			r.Reason = checks.VersionNotServed
		case forbidden:
			r.Reason = checks.NotPermitted
		default:
			continue // a success, a missing object or a discovery request
		}
		i := slices.IndexFunc(requests, func(other request) bool { return other.target == r.target })
		if i < 0 {
			i = len(requests)
			requests = append(requests, r)
		}
		requests[i].Count++
		requests[i].informer = requests[i].informer || r.informer
	}
	slices.SortFunc(requests, func(a, b request) int {
		return cmp.Or(strings.Compare(a.object(), b.object()), strings.Compare(a.Verb, b.Verb))
	})
	return requests, nil
}

func requestOf(event auditv1.Event) request {
	urlPath, query, _ := strings.Cut(event.RequestURI, "?")
	object := event.ObjectRef
	if object == nil || object.Resource == "" {
		return request{target: target{Verb: event.Verb, Path: urlPath}}
	}
	return request{
		target: target{
			Verb:        event.Verb,
			Group:       object.APIGroup,
			Version:     object.APIVersion,
			Resource:    object.Resource,
			Subresource: object.Subresource,
			Namespace:   object.Namespace,
			Name:        object.Name,
		},
		informer: event.Verb == "watch" || event.Verb == "list" && strings.Contains(query, "resourceVersion="),
	}
}

// judgeRequests fails a forbidden request, and an informer on a version that the host lacks. Any other request to
// such a version is a warning, because the server may be probing for it.
func (s *server) judgeRequests(t harness.T, requests []request, m manifests.Set) []result.Result {
	var unserved, forbidden []request
	for _, r := range requests {
		if r.Reason == checks.VersionNotServed {
			unserved = append(unserved, r)
		} else {
			forbidden = append(forbidden, r)
		}
	}
	var results []result.Result
	if len(unserved) > 0 {
		results = append(results, s.judgeUnserved(t, unserved))
	}
	if len(forbidden) > 0 {
		message := "kube-apiserver forbids these requests:" + describe(forbidden)
		results = append(results, result.Fail(checks.NotPermitted, message, rbacFix(forbidden, m)).For(requestsCheck))
	}
	if len(results) > 0 {
		return results
	}
	entry := result.Result{Check: requestsCheck, Outcome: result.Passed}
	switch {
	case !s.Running():
		entry.Outcome = result.NotChecked
		entry.Message = "the server ended, perhaps before it had made all its requests"
	case len(s.audit.events(t)) == 0:
		entry.Outcome = result.NotChecked
		entry.Message = "the server made no request to kube-apiserver, or none has ended"
	case m.NoRBAC != "":
		entry.Message = "kube-apiserver serves every request that the server made"
	case !m.IsEmpty():
		entry.Message = "kube-apiserver serves and permits every request that the server made"
	default:
		entry.Message = "kube-apiserver serves every request that the server made. To check RBAC, use --manifests"
	}
	return []result.Result{entry}
}

func (s *server) judgeUnserved(t harness.T, requests []request) result.Result {
	var builtIn []schema.GroupVersionResource
	for _, r := range requests {
		if scheme.Scheme.IsGroupRegistered(r.Group) {
			builtIn = append(builtIn, r.resource())
		}
	}
	var fixes []string
	if len(builtIn) > 0 {
		fixes = append(fixes, s.throughHost(t).NotServed(t.Context(), builtIn...).Fix)
	}
	if len(builtIn) < len(requests) {
		fixes = append(fixes, "If the server needs a custom resource, put its CustomResourceDefinition in --manifests.")
	}
	message := "kube-apiserver does not serve the API version of these requests:" + describe(requests)
	entry := result.Fail(checks.VersionNotServed, message, strings.Join(fixes, " ")).For(requestsCheck)
	if !slices.ContainsFunc(requests, func(r request) bool { return r.informer }) {
		entry.Outcome = result.Warning
		entry.Fix = "None is needed if the server falls back to another version. Otherwise: " + entry.Fix
	}
	return entry
}

// describe returns one line for each object, with all its verbs. The requests must be sorted.
func describe(requests []request) string {
	var text strings.Builder
	var verbs []string
	for i, r := range requests {
		verbs = append(verbs, r.Verb)
		if i+1 == len(requests) || requests[i+1].object() != r.object() {
			fmt.Fprintf(&text, "\n%s %s", strings.Join(verbs, ","), r.object())
			verbs = nil
		}
	}
	return text.String()
}

func rbacFix(forbidden []request, m manifests.Set) string {
	var fixes []string
	for _, r := range forbidden {
		fix := "grant it these verbs in a ClusterRole, or in a Role where a namespace is named"
		switch {
		case r.Resource == "subjectaccessreviews", r.Resource == "tokenreviews":
			fix = "bind it to the ClusterRole system:auth-delegator"
		case r.Name == "extension-apiserver-authentication":
			fix = "bind it to the Role extension-apiserver-authentication-reader in kube-system"
		}
		if !slices.Contains(fixes, fix) {
			fixes = append(fixes, fix)
		}
	}
	return fmt.Sprintf("The server's ServiceAccount is %s: %s.", m.Account, strings.Join(fixes, "; "))
}
