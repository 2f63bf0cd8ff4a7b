package negotiation

import (
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/skewsafe/skewsafe/pkg/negotiate"
	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/negotiation/behavior"
)

// storageVersions is neither negotiated nor on every host: pkg/storageversion works without it.
var storageVersions = schema.GroupVersionResource{Group: "internal.apiserver.k8s.io", Version: "v1alpha1", Resource: "storageversions"}

// declared is what the shipped ClusterRole grants beyond the table of dependent APIs.
var declared = []rbacv1.PolicyRule{
	{APIGroups: []string{""}, Resources: []string{"namespaces"}, Verbs: []string{"get", "list", "watch"}},
	{
		APIGroups: []string{"admissionregistration.k8s.io"},
		Resources: []string{"mutatingwebhookconfigurations", "validatingwebhookconfigurations"}, Verbs: []string{"list", "watch"},
	},
	{
		APIGroups: []string{"apiregistration.k8s.io"},
		Resources: []string{"apiservices"}, Verbs: []string{"get", "list", "watch"},
	},
	{APIGroups: []string{storageVersions.Group}, Resources: []string{"storageversions"}, Verbs: []string{"create", "get", "update"}},
	{APIGroups: []string{storageVersions.Group}, Resources: []string{"storageversions/status"}, Verbs: []string{"update"}},
}

// This is the test that a bump of k8s.io/apiserver breaks if it brings a new informer (ironcore-dev/ironcore#1550).
func TestEveryRequestIsAccountedFor(t *testing.T) {
	t.Parallel()
	h := controlplane.StartHost(t, newestMinor(), behavior.OptIn(newestMinor())...)
	host := startRecorder(t, h)
	// An informer that may not sync would keep the server unready, and hide the message below.
	r := newRole(t, h)
	r.set("", rbacv1.PolicyRule{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"get", "list", "watch"}})
	options := r.options()
	options.HostURL = host.URL
	s := h.StartServer(t, options)
	pools.Denial(t, h).Await(t, "a policy to deny", s.Config())
	pools.Mutation(t, h).Await(t, "a policy to mutate", s.Config())
	user := h.TokenConfig(t, "skewsafe", "apiserver")
	user.Host = s.Config().Host
	must(t, pools.Refused(t, user, "plain", "cannot create"))

	known := sets.New(behavior.OnEveryHost...).Insert(storageVersions)
	asked := sets.New[schema.GroupVersionResource]()
	for _, info := range host.matching("") {
		if info.IsResourceRequest {
			asked.Insert(schema.GroupVersionResource{Group: info.APIGroup, Version: info.APIVersion, Resource: info.Resource})
		}
	}
	for _, api := range negotiate.KnownAPIs() {
		var versions []schema.GroupVersionResource
		for _, version := range api.Versions {
			versions = append(versions, schema.GroupVersionResource{Group: api.Group, Version: version, Resource: api.Resource})
		}
		known.Insert(versions...)
		if !asked.HasAny(versions...) {
			t.Errorf("%s is in the table, but the server no longer asks for it", api.Resource)
		}
	}
	for resource := range asked.Difference(known) {
		t.Errorf("the server asks for %s, which old hosts may lack: add it to negotiate.KnownAPIs, or to OnEveryHost", resource)
	}
}

func TestShippedRoleMatchesTheTable(t *testing.T) {
	t.Parallel()
	shipped, err := policyHost(t).Client.RbacV1().ClusterRoles().Get(t.Context(), "skewsafe:apiserver", metav1.GetOptions{})
	must(t, err)
	needed := slices.Clone(declared)
	for _, api := range negotiate.KnownAPIs() {
		needed = append(needed, api.Rule())
	}
	lines := func(rules []rbacv1.PolicyRule) []string {
		all := sets.New[string]()
		for _, rule := range singleRules(rules) {
			all.Insert(fmt.Sprint(rule.Verbs, rule.Resources, rule.APIGroups))
		}
		return sets.List(all)
	}
	if diff := cmp.Diff(lines(needed), lines(shipped.Rules)); diff != "" {
		t.Errorf("artifacts/base/rbac.yaml differs from the table and the declared rules (-needed +shipped):\n%s", diff)
	}
}
