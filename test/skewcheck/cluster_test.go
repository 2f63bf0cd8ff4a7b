package skewcheck

import (
	"bufio"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/skewsafe/skewsafe/internal/tools/contract"
	"github.com/skewsafe/skewsafe/internal/tools/result"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

const customResource = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[1]ss.reference.example.com}
spec:
  group: reference.example.com
  scope: %[2]s
  names: {plural: %[1]ss, kind: %[3]s}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    schema: {openAPIV3Schema: {type: object, properties: {spec: {type: string}}}}
`

const bystander = `
apiVersion: reference.example.com/v1
kind: Widget
metadata: {name: bystander, namespace: skewsafe}
spec: precious
`

// resourcesAt returns the named resources of a discovery document, once the host lists them all.
func resourcesAt(t *testing.T, host *controlplane.Host, path string, names ...string) metav1.APIResourceList {
	t.Helper()
	var list metav1.APIResourceList
	controlplane.Eventually(t, "the host to serve "+path, func() error {
		response, err := controlplane.Get(t, host.Config(), path)
		if err != nil || json.Unmarshal([]byte(response.Body), &list) != nil {
			return fmt.Errorf("got %v, %w", response, err)
		}
		list.APIResources = slices.DeleteFunc(list.APIResources, func(r metav1.APIResource) bool {
			return !slices.Contains(names, r.Name)
		})
		if len(list.APIResources) < len(names) {
			return fmt.Errorf("it has only %v", list.APIResources)
		}
		return nil
	})
	return list
}

// contents describes all that a run in a cluster creates or might harm.
func contents(t *testing.T, host *controlplane.Host) string {
	t.Helper()
	var all []string
	for _, path := range []string{
		"/api/v1/namespaces", "/api/v1/configmaps", "/api/v1/serviceaccounts",
		"/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
		"/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations",
		"/apis/reference.example.com/v1/widgets", "/apis/reference.example.com/v1/gadgets",
	} {
		body, err := host.Client.Discovery().RESTClient().Get().AbsPath(path).DoRaw(t.Context())
		controlplane.Must(t, err)
		var list metav1.PartialObjectMetadataList
		controlplane.Must(t, json.Unmarshal(body, &list))
		for _, item := range list.Items {
			if strings.Contains(item.Namespace+item.Name, "skewcheck") || strings.Contains(item.Name, "bystander") {
				all = append(all, fmt.Sprint(path, " ", item.Namespace, "/", item.Name, " ", item.ResourceVersion))
			}
		}
	}
	return strings.Join(all, "\n")
}

func TestOnKubernetesItself(t *testing.T) {
	onHosts(t, hostsFor("1.34"), func(t *testing.T, minor string) {
		host := controlplane.StartHost(t, minor)
		host.Apply(t, fmt.Sprintf(customResource, "widget", "Namespaced", "Widget"))
		host.Apply(t, fmt.Sprintf(customResource, "gadget", "Cluster", "Gadget"))
		apis := []metav1.APIResourceList{
			resourcesAt(t, host, "/apis/reference.example.com/v1", "widgets", "widgets/status", "gadgets"),
			resourcesAt(t, host, "/api/v1", "configmaps"),
		}
		host.Apply(t, bystander)
		before := contents(t, host)
		wantUnchanged := func(t *testing.T) {
			t.Helper()
			if after := contents(t, host); after != before {
				t.Errorf("the cluster had:\n%s\nand has:\n%s", before, after)
			}
		}

		t.Run("an interrupt leaves nothing behind", func(t *testing.T) {
			testInterruptInCluster(t, host)
			wantUnchanged(t)
		})
		t.Run("--kubeconfig passes, and leaves nothing behind", func(t *testing.T) {
			if controlplane.Matrix {
				host.StartControllerManager(t) // its controllers act on the objects and namespaces of the run
			}
			cmd := skewcheck(t, "--kubeconfig="+host.Kubeconfig, "--group=reference.example.com", "--objects=-")
			cmd.Stdin = strings.NewReader(bystander)
			r := run(t, 0, cmd)
			r.want(t, "readiness", "NotChecked")
			r.want(t, "namespaces", "NotChecked", "no collection is deleted")
			r.wantContractKept(t, regexp.MustCompile("DeleteCollection|Restart"),
				"widgets.v1.reference.example.com", "gadgets.v1.reference.example.com")
			wantUnchanged(t)
		})
		t.Run("every rule holds for custom and built-in resources", func(t *testing.T) {
			results, err := contract.Run(t.Context(), contract.Options{
				Config: host.Config(), APIs: apis, ChangeTimeout: time.Minute, Disposable: true, Logf: t.Logf,
				Restart: func() error {
					host.Restart(t)
					return nil
				},
			})
			if err != nil || len(results) < 200 {
				t.Fatalf("got %d results, and the error %v", len(results), err)
			}
			for _, r := range results {
				if r.Outcome != result.Passed {
					t.Errorf("%+v", r)
				}
			}
		})
	})
}

// testInterruptInCluster interrupts skewcheck while it has objects in the cluster.
func testInterruptInCluster(t *testing.T, host *controlplane.Host) {
	cmd := skewcheck(t, "--kubeconfig="+host.Kubeconfig, "--group=reference.example.com")
	progress, err := cmd.StderrPipe()
	controlplane.Must(t, err)
	controlplane.Must(t, cmd.Start())
	controlplane.Eventually(t, "skewcheck to create an object", func() error {
		if now := contents(t, host); !strings.Contains(now, "gets /skewcheck-") {
			return fmt.Errorf("the cluster has:\n%s", now)
		}
		return nil
	})
	controlplane.Must(t, cmd.Process.Signal(syscall.SIGINT))
	var last string
	for lines := bufio.NewScanner(progress); lines.Scan(); {
		last = lines.Text()
		t.Log(last)
	}
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 2 || last != "error: interrupted" {
		t.Errorf("got %v, want exit code 2", err)
	}
}
