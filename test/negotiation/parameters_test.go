package negotiation

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/skewsafe/skewsafe/pkg/negotiate"
	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/negotiation/behavior"
)

// The fault of kubernetes/kubernetes#130887. The host is this test's own, because every server on it reports the
// parameters that it may not read.
func TestRoleIsEnoughForAParameter(t *testing.T) {
	t.Parallel()
	h := controlplane.StartHost(t, "1.34")
	r := newRole(t, h)
	s := h.StartServer(t, r.options())
	behavior.Resource{Group: "apps", Name: "deployments"}.DenialByParameter(t, h)
	pools.Denial(t, h).Await(t, "a later policy to deny", s.Config())
	if skewz := page(t, s, "/skewz"); strings.Contains(skewz, "configmaps") {
		t.Errorf("the parameter of a policy about another group is reported: %s", skewz)
	}

	const spec = `paramKind: {apiVersion: v1, kind: ConfigMap},
    matchConditions: [{name: spared, expression: "request.userInfo.username != 'spared'"}],
    validations: [{expression: "!('deny' in params.data)", message: denied by parameter}]`
	spared := controlplane.WithCert(s.Config(), h.CA.Client(t, "spared", "system:masters"))
	for _, paramRef := range []string{"namespace: default, name: %s", "name: %s", "selector: {matchLabels: {of: %s}}"} {
		name := behavior.Name()
		const binding = "paramRef: {%s, parameterNotFoundAction: Deny}, validationActions: [Deny]"
		policy := pools.Policy("Validating", "v1", name, spec, fmt.Sprintf(binding, fmt.Sprintf(paramRef, name)))
		awaitRefusal := func(text string) {
			t.Helper()
			controlplane.Eventually(t, "a write to be refused with "+paramRef, func() error {
				return pools.Refused(t, s.Config(), name, text)
			})
		}
		h.Apply(t, policy)
		awaitRefusal("in the namespace default")
		wantUnaffected(t, s)
		_, err := pools.Create(t, spared, name)
		must(t, err)

		var status negotiate.Status
		controlplane.Eventually(t, "the parameter to be forbidden in one namespace", func() (err error) {
			status, err = behavior.Status(t, s.Config(), "configmaps")
			blocks := status.State == negotiate.Forbidden && status.Namespace == "default" && status.BlocksWrites
			if err == nil && !blocks {
				return fmt.Errorf("got %+v", status)
			}
			return err
		})
		rule := namedRule(t, status.Reason)
		if strings.Contains(paramRef, "name: ") != (len(rule.ResourceNames) == 1) {
			t.Errorf("the rule for %s is %s", paramRef, status.MissingRule)
		}
		r.setIn("default", rule)
		awaitRefusal("no params found")
		const parameter = `{apiVersion: v1, kind: ConfigMap, data: {deny: x},
  metadata: {namespace: default, name: %[1]s, labels: {of: %[1]s}}}`
		h.Apply(t, fmt.Sprintf(parameter, name))
		awaitRefusal("denied by parameter")
		controlplane.Eventually(t, "a readable parameter to leave /skewz", func() error {
			if skewz := page(t, s, "/skewz"); strings.Contains(skewz, "configmaps") {
				return errors.New(skewz)
			}
			return nil
		})
		if logs := s.Logs(); strings.Count(logs, status.Reason) != 1 || strings.Contains(logs, "Failed to watch") {
			t.Errorf("want the rule reported once:\n%s", logs)
		}
		h.Delete(t, policy)
	}
}

func TestManyTenantsShareOneWatch(t *testing.T) {
	t.Parallel()
	h := controlplane.StartHost(t, "1.34")
	tenants := behavior.Tenants{Count: 200, OwnNamespaces: true}
	tenants.Install(t, h)
	r := newRole(t, h)
	r.set("", readConfigMaps)
	requests := startRecorder(t, h)
	options := r.options()
	options.HostURL = requests.URL
	s := h.StartServer(t, options)

	// From the moment that the server is ready, it may refuse a banned write with a 503, but never admit it.
	for index := range tenants.Count {
		controlplane.Eventually(t, "a tenant's parameter to deny", func() error {
			err := tenants.CheckDenial(t, s.Config(), index)
			if errors.Is(err, behavior.ErrAccepted) {
				t.Fatalf("tenant %d: %v", index, err)
			}
			return err
		})
	}
	controlplane.Eventually(t, "a watch of all ConfigMaps", func() error {
		if !slices.ContainsFunc(requests.matching("/api/v1/configmaps"), isWatch) {
			return errors.New("there is none")
		}
		return nil
	})
	if narrow := requests.matching("/namespaces/tenant-"); slices.ContainsFunc(narrow, isWatch) {
		t.Error("the server watches a tenant's namespace, although it may watch all")
	}
}

func isWatch(info *request.RequestInfo) bool { return info.Verb == "watch" }
