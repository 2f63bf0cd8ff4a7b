package checks

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/skewsafe/skewsafe/internal/tools/apiclient"
	"github.com/skewsafe/skewsafe/internal/tools/result"
)

// Symptoms are what one replica shows of its readiness. Any of them may be missing.
type Symptoms struct {
	// Readyz, InformerSync and Version are its answers to /readyz, /readyz/informer-sync and /version.
	Readyz, InformerSync, Version apiclient.Response
	// Log is the end of its log.
	Log string
	// Write is the result of the Write check.
	Write result.Result
}

// ReadSymptoms asks one replica, through a Client for the replica itself, or for a proxy to it under a path prefix.
func ReadSymptoms(ctx context.Context, replica *Client, prefix string) Symptoms {
	readyz := apiclient.Request{Path: prefix + "/readyz", Query: url.Values{"verbose": {"true"}}}
	s := Symptoms{Readyz: replica.api.Do(ctx, readyz)}
	if !s.Readyz.OK() && len(s.Failing()) == 0 {
		return s
	}
	if slices.Contains(s.Failing(), "informer-sync") {
		// Unlike /readyz, this gives the reason. It is open only to authorized callers.
		s.InformerSync = replica.Get(ctx, prefix+"/readyz/informer-sync")
	}
	s.Version = replica.Get(ctx, prefix+"/version")
	return s
}

var failedCheck = regexp.MustCompile(`(?m)^\[-\](\S+) failed`)

// Failing returns the names of the readiness checks that fail.
func (s Symptoms) Failing() []string {
	var names []string
	for _, match := range failedCheck.FindAllSubmatch(s.Readyz.Body, -1) {
		names = append(names, string(match[1]))
	}
	return names
}

// negotiates reports whether the server uses pkg/negotiate, and so waits for no particular version.
func (s Symptoms) negotiates() bool {
	return strings.Contains(string(s.Readyz.Body), "]host-apis ")
}

// Waiting reports whether the server waits for an informer.
func (s Symptoms) Waiting() bool {
	failing := s.Failing()
	return s.Write.Reason == AdmissionNotReady || slices.Contains(failing, "informer-sync") ||
		slices.Contains(failing, "host-apis")
}

// release returns the minor release of k8s.io/apiserver by /version, or zero. Many servers report a version of their
// own there, such as 1.2 or 1.120.
func (s Symptoms) release() int {
	var info version.Info
	if !s.Version.OK() || json.Unmarshal(s.Version.Body, &info) != nil {
		return 0
	}
	text := info.GitVersion
	if info.Minor != "" {
		text = info.Major + "." + info.Minor
	}
	v, err := utilversion.ParseGeneric(text)
	if err != nil || v.Major() != 1 || v.Minor() < oldestRelease || v.Minor() > newestRelease+10 {
		return 0
	}
	return int(v.Minor())
}

var (
	informerType = regexp.MustCompile(`\*(v\d\w*)\.(\w+)`)
	failedList   = regexp.MustCompile(`[Ff]ailed to list \*v\d\w*\.\w+`)
)

// awaited returns the resources that the server says it has not synced.
func (s Symptoms) awaited() []schema.GroupVersionResource {
	text := strings.Join(failedList.FindAllString(s.Log, -1), "\n")
	if s.InformerSync.Code == http.StatusInternalServerError && informerType.Match(s.InformerSync.Body) {
		text = string(s.InformerSync.Body) // this is current, while the log has past failures too
	}
	var resources []schema.GroupVersionResource
	for _, match := range informerType.FindAllStringSubmatch(text, -1) {
		if resource, ok := resourceOfType(match[1], match[2]); ok && !slices.Contains(resources, resource) {
			resources = append(resources, resource)
		}
	}
	slices.SortFunc(resources, func(a, b schema.GroupVersionResource) int {
		return strings.Compare(a.String(), b.String())
	})
	return resources
}

// resourceOfType finds the resource of a Go type such as v1.FlowSchema, whose name has no API group.
func resourceOfType(version, kind string) (schema.GroupVersionResource, bool) {
	var groups []string
	for _, f := range features {
		if slices.Contains(f.kinds, kind) {
			return guessResource(schema.GroupVersionKind{Group: f.group, Version: version, Kind: kind}), true
		}
	}
	for known := range scheme.Scheme.AllKnownTypes() {
		if known.Version == version && known.Kind == kind {
			groups = append(groups, known.Group)
		}
	}
	if len(groups) != 1 {
		return schema.GroupVersionResource{}, false
	}
	return guessResource(schema.GroupVersionKind{Group: groups[0], Version: version, Kind: kind}), true
}

func guessResource(kind schema.GroupVersionKind) schema.GroupVersionResource {
	resource, _ := meta.UnsafeGuessKindToResource(kind) // right for the built-in kinds
	return resource
}

// forbidden returns the resources that the log says the server may not list or watch across the cluster.
func (s Symptoms) forbidden() []schema.GroupResource {
	var resources []schema.GroupResource
	for _, match := range denial.FindAllStringSubmatch(s.Log, -1) {
		resource := schema.GroupResource{Group: match[3], Resource: match[2]}
		informer := (match[1] == "list" || match[1] == "watch") && match[4] != ""
		if informer && !slices.Contains(resources, resource) {
			resources = append(resources, resource)
		}
	}
	return resources
}

// failedHostRequest matches a request to the host that got no response, with the error.
var failedHostRequest = regexp.MustCompile(
	`(?:Get|Post) \\?"https://[^/\s]+/` +
		`(?:api/v1/namespaces/kube-system/configmaps|apis/authorization\.k8s\.io/)\S*": ` +
		`.*(?:dial tcp|proxyconnect|imeout|deadline exceeded|connection re|x509:|tls: ).*`)

// Egress reports whether the replica shows that its requests to the host fail.
func (s Symptoms) Egress() (result.Result, bool) {
	// /version needs authorization, so it fails like any request of an ordinary user.
	if finding, ok := explainReview(s.Version); ok {
		finding.Check = User
		return finding, true
	}
	matches := failedHostRequest.FindAllString(s.Log, -1)
	if s.Version.OK() || len(matches) == 0 {
		return result.Result{}, false
	}
	last := matches[len(matches)-1]
	message := fmt.Sprintf("the server's log shows that it cannot reach kube-apiserver: %.600s", last)
	finding := result.Fail(HostUnreachable, message, egressFix)
	finding.Check = User
	return finding, true
}
