//go:build chart

package chart

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

// YAML would take both for numbers, and no Service may have the release's name.
const (
	releaseName = "1.5"
	namespace   = "2024"
	serverName  = "skewsafe-apiserver"
	storeName   = serverName + "-store"
)

// A release is the chart on a real host. It stands in for the kubelet and the Service's network.
type release struct {
	t       *testing.T
	host    *controlplane.Host
	kubectl string
	volumes string // holds a directory for each claim, named by its UID
	server  *controlplane.Server
}

func newRelease(t *testing.T, minor, kubectlMinor string) *release {
	host := controlplane.StartHost(t, minor)
	r := &release{
		t:       t,
		host:    host,
		kubectl: controlplane.Binary(t, kubectlMinor, "kubectl"),
		volumes: controlplane.TempDir(t),
	}
	overlayRBAC, err := os.ReadFile(filepath.Join(controlplane.Root(t), "artifacts/base/rbac.yaml"))
	check(t, err)
	host.Delete(t, string(overlayRBAC))
	host.Apply(t, fmt.Sprintf(`
apiVersion: v1
kind: Namespace
metadata: {name: %q, labels: {pod-security.kubernetes.io/warn: restricted}}`, namespace))
	return r
}

func (r *release) tryHelm(values string, args ...string) error {
	_, err := run(values, "helm", append(args, "--kubeconfig="+r.host.Kubeconfig, "--namespace="+namespace)...)
	return err
}

func (r *release) helm(args ...string) {
	r.t.Helper()
	check(r.t, r.tryHelm("", args...))
}

func (r *release) tryUpgrade(values string) error {
	return r.tryHelm(values, "upgrade", "--install", releaseName, chartDir(r.t), "--values=-", "--reset-values")
}

// upgrade installs or upgrades.
func (r *release) upgrade(values string) {
	r.t.Helper()
	check(r.t, r.tryUpgrade(values))
}

// applyTemplate is "helm template | kubectl apply".
func (r *release) applyTemplate(values string) error {
	manifests, err := template(r.t, releaseName, namespace, values)
	check(r.t, err)
	_, err = r.tryKubectl(manifests, "apply", "--filename=-")
	return err
}

func (r *release) tryKubectl(stdin string, args ...string) (string, error) {
	return run(stdin, r.kubectl, append(args, "--kubeconfig="+r.host.Kubeconfig, "--cache-dir="+r.t.TempDir())...)
}

// inNamespace runs kubectl in the release's namespace until it succeeds.
func (r *release) inNamespace(args ...string) (out string) {
	r.t.Helper()
	controlplane.Eventually(r.t, "kubectl "+strings.Join(args, " "), func() (err error) {
		out, err = r.tryKubectl("", append(args, "--namespace="+namespace)...)
		return err
	})
	return out
}

// serverOptions run the Deployment's container as a process, with its arguments, ServiceAccount and claim.
func (r *release) serverOptions() controlplane.ServerOptions {
	r.t.Helper()
	ctx := r.t.Context()
	deployment, err := r.host.Client.AppsV1().Deployments(namespace).Get(ctx, serverName, metav1.GetOptions{})
	check(r.t, err)
	pod := deployment.Spec.Template.Spec
	container := pod.Containers[0]

	var replacements []string
	for _, variable := range container.Env {
		if variable.ValueFrom != nil {
			variable.Value = namespace
		}
		replacements = append(replacements, "$("+variable.Name+")", variable.Value)
	}
	for i, mount := range container.VolumeMounts {
		name := pod.Volumes[i].PersistentVolumeClaim.ClaimName
		claim, err := r.host.Client.CoreV1().PersistentVolumeClaims(namespace).Get(ctx, name, metav1.GetOptions{})
		check(r.t, err)
		if claim.DeletionTimestamp != nil {
			r.t.Fatalf("the claim %s was deleted", name)
		}
		replacements = append(replacements, "="+mount.MountPath, "="+filepath.Join(r.volumes, string(claim.UID)[:8]))
	}
	options := controlplane.ServerOptions{ServiceAccount: namespace + "/" + pod.ServiceAccountName, OwnCert: true}
	options.NoWait = true
	for _, arg := range container.Args {
		if !strings.HasPrefix(arg, "--secure-port=") {
			options.Flags = append(options.Flags, strings.NewReplacer(replacements...).Replace(arg))
		}
	}
	// The server exits if the host has not yet seen its bindings.
	asServer := "--as=system:serviceaccount:" + namespace + ":" + pod.ServiceAccountName
	r.inNamespace("get", "--raw=/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication", asServer)
	r.inNamespace("get", "configmap/"+storeName, "apiservice/"+controlplane.V1, asServer)
	return options
}

// start runs the server, and waits until the host serves the API. The Service and the APIServices are pointed at its
// port on loopback. Until then the Service has no endpoints, so the host dials nothing.
func (r *release) start() {
	r.t.Helper()
	r.server = r.host.StartServer(r.t, r.serverOptions())
	r.server.WaitReady(r.t)

	_, port, err := net.SplitHostPort(r.server.Addr())
	check(r.t, err)
	r.inNamespace("patch", "service", serverName, "--type=merge",
		`--patch={"spec":{"type":"ExternalName","externalName":"localhost"}}`)
	r.inNamespace("patch", "apiservice", controlplane.V1beta1, controlplane.V1, "--type=merge",
		`--patch={"spec":{"service":{"port":`+port+`}}}`)
	for _, version := range []string{"v1beta1", "v1"} {
		r.inNamespace("get", "--raw=/apis/skewsafe.example.com/"+version+"/workerpools")
	}
}

// certificate returns the serving Secret's data and the APIServices' CA bundles.
func (r *release) certificate() string {
	r.t.Helper()
	return r.inNamespace("get", "secret/"+serverName+"-tls", "apiservice/"+controlplane.V1beta1,
		"apiservice/"+controlplane.V1, "--output=jsonpath={.items[*].data} {.items[*].spec.caBundle}")
}

// uninstall returns the objects that remain.
func (r *release) uninstall() []string {
	r.t.Helper()
	r.helm("uninstall", releaseName)
	const kinds = "apiservices,deployments,statefulsets,services,secrets,serviceaccounts,persistentvolumeclaims," +
		"configmaps,poddisruptionbudgets,roles,rolebindings,clusterroles,clusterrolebindings"
	return strings.Fields(r.inNamespace("get", kinds, "--all-namespaces", "--output=name",
		"--selector=app.kubernetes.io/part-of=skewsafe"))
}
