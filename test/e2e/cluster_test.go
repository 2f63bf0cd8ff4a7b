//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/manifests"
)

// A build is the image and the manifests of one commit.
type build struct {
	image string
	// artifacts is the directory of the chart and the overlays.
	artifacts string
}

var etcdImage = cmp.Or(os.Getenv("ETCD_IMAGE"), "gcr.io/etcd-development/etcd:v3.7.5")

func currentBuild(t *testing.T) build {
	return build{
		image:     cmp.Or(os.Getenv("SERVER_IMAGE"), "skewsafe-apiserver:dev"),
		artifacts: filepath.Join(controlplane.Root(t), "artifacts"),
	}
}

func releasedBuild(t *testing.T) build {
	source := filepath.Join(t.TempDir(), "released")
	controlplane.UnpackReleased(t, source)
	return build{
		image:     cmp.Or(os.Getenv("RELEASED_IMAGE"), "skewsafe-apiserver:released"),
		artifacts: filepath.Join(source, "artifacts"),
	}
}

// run returns a program's standard output. The error holds all that it printed.
func run(program string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.Command(program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s%s", program, strings.Join(args, " "), err, out, &stderr)
	}
	return string(out), err
}

func mustRun(t *testing.T, program string, args ...string) string {
	t.Helper()
	out, err := run(program, args...)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

func kubectl(t *testing.T, args ...string) string {
	t.Helper()
	return mustRun(t, "kubectl", args...)
}

func eventuallyRun(t *testing.T, program string, args ...string) (out string) {
	t.Helper()
	controlplane.Eventually(t, program+" to succeed", func() (err error) {
		out, err = run(program, args...)
		return err
	})
	return out
}

func plugin(t *testing.T) string { return controlplane.Build(t, "./cmd/kubectl-skewsafe") }

func restConfig(t *testing.T) *rest.Config {
	t.Helper()
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if err != nil {
		t.Fatal(err)
	}
	config.QPS = -1
	return config
}

// step is t.Run for a part that later ones build on.
func step(t *testing.T, name string, f func(*testing.T)) {
	t.Helper()
	if !t.Run(name, f) {
		t.FailNow()
	}
}

// A workload is the server's Deployment, however it is installed.
type workload struct {
	namespace, deployment string
}

// newWorkload checks that the server is not installed, since each test deletes its installation with the data.
func newWorkload(t *testing.T, namespace, deployment string) workload {
	t.Helper()
	t.Setenv("KUBECACHEDIR", t.TempDir()) // or kubectl would remember the versions of an earlier installation
	if found := kubectl(t, "get", "apiservice", controlplane.V1beta1, controlplane.V1, "--ignore-not-found"); found != "" {
		t.Fatalf("this test deletes the server and its data, so use a cluster without them:\n%s", found)
	}
	return workload{namespace: namespace, deployment: deployment}
}

func (w workload) logIfFailed(t *testing.T) {
	if !t.Failed() {
		return
	}
	t.Log(run("kubectl", "-n", w.namespace, "get", "pods,events"))
	t.Log(run("kubectl", "-n", w.namespace, "logs", "--selector=app.kubernetes.io/name", "--prefix", "--tail=40"))
}

// An installation is one overlay, with its settings.
type installation struct {
	workload
	overlay string
	applied string // the directory last given to kubectl apply -k
	// These builds have the installation's settings. The next apply uses the embedded one.
	build
	current, released build
}

// newInstallation installs nothing yet, but uninstalls if t fails.
func newInstallation(t *testing.T, overlay, namespace string, port int) *installation {
	t.Helper()
	i := &installation{
		workload: newWorkload(t, namespace, "apiserver"),
		overlay:  overlay,
		current:  currentBuild(t),
		released: releasedBuild(t),
	}
	i.current.artifacts = manifests.Copy(t, namespace, port)
	manifests.Configure(t, i.released.artifacts, namespace, port)
	i.build = i.current
	if kubectl(t, "get", "namespace", namespace, "--ignore-not-found") != "" {
		t.Fatalf("this test deletes the namespace %s, so use a cluster without it", namespace)
	}
	t.Cleanup(func() {
		if !t.Failed() || i.applied == "" {
			return
		}
		i.logIfFailed(t)
		t.Log(run("kubectl", "delete", "apiservice", controlplane.V1, controlplane.V1beta1))
		t.Log(run("kubectl", "delete", "-k", i.applied, "--ignore-not-found", "--timeout=3m"))
	})
	return i
}

// apply applies the overlay with more flags for the server, and without the v1 APIService unless v1 is set.
func (i *installation) apply(t *testing.T, v1 bool, flags ...string) {
	t.Helper()
	kustomization := fmt.Sprintf("resources: [../%s]\npatches:\n", i.overlay)
	patch := func(kind, name, patch string) {
		kustomization += fmt.Sprintf("- {target: {kind: %s, name: %s}, patch: %q}\n", kind, name, patch)
	}
	const container = "/spec/template/spec/containers/0"
	for _, flag := range append(flags, "--serving-cert-overlap=10s") {
		patch("Deployment", "apiserver", fmt.Sprintf("- {op: add, path: %s/args/-, value: %q}", container, flag))
	}
	const setImage = "- {op: replace, path: " + container + "/image, value: %q}"
	patch("Deployment", "apiserver", fmt.Sprintf(setImage, i.image))
	patch("StatefulSet", "etcd", fmt.Sprintf(setImage, etcdImage))
	if !v1 {
		patch("APIService", controlplane.V1, "$patch: delete\napiVersion: v1\nkind: Any\nmetadata: {name: any}")
	}
	i.applied = manifests.Overlay(t, i.artifacts, kustomization)
	kubectl(t, "apply", "-k", i.applied)
}

// waitForRollout returns once the old pods are gone and the host serves the API.
func (w workload) waitForRollout(t *testing.T) {
	t.Helper()
	kubectl(t, "-n", w.namespace, "rollout", "status", "deployment/"+w.deployment, "--timeout=10m")
	controlplane.Eventually(t, "the old pods to go", func() error {
		pods, err := run("kubectl", "-n", w.namespace, "get", "pods", "--no-headers")
		if strings.Contains(pods, "Terminating") || strings.Contains(pods, "0/1") {
			return fmt.Errorf("pods:\n%s", pods)
		}
		return err
	})
	eventuallyRun(t, "kubectl", "get", "workerpools.v1beta1.skewsafe.example.com")
}

// restarts returns the pods with a container that has exited by itself.
func (i *installation) restarts(t *testing.T) string {
	t.Helper()
	return kubectl(t, "-n", i.namespace, "get", "pods",
		"-o=jsonpath={.items[?(@.status.containerStatuses[0].restartCount>0)].metadata.name}")
}

// rotate follows the documented rotation to its end, and checks that it took no restart.
func (i *installation) rotate(t *testing.T) {
	t.Helper()
	pods := func() string {
		return kubectl(t, "-n", i.namespace, "get", "pods", "-o=jsonpath={.items[*].status.containerStatuses[*].containerID}")
	}
	bundle := func(apiService string) string {
		return kubectl(t, "get", "apiservice", apiService, "-o=go-template={{.spec.caBundle | base64decode}}")
	}
	old, containers := bundle(controlplane.V1beta1), pods()
	kubectl(t, "-n", i.namespace, "patch", "secret", "apiserver-tls", "--type=merge", `--patch={"data":null}`)
	for _, apiService := range []string{controlplane.V1beta1, controlplane.V1} {
		controlplane.Eventually(t, "the rotation", func() error {
			if strings.Contains(bundle(apiService), old) {
				return fmt.Errorf("%s still trusts the old CA", apiService)
			}
			return nil
		})
	}
	kubectl(t, "get", "workerpools")
	if pods() != containers {
		t.Error("the rotation restarted a container")
	}
}

// uninstall takes the documented steps.
func (i *installation) uninstall(t *testing.T) {
	t.Helper()
	kubectl(t, "delete", "workerpools", "--all", "--all-namespaces")
	kubectl(t, "delete", "apiservice", controlplane.V1, controlplane.V1beta1, "--ignore-not-found")
	kubectl(t, "delete", "-k", i.applied, "--ignore-not-found", "--timeout=5m")
	wantNothingLeft(t)
}

func wantNothingLeft(t *testing.T) {
	t.Helper()
	const kinds = "namespaces,clusterroles,clusterrolebindings,rolebindings,apiservices"
	if left := kubectl(t, "get", kinds, "--all-namespaces", "-o=name"); strings.Contains(left, "skewsafe") {
		t.Errorf("something of skewsafe is left:\n%s", left)
	}
	deleteUnrelatedNamespace(t)
}

// deleteUnrelatedNamespace would hang while any APIService is unavailable.
func deleteUnrelatedNamespace(t *testing.T) {
	t.Helper()
	kubectl(t, "create", "namespace", "e2e-unrelated")
	kubectl(t, "delete", "namespace", "e2e-unrelated", "--timeout=3m")
}
