package negotiation

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/rest"

	"github.com/skewsafe/skewsafe/internal/tools/plugin"
	"github.com/skewsafe/skewsafe/pkg/negotiate"
	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/negotiation/behavior"
)

var (
	betaPools = behavior.Resource{
		Group: pools.Group, Version: "v1beta1", Name: pools.Name, Kind: pools.Kind,
		Spec: `{"image":"example.com/worker:1"}`,
	}
	readConfigMaps = rbacv1.PolicyRule{
		APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"get", "list", "watch"},
	}
)

// atVersion makes the manifests of a policy name one API version in place of all.
func atVersion(policy, version string) string {
	return strings.Replace(policy, `apiVersions: ["*"]`, "apiVersions: ["+version+"]", 1)
}

func applyConfiguration(expression string) string {
	return fmt.Sprintf(`reinvocationPolicy: Never,
    mutations: [{patchType: ApplyConfiguration, applyConfiguration: {expression: %q}}]`, expression)
}

// awaitStatusCommand waits until "kubectl skewsafe status", sent straight to the server, exits with a code and text.
func awaitStatusCommand(t *testing.T, s *controlplane.Server, code int, text string) {
	t.Helper()
	args := []string{"--kubeconfig=" + controlplane.WriteKubeconfig(t, s.Config()),
		"--cache-dir=" + t.TempDir(), "status"}
	controlplane.Eventually(t, fmt.Sprintf("status to exit with %d and say %q", code, text), func() error {
		var out bytes.Buffer
		got := plugin.Run(args, genericiooptions.IOStreams{Out: &out, ErrOut: &out})
		if got != code || !strings.Contains(out.String(), text) {
			return fmt.Errorf("it exits with %d:\n%s", got, &out)
		}
		return nil
	})
}

// startIsolated starts a server with its own data on the shared host, where the policies of other tests do not match.
func startIsolated(t *testing.T, flags ...string) (*controlplane.Host, *controlplane.Server) {
	h := policyHost(t)
	return h, h.StartServer(t, controlplane.ServerOptions{Flags: append(flags, ownStore())})
}

func TestMutatingPoliciesOfOtherVersions(t *testing.T) {
	t.Parallel()
	h, s := startIsolated(t)
	label := behavior.Name()
	const mutation = "Object{metadata: Object.metadata{labels: {'%s': 'yes'}}}"
	versions := []string{"v1", "v1beta1"}
	for i, version := range versions {
		policy := pools.Policy("Mutating", behavior.Serves(h.Minor).Mutating, label+"-"+version,
			applyConfiguration(fmt.Sprintf(mutation, version)), "")
		h.Apply(t, strings.Replace(atVersion(policy, version), "test: "+label+"-"+version, "test: "+label, 1))
		for _, resource := range []behavior.Resource{betaPools, pools} {
			controlplane.Eventually(t, "every policy to mutate a write through "+resource.Version, func() error {
				created, err := resource.Create(t, s.Config(), label)
				must(t, err)
				for _, want := range versions[:i+1] {
					if created.Labels[want] != "yes" {
						return fmt.Errorf("the labels are %v", created.Labels)
					}
				}
				return nil
			})
		}
	}
}

// Release 1.0 serves only v1beta1, and knows v1.
func TestPolicyThatNamesOnlyAnUnservedVersion(t *testing.T) {
	t.Parallel()
	h, s := startIsolated(t, "--emulated-version=skewsafe=1.0")
	denied, mutated, unknown := behavior.Name(), behavior.Name(), behavior.Name()
	denial := func(name, version string) string {
		const spec = `validations: [{expression: "!has(object.spec.template)", message: denied at v1}]`
		return atVersion(pools.Policy("Validating", "v1", name, spec, "validationActions: [Deny]"), version)
	}
	h.Apply(t, denial(denied, "v1"))
	h.Apply(t, atVersion(pools.Policy("Mutating", behavior.Serves(h.Minor).Mutating, mutated,
		applyConfiguration("Object{spec: Object.spec{replicas: 7}}"), ""), "v1"))
	controlplane.Eventually(t, "the policy to deny", func() error {
		return betaPools.Refused(t, s.Config(), denied, "denied at v1")
	})
	controlplane.Eventually(t, "the policy to mutate", func() error {
		created, err := betaPools.Create(t, s.Config(), mutated)
		must(t, err)
		if body := page(t, s, betaPools.Path()+"/"+created.Name); !strings.Contains(body, `"size":7`) {
			return fmt.Errorf("got %s", body)
		}
		return nil
	})

	h.Apply(t, denial(unknown, "v2"))
	defer h.Delete(t, denial(unknown, "v2"))
	awaitStatusCommand(t, s, 0, unknown+`" never matches workerpools.skewsafe.example.com`)
	if skewz := page(t, s, "/skewz"); strings.Contains(skewz, denied) {
		t.Errorf("a policy that matches is reported: %s", skewz)
	}
}

// The writes go through the aggregator, which is where a UID gets lost.
func TestPolicyThatReadsAUID(t *testing.T) {
	t.Parallel()
	const flag = "--requestheader-uid-headers=X-Remote-Uid"
	h := controlplane.StartHost(t, "1.34")
	const spec = `failurePolicy: %s, validations: [{expression: "request.userInfo.?uid.orValue('') != 'banned'"}]`
	for name, fields := range map[string][2]string{
		"fails": {"Fail", "Deny"}, "ignores": {"Ignore", "Deny"}, "audits": {"Fail", "Audit"},
	} {
		h.Apply(t, pools.Policy("Validating", "v1", name, fmt.Sprintf(spec, fields[0]),
			"validationActions: ["+fields[1]+"]"))
	}
	s := h.StartServer(t, controlplane.ServerOptions{})
	h.Register(t, s)
	banned := h.Config()
	banned.Impersonate = rest.ImpersonationConfig{UserName: "mallory", UID: "banned",
		Groups: []string{"system:masters"}}

	must(t, pools.Refused(t, banned, "fails", flag))
	const body = `{"metadata":{"name":"a","labels":{"test":"ignores"}},"spec":%s}`
	resp, err := controlplane.Do(t, banned, http.MethodPost, pools.Path(),
		http.Header{"Content-Type": {"application/json"}}, strings.NewReader(fmt.Sprintf(body, pools.Spec)))
	if err != nil || resp.Code != http.StatusCreated {
		t.Fatalf("got %+v, %v", resp, err)
	}
	controlplane.WantText(t, resp.Header.Get("Warning"), `\"ignores\" was not enforced`, flag)
	_, err = pools.Create(t, banned, "audits")
	must(t, err)
	controlplane.WantText(t, s.Logs(), "whose action is Audit", `user="mallory"`, `\"policy\":\"audits\"`)

	h.Swap(t, "1.34", flag)
	controlplane.Eventually(t, "the advice to work", func() error {
		return pools.Refused(t, banned, "fails", "failed expression")
	})
	if _, err := pools.Create(t, h.Config(), "fails"); err != nil {
		t.Errorf("a user who has no UID: %v", err)
	}
}

func TestPluginThatIsGatedOff(t *testing.T) {
	t.Parallel()
	_, s := startIsolated(t, "--feature-gates=MutatingAdmissionPolicy=false")
	behavior.AwaitState(t, s, mutatingPolicies, negotiate.Off, "")
	wantUnaffected(t, s)

	s.Flags = append(s.Flags, "--negotiate-mutating-policy=required")
	s.NoWait = true
	s.Restart(t)
	if s.Wait(t) == 0 {
		t.Error("the server exited with 0")
	}
	controlplane.WantText(t, s.Logs(), "--negotiate-mutating-policy is required", "off by a feature gate")
}

// A write to /scale is of kind autoscaling/v1 Scale, for which the server publishes no document of its own.
func TestPolicyMutatesTheScaleSubresource(t *testing.T) {
	t.Parallel()
	h, s := startIsolated(t)
	pool, err := pools.Create(t, s.Config(), "plain")
	must(t, err)
	h.Apply(t, fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/%[2]s
kind: MutatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules: [{apiGroups: ["*"], apiVersions: ["*"], resources: [workerpools/scale],
      resourceNames: [%[1]s], operations: [UPDATE]}]
  mutations: [{patchType: ApplyConfiguration,
    applyConfiguration: {expression: "Object{spec: Object.spec{replicas: 3}}"}}]
---
apiVersion: admissionregistration.k8s.io/%[2]s
kind: MutatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s}
`, pool.Name, behavior.Serves(h.Minor).Mutating))
	controlplane.Eventually(t, "the policy to cap the pool's size", func() error {
		resp, err := controlplane.Do(t, s.Config(), http.MethodPatch, pools.Path()+"/"+pool.Name+"/scale",
			http.Header{"Content-Type": {"application/merge-patch+json"}}, strings.NewReader(`{"spec":{"replicas":9}}`))
		if err == nil && !strings.Contains(resp.Body, `"spec":{"replicas":3}`) {
			return fmt.Errorf("got %s", resp.Body)
		}
		return err
	})
}
