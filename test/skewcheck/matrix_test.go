//go:build matrix

package skewcheck

import (
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

func TestTheOwnStorageExampleKeepsTheContract(t *testing.T) {
	onHosts(t, hostsFor(""), func(t *testing.T, minor string) {
		r := run(t, 0, command(t, minor, inRepository(t, "--manifests", "examples/own-storage/rbac.yaml"),
			"--", controlplane.Build(t, controlplane.OwnStorageExample)))
		r.wantContractKept(t, nil, "notes.v1.notes.example.com")
	})
}

func TestUpstreamSampleKeepsTheContract(t *testing.T) {
	t.Parallel()
	r := run(t, 0, command(t, controlplane.Current, "--", controlplane.Build(t, controlplane.SampleAPIServer)))
	r.want(t, "contract", "Warning", "Protobuf", "406")
	for _, rules := range r.Contract {
		delete(rules, "Protobuf") // the next test confirms that warning
	}
	r.wantContractKept(t, nil, "flunders.v1beta1.wardle.example.com", "fischers.v1alpha1.wardle.example.com")
}

// The namespace controller uses this client.
func TestUpstreamSampleFailsTheMetadataClientOnce(t *testing.T) {
	t.Parallel()
	host := controlplane.StartHost(t, controlplane.Current)
	server := host.StartServer(t, controlplane.ServerOptions{Program: controlplane.SampleAPIServer})
	host.Register(t, server, "v1beta1.wardle.example.com")
	host.Apply(t, "apiVersion: wardle.example.com/v1beta1\nkind: Flunder\nmetadata: {name: a, namespace: default}")
	resource := schema.GroupVersionResource{Group: "wardle.example.com", Version: "v1beta1", Resource: "flunders"}
	flunders := metadata.NewForConfigOrDie(host.Config()).Resource(resource).Namespace("default")
	first := flunders.DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{})
	second := flunders.DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{})
	if !apierrors.IsNotAcceptable(first) || second != nil {
		t.Errorf("got %v and then %v, want 406 and then success", first, second)
	}
}

func TestTheThreeFaultsAreFoundWithBothFixes(t *testing.T) {
	t.Parallel()
	r := run(t, 1, command(t, controlplane.Current, "--", controlplane.Build(t, controlplane.MemoryAPIServer)))
	r.want(t, "watchlist", "Failed", "initial-events-end", "pkg/clientcompat")
	r.want(t, "openapi", "Failed", "OpenAPIModelName", "pkg/clientcompat")
	r.want(t, "namespaces", "Failed", "Generate protobuf code", "pkg/clientcompat")
	r.want(t, "contract", "Failed", "Protobuf", "pkg/clientcompat")
}

func TestAReadinessCheckOfTheServersOwnFailsUnlessWaived(t *testing.T) {
	t.Parallel()
	r := run(t, 1, command(t, "1.25", append([]string{"--timeout=90s"}, fixture("kubelet")...)...))
	r.want(t, "readiness", "Failed", "NotReady", "--waive=kubelet-scraped")
	r.want(t, "list", "Passed")
}

func TestAWaiverDoesNotPassWhatWasNeverChecked(t *testing.T) {
	t.Parallel()
	r := run(t, 2, command(t, "1.34", "--waive=Exited", "--", "true", "{port}"))
	r.want(t, "readiness", "Failed", "Exited")
	r.want(t, "contract", "NotChecked", "not ready")
}

func TestAServerThatNeedsAPod(t *testing.T) {
	t.Parallel()
	const script = `[ "$1" = --help ] || echo "unable to load in-cluster configuration"; exit 1`
	cmd := command(t, "1.34", "--", "sh", "-c", script, "{port}")
	out, _ := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != 2 || !strings.Contains(string(out), "--kubeconfig=PATH --group=GROUP") {
		t.Errorf("got %s:\n%s", cmd.ProcessState, out)
	}
}

func TestAServerWithAnotherIdentity(t *testing.T) {
	t.Parallel()
	cmd := command(t, "1.34", slices.Concat([]string{"--manifests=-"}, fixture("/api/v1/secrets"))...)
	cmd.Stdin = strings.NewReader(`
apiVersion: apps/v1
kind: Deployment
metadata: {name: api, namespace: shop}
spec:
  selector: {matchLabels: {app: api}}
  template:
    metadata: {labels: {app: api}}
    spec:
      automountServiceAccountToken: false
      containers: [{name: api, image: api, securityContext: {privileged: true}}]
`)
	r := run(t, 0, cmd)
	r.want(t, "manifests", "Passed")
	r.want(t, "requests", "NotChecked", "RBAC was not checked", "mounts no ServiceAccount token")
}

func TestServerThatHangs(t *testing.T) {
	t.Parallel()
	for name, program := range map[string][]string{
		"at its start":     {"--", "sh", "-c", `[ "$1" = --help ] || sleep 600`, "{port}"},
		"once it is ready": fixture("hang"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := run(t, 1, command(t, "1.34", append([]string{"--timeout=6s"}, program...)...))
			r.want(t, "readiness", "Failed", "NoAnswer", "--timeout")
			r.want(t, "list", "NotChecked")
		})
	}
}

func TestManifestsThatTheHostRejects(t *testing.T) {
	t.Parallel()
	cmd := command(t, "1.34", append([]string{"--manifests=-"}, fixture()...)...)
	cmd.Stdin = strings.NewReader(strings.Replace(viewer, "k8s.io/v1", "k8s.io/v1beta1", 1))
	r := run(t, 1, cmd)
	r.want(t, "manifests", "Failed", "ManifestsRefused", "v1beta1")
	r.want(t, "requests", "NotChecked")
}
