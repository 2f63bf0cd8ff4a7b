package skewcheck

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"github.com/skewsafe/skewsafe/internal/tools/apiclient"
	"github.com/skewsafe/skewsafe/internal/tools/checks"
	"github.com/skewsafe/skewsafe/internal/tools/harness"
	"github.com/skewsafe/skewsafe/internal/tools/manifests"
	"github.com/skewsafe/skewsafe/internal/tools/result"
)

// service makes the aggregator dial loopback, at the port in each APIService.
const service = `
apiVersion: v1
kind: Service
metadata: {name: server, namespace: skewcheck}
spec: {type: ExternalName, externalName: localhost}
`

const apiService = `
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: %q}
spec:
  group: %q
  version: %q
  groupPriorityMinimum: 1000
  versionPriority: %d
  insecureSkipTLSVerify: true
  service: {name: server, namespace: skewcheck, port: %d}
`

// checkAPI registers the server, checks it through the host, and returns the APIs that are available.
func (s *server) checkAPI(ctx context.Context, t harness.T, m manifests.Set, r *hostReport) []metav1.APIResourceList {
	groupVersions, response := s.groupVersions(ctx, t)
	if len(groupVersions) == 0 {
		groupVersions = m.GroupVersions()
	} else {
		r.add(m.JudgeAPIServices(func(gv schema.GroupVersion) bool {
			return slices.Contains(groupVersions, gv) ||
				s.direct(t).Get(ctx, "/apis/"+gv.String()).Code != http.StatusNotFound
		})...)
	}
	if ctx.Err() != nil {
		r.abandon("the time ran out before the server was registered. Raise --timeout", apiChecks...)
		return nil
	}
	if len(groupVersions) == 0 {
		r.add(result.Fail(noGroups, "the server lists no API group: "+response.String(),
			"The server must answer /apis for kube-apiserver's front-proxy certificate. "+
				"If it has no /apis, put its APIServices in --manifests.").For(checks.Request))
		r.abandon("the server is not registered", checksOfAvailableAPI...)
		return nil
	}
	s.register(t, groupVersions)
	merged := s.awaitDiscovery(ctx, t) && s.awaitOpenAPI(ctx, t)
	apis := checkGroupVersions(ctx, s.throughHost(t), groupVersions, r)
	if !merged {
		r.retract(checks.OpenAPI, "kube-apiserver did not merge the server's /openapi/v2 in time. Raise --timeout")
	}
	return apis
}

// checkGroupVersions makes the checks that write nothing, and returns the APIs that are available.
func checkGroupVersions(
	ctx context.Context, client *checks.Client, groupVersions []schema.GroupVersion, r *hostReport,
) []metav1.APIResourceList {
	var apis []metav1.APIResourceList
	for i, report := range client.RunAll(ctx, groupVersions...) {
		gv := groupVersions[i].String()
		r.GroupVersions = append(r.GroupVersions, gv)
		r.add(report.Results...)
		if report.Results[0].Outcome == result.Passed {
			apis = append(apis, metav1.APIResourceList{GroupVersion: gv, APIResources: report.Resources})
		} else {
			r.abandon(gv+" is not available", checksOfAvailableAPI...)
		}
	}
	return apis
}

// groupVersions returns the group versions that the server lists under /apis, and its last answer.
func (s *server) groupVersions(ctx context.Context, t harness.T) ([]schema.GroupVersion, apiclient.Response) {
	ctx, cancel := context.WithTimeout(ctx, s.budget.step())
	defer cancel()
	var response apiclient.Response
	poll(ctx, t, func() bool {
		// The deadline may interrupt the last attempt. An earlier answer is then more useful.
		if latest := s.direct(t).Get(ctx, "/apis"); latest.Code != 0 || response.Code == 0 {
			response = latest
		}
		return response.OK() || response.Code == http.StatusNotFound || !s.Running()
	})
	var list metav1.APIGroupList
	if !response.OK() || json.Unmarshal(response.Body, &list) != nil {
		return nil, response
	}
	return versionsOf(list.Groups...), response
}

// versionsOf returns the versions of each group, the preferred one first.
func versionsOf(groups ...metav1.APIGroup) []schema.GroupVersion {
	var all []schema.GroupVersion
	for _, group := range groups {
		for _, version := range group.Versions {
			all = append(all, schema.GroupVersion{Group: group.Name, Version: version.Version})
		}
	}
	return all
}

func (s *server) register(t harness.T, groupVersions []schema.GroupVersion) {
	manifests.Apply(t, s.host, service)
	for i, gv := range groupVersions {
		priority := max(1, 1000-i) // a server lists its preferred version first
		name := gv.Version + "." + gv.Group
		manifests.Apply(t, s.host, fmt.Sprintf(apiService, name, gv.Group, gv.Version, priority, s.values.port))
	}
	s.registered = groupVersions
}

// awaitDiscovery reports whether every APIService became available. If one did not, the checks say why.
func (s *server) awaitDiscovery(ctx context.Context, t harness.T) bool {
	config := s.host.Config()
	config.Timeout = s.budget.minStep()
	hostDiscovery, err := discovery.NewDiscoveryClientForConfig(config)
	harness.Must(t, err)
	client := s.throughHost(t)

	ctx, cancel := context.WithTimeout(ctx, s.budget.step())
	defer cancel()
	unavailable := func(gv schema.GroupVersion) bool { return !client.Get(ctx, "/apis/"+gv.String()).OK() }
	if !poll(ctx, t, func() bool { return !s.Running() || !slices.ContainsFunc(s.registered, unavailable) }) {
		return false
	}
	poll(ctx, t, func() bool {
		_, _, stale, err := hostDiscovery.GroupsAndMaybeResources()
		return !s.Running() || err == nil && len(stale) == 0
	})
	return s.Running()
}

// awaitOpenAPI reports whether the host has merged the server's /openapi/v2, if it has one, into its own. Until then
// the host's document is valid even if the server's is not.
func (s *server) awaitOpenAPI(ctx context.Context, t harness.T) bool {
	ctx, cancel := context.WithTimeout(ctx, s.budget.step())
	defer cancel()
	own := s.direct(t).Get(ctx, "/openapi/v2")
	if ctx.Err() != nil || own.Code == 0 {
		return false
	}
	var prefixes [][]byte
	for _, gv := range s.registered {
		if prefix := []byte(`"/apis/` + gv.String() + "/"); bytes.Contains(own.Body, prefix) {
			prefixes = append(prefixes, prefix)
		}
	}
	if len(prefixes) == 0 {
		return true
	}
	host := s.host.Client.Discovery().RESTClient()
	return poll(ctx, t, func() bool {
		merged, err := host.Get().AbsPath("/openapi/v2").SetHeader("Accept", "application/json").DoRaw(ctx)
		lacks := func(prefix []byte) bool { return !bytes.Contains(merged, prefix) }
		return err == nil && !slices.ContainsFunc(prefixes, lacks)
	})
}
