package integration

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/skewsafe/skewsafe/pkg/generated/clientset/versioned"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

// gardener/gardener#1650
func TestObjectCountQuota(t *testing.T) {
	t.Parallel()
	host := controlplane.StartHost(t, "1.34")
	host.Register(t, host.StartServer(t, controlplane.ServerOptions{}))
	host.StartControllerManager(t, "--controllers=resourcequota")
	host.Apply(t, `
apiVersion: v1
kind: ResourceQuota
metadata: {name: pools, namespace: default}
spec: {hard: {`+poolCount+`: "2"}}
`)
	controlplane.Eventually(t, "the controller to count the pools", func() error {
		quota, err := host.Client.CoreV1().ResourceQuotas("default").Get(t.Context(), "pools", metav1.GetOptions{})
		if err == nil && len(quota.Status.Used) == 0 {
			return errors.New("the quota has no usage")
		}
		return err
	})
	pools := versioned.NewForConfigOrDie(host.Config()).SkewsafeV1().WorkerPools("default")
	create := func(name string, dryRun ...string) error {
		_, err := pools.Create(t.Context(), newPool(name), metav1.CreateOptions{DryRun: dryRun})
		return err
	}

	controlplane.Eventually(t, "the first pool", func() error { return create("a") })
	must(t, create("b"))
	controlplane.Eventually(t, "the quota to be full", func() error {
		if err := create("c", metav1.DryRunAll); !apierrors.IsForbidden(err) {
			return fmt.Errorf("got %w", err)
		}
		return nil
	})
	err := create("c")
	refused(t, "a third pool", err, metav1.StatusReasonForbidden)
	contains(t, "its error", fmt.Sprint(err), "exceeded quota: pools")
	host.Kubectl(t, "scale", "workerpool", "a", "--replicas=5")

	must(t, pools.Delete(t.Context(), "a", metav1.DeleteOptions{}))
	controlplane.Eventually(t, "the deletion to make room", func() error { return create("c") })

	direct := func(server *controlplane.Server, name string) (controlplane.Response, error) {
		body := fmt.Sprintf(`{"metadata":{"name":%q},"spec":{"template":{"image":"i"}}}`, name)
		const path = "/apis/skewsafe.example.com/v1/namespaces/default/workerpools"
		return controlplane.Do(t, server.Config(), http.MethodPost, path, nil, strings.NewReader(body))
	}
	wantAdmitted := func(server *controlplane.Server, warning string) {
		t.Helper()
		controlplane.Eventually(t, "a create with the warning "+warning, func() error {
			response, err := direct(server, "over-"+rand.String(5))
			if response.Code != http.StatusCreated || !strings.Contains(response.Header.Get("Warning"), warning) {
				return errors.Join(err, fmt.Errorf("got %+v", response))
			}
			return nil
		})
	}
	setRules := func(rules string) {
		host.Apply(t, "apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRole\n"+
			"metadata: {name: 'skewsafe:resource-quota'}\nrules: ["+rules+"]")
	}

	t.Log("The plugin can be disabled.")
	disabled := controlplane.ServerOptions{Flags: []string{"--disable-admission-plugins=ResourceQuota"}}
	wantAdmitted(host.StartServer(t, disabled), "")

	t.Log("A server without the permissions becomes ready, admits, and names each missing rule.")
	setRules("")
	upgraded := host.StartServer(t, controlplane.ServerOptions{})
	upgraded.AwaitLog(t, "resources: [resourcequotas], verbs: [list, watch]")
	wantAdmitted(upgraded, "resources: [resourcequotas], verbs: [list, watch]")

	t.Log("Once the server has the permissions, its next create is checked against the quota.")
	host.ApplyFiles(t, "artifacts/base/rbac.yaml")
	controlplane.Eventually(t, "the grant to take effect", func() error {
		_, err := host.TryKubectl(t, "", "get", "quota", "--as=system:serviceaccount:skewsafe:apiserver")
		return err
	})
	if response, err := direct(upgraded, "first"); response.Code != http.StatusForbidden {
		t.Errorf("got %+v and %v, want a refusal", response, err)
	}

	t.Log("A server that may only read quotas names the other rule.")
	host.Kubectl(t, "patch", "quota", "pools", "--patch", `{"spec":{"hard":{"`+poolCount+`":"1000"}}}`)
	setRules("{apiGroups: [''], resources: [resourcequotas], verbs: [list, watch]}")
	wantAdmitted(upgraded, "resources: [resourcequotas/status], verbs: [update]")

	t.Log("It enforces quotas once it has them, without a restart.")
	host.ApplyFiles(t, "artifacts/base/rbac.yaml")
	host.Kubectl(t, "patch", "quota", "pools", "--patch", `{"spec":{"hard":{"`+poolCount+`":"1"}}}`)
	controlplane.Eventually(t, "a refusal", func() error {
		if response, err := direct(upgraded, "late-"+rand.String(5)); response.Code != http.StatusForbidden {
			return errors.Join(err, fmt.Errorf("got %+v", response))
		}
		return nil
	})
}
