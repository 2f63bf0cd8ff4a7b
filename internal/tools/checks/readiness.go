package checks

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/skewsafe/skewsafe/internal/tools/result"
)

// A Wait describes what the informers of an unready server are waiting for.
type Wait struct {
	// NotServed is set if the host lacks a version that the server needs, or may need.
	NotServed *result.Result
	// Resources are those that the server needs, or may need, permission to list and watch.
	Resources []schema.GroupResource
}

// AdmissionResources returns the resources that admission needs in every release, and that every host serves.
func AdmissionResources() []schema.GroupResource {
	return []schema.GroupResource{
		{Group: "admissionregistration.k8s.io", Resource: "validatingwebhookconfigurations"},
		{Group: "admissionregistration.k8s.io", Resource: "mutatingwebhookconfigurations"},
		{Resource: "namespaces"},
	}
}

// ExplainWait finds what the server is waiting for. It uses the informers that the server names, or else its
// k8s.io/apiserver release, or else every API that some release waits for and this host lacks.
func (c *Client) ExplainWait(ctx context.Context, s Symptoms) (Wait, error) {
	if s.negotiates() {
		return Wait{Resources: slices.Concat(resourcesOf(requirements), AdmissionResources(), s.forbidden())}, nil
	}
	if awaited := s.awaited(); len(awaited) > 0 {
		return c.explainAwaited(ctx, awaited, s.forbidden())
	}
	unmet, err := c.unmet(ctx)
	if err != nil {
		return Wait{}, err
	}
	release := s.release()
	ruledOut := func(r requirement) bool {
		switch {
		case s.Write.Outcome == result.Passed && r.feature == mutatingPolicies:
			return true // that plugin would have refused the write
		case release != 0:
			return !r.includes(release)
		default:
			// No release waits for both an admission policy and a beta version of flow control.
			return s.Write.Reason == AdmissionNotReady && r.last != newestRelease
		}
	}
	unmet = slices.DeleteFunc(unmet, ruledOut)
	possible := slices.DeleteFunc(slices.Clone(requirements), ruledOut)
	wait := Wait{Resources: slices.Concat(resourcesOf(possible), AdmissionResources(), s.forbidden())}
	switch {
	case len(unmet) > 0 && release != 0:
		var resources []schema.GroupVersionResource
		for _, r := range unmet {
			resources = append(resources, r.resource())
		}
		finding := c.NotServed(ctx, resources...)
		finding.Message = fmt.Sprintf("/version says 1.%d. On k8s.io/apiserver v0.%[1]d, %s", release, finding.Message)
		wait.NotServed = &finding
		if s.Write.Reason != AdmissionNotReady {
			wait.Resources = s.forbidden() // the version explains all that was seen
		}
	case len(unmet) > 0:
		wait.NotServed = new(c.maybeNotServed(ctx, unmet))
	}
	return wait, nil
}

func (c *Client) explainAwaited(
	ctx context.Context, awaited []schema.GroupVersionResource, forbidden []schema.GroupResource,
) (Wait, error) {
	wait := Wait{Resources: forbidden}
	var unserved []schema.GroupVersionResource
	for _, resource := range awaited {
		served, err := c.Served(ctx, resource.GroupResource())
		if err != nil {
			return Wait{}, err
		}
		if !slices.Contains(served, resource.Version) {
			unserved = append(unserved, resource)
		} else if f := featureOf(resource.GroupResource()); f != nil {
			wait.Resources = append(wait.Resources, f.resources()...)
		}
	}
	if len(unserved) > 0 {
		wait.NotServed = new(c.NotServed(ctx, unserved...))
	}
	return wait, nil
}

func resourcesOf(requirements []requirement) []schema.GroupResource {
	var resources []schema.GroupResource
	for _, r := range requirements {
		resources = append(resources, r.resources()...)
	}
	return resources
}

// genericCheck matches the readiness checks of k8s.io/apiserver and of skewsafe's libraries.
var genericCheck = regexp.MustCompile(
	`^(ping|log|shutdown|etcd|etcd-readiness|informer-sync|host-apis|storage-version.*|` +
		`poststarthook/` +
		`(generic-apiserver-|priority-and-fairness-|max-in-flight-|storage-|start-apiserver-admission).*)$`)

// Readiness judges a replica by its symptoms. A failing check of the server's own is not judged, because it may need
// something besides a host and etcd, such as a kubelet.
func (c *Client) Readiness(ctx context.Context, s Symptoms) []result.Result {
	if s.Readyz.OK() {
		return named(Readiness, result.Pass("/readyz passes"))
	}
	var generic, own []string
	for _, name := range s.Failing() {
		if genericCheck.MatchString(name) {
			generic = append(generic, name)
		} else {
			own = append(own, name)
		}
	}
	var results []result.Result
	if egress, ok := s.Egress(); ok {
		results = append(results, egress)
	}
	if s.Waiting() && !slices.ContainsFunc(results, func(r result.Result) bool { return MeansDisconnected(r.Reason) }) {
		results = append(results, c.judgeWait(ctx, s)...)
	}
	switch {
	case len(results) > 0:
	case len(generic) > 0:
		results = append(results, result.Fail(NotReady, "/readyz fails: "+strings.Join(generic, ", "),
			"/readyz does not give the reason. Read the server's log."))
	case len(own) > 0:
		results = append(results, notChecked("only the server's own /readyz checks fail, and they may need more than "+
			"kube-apiserver and etcd, such as a kubelet: %s", strings.Join(own, ", ")))
	case s.Readyz.Code/100 == 4:
		results = append(results, notChecked("%w", s.Readyz.AsError()))
	default:
		results = append(results, result.Fail(NotReady, s.Readyz.String(), "Read the server's log."))
	}
	return named(Readiness, results...)
}

func (c *Client) judgeWait(ctx context.Context, s Symptoms) []result.Result {
	wait, err := c.ExplainWait(ctx, s)
	if err != nil {
		return nil // the caller still reports the failing check
	}
	var results []result.Result
	if wait.NotServed != nil {
		results = append(results, *wait.NotServed)
	}
	denied := result.Fail(NotPermitted, "",
		"Grant the server's ServiceAccount list and watch on these, in a ClusterRole.")
	var names []string
	for _, resource := range s.forbidden() {
		// The host also answers 403 for a resource that it does not serve.
		if served, err := c.Served(ctx, resource); err == nil && len(served) > 0 {
			denied.Needs = append(denied.Needs, resource)
			names = append(names, resource.String())
		}
	}
	if len(names) > 0 {
		denied.Message = "the server may not read " + strings.Join(names, ", ")
		results = append(results, denied)
	}
	return results
}
