package install

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/manifests"
)

// kubectls maps a host to the kubectl that is used with it. Each has another kustomize in it, and none needs compiling.
func kubectls() map[string]string {
	if controlplane.Matrix {
		return map[string]string{"1.22": "1.22", controlplane.Current: "1.34"}
	}
	return map[string]string{"1.34": "1.34"}
}

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	out, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", strings.Join(args, " "), err, out)
	}
	return string(out)
}

func TestManifestsApplyWithOtherSettings(t *testing.T) {
	t.Parallel()
	for minor, kubectlMinor := range kubectls() {
		t.Run(minor, func(t *testing.T) {
			t.Parallel()
			h := controlplane.StartHost(t, minor)
			artifacts := manifests.Copy(t, "elsewhere", 10250)
			kubectl := controlplane.Binary(t, kubectlMinor, "kubectl")
			with := func(args ...string) []string {
				return append(args, "--kubeconfig="+h.Kubeconfig, "--cache-dir="+filepath.Join(artifacts, "cache"))
			}
			// The namespace warns of a workload that is not restricted.
			apply := func(dir string) { run(t, kubectl, with("apply", "--warnings-as-errors", "-k", dir)...) }
			// StartHost applied these on the server side, and kubectl would warn of that.
			run(t, kubectl, with("delete", "-f", artifacts+"/base/rbac.yaml")...)
			apply(manifests.Overlay(t, artifacts, `
resources: [../ha]
components: [../../components/storage-version-lease, ../../components/settings]`))
			h.Unregister(t, controlplane.V1)
			h.Unregister(t, controlplane.V1beta1)
			deployments := h.Client.AppsV1().Deployments("elsewhere")
			if err := deployments.Delete(t.Context(), "apiserver", metav1.DeleteOptions{}); err != nil {
				t.Fatal(err)
			}
			apply(artifacts + "/overlays/default")

			deployment, err := deployments.Get(t.Context(), "apiserver", metav1.GetOptions{})
			if err != nil {
				t.Fatal(err)
			}
			c := deployment.Spec.Template.Spec.Containers[0]
			if c.Args[0] != "--secure-port=10250" || c.Ports[0].ContainerPort != 10250 {
				t.Errorf("the port did not reach the container: %v, %v", c.Args, c.Ports)
			}
			for request, want := range map[string]string{
				"get configmaps/extension-apiserver-authentication -n kube-system": "yes",
				"create leases -n kube-system":                                     "yes",
				"update secrets/apiserver-tls -n elsewhere":                        "yes",
				"get secrets/etcd-member-tls -n elsewhere":                         "no",
				"patch apiservices/" + controlplane.V1:                             "yes",
				"patch apiservices/v1.apps":                                        "no",
			} {
				args := with(strings.Fields("auth can-i --as=system:serviceaccount:elsewhere:apiserver " + request)...)
				if out, _ := exec.Command(kubectl, args...).Output(); !strings.HasPrefix(string(out), want) {
					t.Errorf("may the server %s? Got %q, want %s", request, out, want)
				}
			}

			t.Log("The uninstall that keeps the data leaves only what Argo CD and Flux may not prune either.")
			overlay := artifacts + "/overlays/default"
			run(t, kubectl, with("delete", "-k", overlay, "--selector=!skewsafe.example.com/keep")...)
			const kindAndPruning = `-o=jsonpath={range .items[*]}{.kind} ` +
				`{.metadata.annotations.argocd\.argoproj\.io/sync-options} ` +
				`{.metadata.annotations.kustomize\.toolkit\.fluxcd\.io/prune};{end}`
			const notPruned = " Prune=false,Delete=false disabled;"
			left := run(t, kubectl, with("get", "-k", overlay, "--ignore-not-found", kindAndPruning)...)
			if left != "Namespace"+notPruned+"ConfigMap"+notPruned+"PersistentVolumeClaim"+notPruned {
				t.Errorf("it left %s", left)
			}
		})
	}
}

func TestEveryComponentFollowsTheSettings(t *testing.T) {
	t.Parallel()
	dir := manifests.Overlay(t, manifests.Copy(t, "elsewhere", 10250), `
resources: [../ha]
components:
- ../../components/cert-manager
- ../../components/cert-manager-etcd
- ../../components/storage-version-lease
- ../../components/no-resource-quota
- ../../components/settings`)
	for _, minor := range kubectls() {
		out := run(t, controlplane.Binary(t, minor, "kubectl"), "kustomize", dir)
		for text, want := range map[string]int{
			"cert-manager.io/inject-ca-from: elsewhere/apiserver": 2,
			"apiserver.elsewhere.svc":                             1,
			"--tls-cert-file":                                     1,
			"--storage-version-lease":                             1,
			"--disable-admission-plugins=ResourceQuota":           1,
			"resourcequotas":                                      0,
			"namespace: kube-system":                              3,
			"namespace: skewsafe":                                 0,
			"8443":                                                0,
			"serving-cert":                                        0,
			"caBundle":                                            0,
			"insecureSkipTLSVerify":                               0,
		} {
			if got := strings.Count(out, text); got != want {
				t.Errorf("kubectl %s: %q appears %d times, want %d", minor, text, got, want)
			}
		}
	}
}
