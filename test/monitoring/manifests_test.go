//go:build chart

package monitoring

import (
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/manifests"
)

// serviceMonitor has the fields of the Prometheus Operator's type that the manifests set.
type serviceMonitor struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		JobLabel  string
		Selector  metav1.LabelSelector
		Endpoints []struct {
			Port          string
			Scheme        string
			Interval      string
			Authorization struct{ Credentials corev1.SecretKeySelector }
			TLSConfig     struct {
				ServerName string
				CA         struct{ Secret corev1.SecretKeySelector }
			}
		}
	}
}

type prometheusRule struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              ruleFile
}

// objects returns the YAML documents of one kind.
func objects[Object any](t *testing.T, documents, kind string) []Object {
	t.Helper()
	var found []Object
	for document := range strings.SplitSeq(documents, "\n---\n") {
		var meta metav1.TypeMeta
		must(t, yaml.Unmarshal([]byte(document), &meta))
		if meta.Kind == kind {
			var object Object
			must(t, yaml.Unmarshal([]byte(document), &object))
			found = append(found, object)
		}
	}
	return found
}

func only[Object any](t *testing.T, documents, kind string) Object {
	t.Helper()
	found := objects[Object](t, documents, kind)
	if len(found) != 1 {
		t.Fatalf("got %d objects of kind %s, want 1", len(found), kind)
	}
	return found[0]
}

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
	}
	return string(out)
}

// kustomize renders the default overlay in the namespace "elsewhere", with monitoring and then the given components.
func kustomize(t *testing.T, kubectlMinor string, components ...string) string {
	t.Helper()
	kustomization := "resources: [../default]\ncomponents:\n"
	for _, component := range slices.Concat([]string{"monitoring"}, components, []string{"settings"}) {
		kustomization += "- ../../components/" + component + "\n"
	}
	dir := manifests.Overlay(t, manifests.Copy(t, "elsewhere", 8443), kustomization)
	return output(t, exec.Command(controlplane.Binary(t, kubectlMinor, "kubectl"), "kustomize", dir))
}

func helm(t *testing.T, flags ...string) *exec.Cmd {
	t.Helper()
	chart := filepath.Join(controlplane.Root(t), "artifacts/charts/skewsafe")
	return exec.Command("helm", append([]string{"template", "release", chart, "--namespace=elsewhere"}, flags...)...)
}

func TestServiceMonitorMatchesTheOtherObjects(t *testing.T) {
	t.Parallel()
	const enabled = "--set=monitoring.enabled=true"
	for name, documents := range map[string]string{
		"kustomize":                       kustomize(t, "1.34"),
		"kustomize with cert-manager":     kustomize(t, "1.34", "cert-manager"),
		"old kustomize with cert-manager": kustomize(t, "1.22", "cert-manager"),
		"chart":                           output(t, helm(t, enabled)),
		"chart with another name":         output(t, helm(t, enabled, "--set=fullnameOverride=other")),
		"chart with cert-manager":         output(t, helm(t, enabled, "--set=tls.type=cert-manager")),
	} {
		t.Run(name, func(t *testing.T) {
			monitor := only[serviceMonitor](t, documents, "ServiceMonitor")
			service := only[corev1.Service](t, documents, "Service")
			endpoint := monitor.Spec.Endpoints[0]
			equal(t, "namespace", monitor.Namespace, service.Namespace)
			equal(t, "job", service.Labels[monitor.Spec.JobLabel], job)
			equal(t, "selector", monitor.Spec.Selector.MatchLabels, map[string]string{monitor.Spec.JobLabel: job})
			equal(t, "port", endpoint.Port, service.Spec.Ports[0].Name)
			equal(t, "server name", endpoint.TLSConfig.ServerName, service.Name+".elsewhere.svc")
			equal(t, "rules", only[prometheusRule](t, documents, "PrometheusRule").Spec, shippedRules(t))

			var secrets []string
			for _, secret := range objects[corev1.Secret](t, documents, "Secret") {
				secrets = append(secrets, secret.Name)
			}
			for _, c := range objects[struct{ Spec struct{ SecretName string } }](t, documents, "Certificate") {
				secrets = append(secrets, c.Spec.SecretName)
			}
			for _, name := range []string{endpoint.Authorization.Credentials.Name, endpoint.TLSConfig.CA.Secret.Name} {
				if !slices.Contains(secrets, name) {
					t.Errorf("the Secret %s is not among %v", name, secrets)
				}
			}
		})
	}
}

func TestChartValues(t *testing.T) {
	t.Parallel()
	if documents := output(t, helm(t)); strings.Contains(documents, "metrics-reader") {
		t.Error("monitoring is on by default")
	}

	rules := shippedRules(t).Groups[0].Rules
	documents := output(t, helm(t, "--set=monitoring.enabled=true,monitoring.labels.release=stack",
		"--set=monitoring.interval=15s,rbac.create=false", "--set=monitoring.disabledAlerts={"+rules[0].Alert+"}"))
	monitor := only[serviceMonitor](t, documents, "ServiceMonitor")
	alerts := only[prometheusRule](t, documents, "PrometheusRule")
	equal(t, "the ServiceMonitor's label", monitor.Labels["release"], "stack")
	equal(t, "the PrometheusRule's label", alerts.Labels["release"], "stack")
	equal(t, "interval", monitor.Spec.Endpoints[0].Interval, "15s")
	equal(t, "rules", alerts.Spec.Groups[0].Rules, rules[1:])
	equal(t, "roles", len(objects[metav1.TypeMeta](t, documents, "ClusterRole")), 0)

	for value, want := range map[string]string{
		"monitoring.disabledAlerts={Typo}": rules[0].Alert,
		"monitoring.interval=often":        "interval",
		"monitoring.enable=true":           "enable",
	} {
		out, err := helm(t, "--set=monitoring.enabled=true", "--set="+value).CombinedOutput()
		if err == nil || !strings.Contains(string(out), want) {
			t.Errorf("%s: want an error that mentions %s, got %v: %s", value, want, err, out)
		}
	}
}

func equal[Value any](t *testing.T, what string, got, want Value) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
