package install

import (
	"fmt"
	"strings"
	"testing"

	"github.com/skewsafe/skewsafe/internal/tools/doctor"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

const (
	parameterPolicy = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: limits}
spec:
  paramKind: {apiVersion: v1, kind: ConfigMap}
  matchConstraints:
    resourceRules:
    - {apiGroups: [skewsafe.example.com, wardle.example.com], apiVersions: ["*"], operations: ["*"], resources: ["*"]}
  validations: [{expression: "true"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: limits}
spec:
  policyName: limits
  validationActions: [%s]
  paramRef: {name: limits, namespace: default, parameterNotFoundAction: Allow}`

	deadWebhook = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: dead}
webhooks:
- name: dead.example.com
  clientConfig: {url: "https://%s/"}
  rules:
  - {apiGroups: [skewsafe.example.com, wardle.example.com], apiVersions: ["*"], operations: ["*"], resources: ["*"]}
  sideEffects: None
  admissionReviewVersions: [v1]`
)

func mustSay(t *testing.T, server *doctor.Server, reason, part string) {
	t.Helper()
	if message := findingOf(server, reason).Message; !strings.Contains(message, part) {
		t.Errorf("%s does not say %q: %s", reason, part, message)
	}
}

// testBrokenRealServers breaks our server and upstream's sample in ways that leave them Available.
func testBrokenRealServers(t *testing.T) {
	t.Parallel()
	h := controlplane.StartHost(t, "1.34")
	egress := controlplane.StartProxy(t, h.Addr())
	hostURL := "https://" + egress.Addr()
	etcd := controlplane.StartEtcd(t, 1, "--unsafe-no-fsync", "--quota-backend-bytes=4000000")
	ours := h.StartServer(t, controlplane.ServerOptions{
		HostURL: hostURL,
		Flags:   []string{"--etcd-servers=" + etcd.URLs()[0]},
	})
	h.Register(t, ours, controlplane.V1beta1)
	startSample(t, h, hostURL, "--disable-admission-plugins=MutatingAdmissionPolicy").WaitReady(t)
	h.Apply(t, `
apiVersion: skewsafe.example.com/v1beta1
kind: WorkerPool
metadata: {name: a, namespace: default}
spec: {image: worker}
---
{apiVersion: wardle.example.com/v1alpha1, kind: Flunder, metadata: {name: a, namespace: default}}`)
	both := []string{ofOurs, ofSample}
	healthy := func(t *testing.T) {
		for _, server := range both {
			diagnose(t, h, server)
		}
	}

	t.Run("both are clean, and the doctor changes nothing", func(t *testing.T) {
		get := []string{"get", "workerpools,flunders", "-A", "-o=yaml", "--show-managed-fields"}
		before := h.Kubectl(t, get...)
		healthy(t)
		if after := h.Kubectl(t, get...); after != before {
			t.Errorf("before:\n%s\nafter:\n%s", before, after)
		}
	})

	t.Run("a webhook is down", func(t *testing.T) {
		webhook := fmt.Sprintf(deadWebhook, closedPort(t))
		h.Apply(t, webhook)
		defer h.Delete(t, webhook)
		for _, server := range both {
			mustSay(t, diagnose(t, h, server, "Problem WebhookFailed"), "WebhookFailed", "dead.example.com")
		}
	})

	for name, c := range map[string]struct{ stored, advice string }{
		"an object is undecodable":     {"junk", "remove the object"},
		"an encryption key is missing": {"k8s:enc:aesgcm:v1:retired:ciphertext", "Restore its key"},
	} {
		t.Run(name, func(t *testing.T) {
			key := controlplane.WorkerPoolKey(controlplane.EtcdPrefix, "default", "junk")
			_, err := etcd.Client.Put(t.Context(), key, c.stored)
			controlplane.Must(t, err)
			finding := findingOf(diagnose(t, h, ofOurs, "Problem ListFailed", "Skipped"), "ListFailed")
			controlplane.WantText(t, finding.Message, "Namespace deletion is blocked")
			controlplane.WantText(t, finding.Hint, c.advice)
			_, err = etcd.Client.Delete(t.Context(), key)
			controlplane.Must(t, err)
			diagnose(t, h, ofOurs)
		})
	}

	t.Run("the servers cannot reach the host", func(t *testing.T) {
		egress.Cut()
		defer egress.Restore()
		diagnose(t, h, ofOurs, "Problem HostUnreachable", "Warning HostAPIStale")
		diagnose(t, h, ofSample, "Problem HostUnreachable")

		t.Log("A caller outside system:masters fails at the first request, and the direction is still right.")
		h.Kubectl(t, "create", "clusterrolebinding", "alice", "--clusterrole=cluster-admin", "--user=alice")
		diagnose(t, h, ofSample+" --as=alice", "Problem HostUnreachable")
	})

	t.Run("a policy's parameters are unreadable", func(t *testing.T) {
		h.Apply(t, fmt.Sprintf(parameterPolicy, "Warn"))
		diagnose(t, h, ofOurs, "Warning ParametersUnreadable")
		h.Apply(t, fmt.Sprintf(parameterPolicy, "Deny"))
		// Upstream's sample reads every ConfigMap in the cluster, and ours only the parameter.
		for server, parts := range map[string][]string{
			ofOurs:   {"kind: Role\n", "namespace: default\n", "resourceNames:\n  - limits\n"},
			ofSample: {"kind: ClusterRole\n"},
		} {
			diagnose(t, h, server, "Problem ParametersUnreadable")
			grant, _, code := skewsafe(h, strings.Fields("doctor -o rbac "+server)...)
			if code != 1 || !strings.Contains(grant, "- configmaps\n  verbs:\n  - get\n  - list\n  - watch") {
				t.Fatalf("exit code %d:\n%s", code, grant)
			}
			controlplane.WantText(t, grant, parts...)
			h.Apply(t, grant)
		}
		healthy(t)
	})

	t.Run("etcd is over its quota", func(t *testing.T) {
		for n := 0; ; n++ {
			_, err := etcd.Client.Put(t.Context(), fmt.Sprint("/filler/", n), strings.Repeat("x", 500_000))
			if err != nil && strings.Contains(err.Error(), "database space exceeded") {
				break
			}
			if err != nil || n == 100 {
				t.Fatalf("etcd is not full after %d values: %v", n, err)
			}
		}
		mustSay(t, diagnose(t, h, ofOurs, "Problem StorageFull"), "StorageFull", "quota")
	})

	t.Run("the ServiceAccount is deleted", func(t *testing.T) {
		h.Kubectl(t, "-n", "wardle", "delete", "serviceaccount", "apiserver")
		diagnose(t, h, ofSample, "Problem CredentialsRejected", "Problem NoServiceAccount")
	})
}
