//go:build matrix

package negotiation

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/skewsafe/skewsafe/pkg/negotiate"
	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/negotiation/behavior"
)

// The steps share one host and one server, because each restarts the host.
func TestAdmissionThroughRestartsOfTheHost(t *testing.T) {
	t.Parallel()
	h := controlplane.StartHost(t, "1.34")
	r := newRole(t, h)
	r.set("", readConfigMaps)
	// A restore of the host must leave the server's data alone.
	s := h.StartServer(t, r.options("--etcd-servers="+controlplane.StartEtcd(t, 1, "--unsafe-no-fsync").URLs()[0]))
	const parameter = "{apiVersion: v1, kind: ConfigMap, metadata: {namespace: default, name: %s}, data: {%s: x}}"
	limited := pools.DenialByParameter(t, h)
	h.Apply(t, fmt.Sprintf(parameter, limited, "allow"))
	pools.Denial(t, h).Await(t, "a later policy to deny", s.Config())
	controlplane.Eventually(t, "the parameter to allow", func() error {
		_, err := pools.Create(t, s.Config(), limited)
		return err
	})
	restore := h.Backup(t)

	t.Log("The permissions for policies and for a parameter are revoked.")
	r.set("list " + validatingPolicies)
	h.Restart(t)
	behavior.AwaitState(t, s, validatingPolicies, negotiate.Forbidden, "v1")
	behavior.AwaitState(t, s, "configmaps", negotiate.Forbidden, "v1")
	h.Apply(t, fmt.Sprintf(parameter, limited, "deny"))
	awaitCurrentBindings(t, s.Config())
	lost := pools.Denial(t, h)
	r.set("")
	awaitDenialAfterRefusals(t, lost, s.Config())
	must(t, pools.Refused(t, s.Config(), limited, "resources: [configmaps]"))
	must(t, pools.Write(t, s.Config()))
	awaitStatusCommand(t, s, 1, "Forbidden, blocks writes")

	t.Log("The host is restored from a backup with a much lower revision.")
	for i := range 300 {
		h.Apply(t, fmt.Sprintf(parameter, "filler", fmt.Sprint("key-", i)))
	}
	pools.Denial(t, h).Await(t, "the server to have seen that revision", s.Config())
	restore()
	restored := time.Now()
	pools.Denial(t, h).Await(t, "a policy to deny after the restore", s.Config())
	t.Logf("a new policy was enforced %s after the restored host was ready", time.Since(restored))
	controlplane.Eventually(t, "a policy that the restore lost to be dropped", func() error {
		if lost(s.Config()) == nil {
			return errors.New("it still denies")
		}
		return nil
	})
	awaitStatusCommand(t, s, 0, "Native")

	t.Log("The host rejects the server's token.")
	denies := pools.Denial(t, h)
	denies.Await(t, "a policy to deny", s.Config())
	must(t, h.Client.CoreV1().ServiceAccounts("skewsafe").Delete(t.Context(), r.name, metav1.DeleteOptions{}))
	h.Restart(t)
	awaitStatusCommand(t, s, 1, "rejects the server's credentials")
	status, err := behavior.Status(t, s.Config(), validatingPolicies)
	if err != nil || status.State != negotiate.Native || status.StaleSince.IsZero() {
		t.Errorf("got %+v, %v; want it stale", status, err)
	}
	const metric = `skewsafe_host_api_stale_since_timestamp_seconds` +
		`{group="admissionregistration.k8s.io",resource="%s"} 1.`
	controlplane.WantText(t, page(t, s, "/metrics"), fmt.Sprintf(metric, validatingPolicies))
	wantUnaffected(t, s, denies)
}

func TestOtherPeoplesPolicies(t *testing.T) {
	t.Parallel()
	h := controlplane.StartHost(t, controlplane.Current) // The stock server is never ready on an older one.
	deployments := behavior.Resource{Group: "apps", Name: "deployments"}
	for range 300 {
		deployments.Denial(t, h)
	}
	denies := pools.Denial(t, h)
	s := h.StartServer(t, controlplane.ServerOptions{})
	// Readiness waits for compilation, so the very first writes get their answer.
	wantUnaffected(t, s, denies)
	stock := h.StartServer(t,
		controlplane.ServerOptions{Program: controlplane.StockAPIServer, Flags: []string{ownStore()}})

	// The fault of kubernetes/kubernetes#141367: these match every group, and the servers may not read their
	// parameters.
	everything := behavior.Resource{Group: "*", Name: `"*"`}
	const spec = `failurePolicy: %s, paramKind: {apiVersion: v1, kind: Secret}, validations: [{expression: "false"}]`
	const binding = `paramRef: {namespace: default, name: missing, parameterNotFoundAction: Allow},
    validationActions: [%s]`
	h.Apply(t, everything.Policy("Validating", "v1", "warns", fmt.Sprintf(spec, "Fail"), fmt.Sprintf(binding, "Warn")))
	// Upstream would wait a second for each of these, which is longer than a request may take.
	ignored := everything.Policy("Validating", "v1", "ignored", fmt.Sprintf(spec, "Ignore"),
		fmt.Sprintf(binding, "Deny"))
	for i := range 70 {
		h.Apply(t, strings.Replace(ignored, "{name: ignored}\nspec: {policyName",
			fmt.Sprintf("{name: ignored-%d}\nspec: {policyName", i), 1))
	}
	pools.Denial(t, h).Await(t, "a later policy to deny", s.Config())
	for _, label := range []string{"warns", "ignored"} {
		_, err := pools.Create(t, s.Config(), label)
		must(t, err)
	}
	status, err := behavior.Status(t, s.Config(), "secrets")
	if err != nil || !status.Parameter || status.BlocksWrites ||
		!strings.Contains(status.MissingRule, "resources: [secrets]") {
		t.Errorf("got %+v, %v; want the missing rule", status, err)
	}
	controlplane.WantText(t, page(t, s, "/metrics"),
		`skewsafe_host_api_state{group="",resource="secrets",state="Forbidden",version="v1"} 1`)
	if resp, err := controlplane.Get(t, s.Config(), "/readyz"); err != nil || resp.Code != http.StatusOK {
		t.Errorf("/readyz answers %+v, %v", resp, err)
	}
	controlplane.Eventually(t, "the stock server to refuse that write", func() error {
		return pools.Refused(t, stock.Config(), "warns", "not yet synced to use for admission")
	})
}
