package install

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/skewsafe/skewsafe/internal/tools/doctor"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

type faults = map[string]http.HandlerFunc

// A diagnosis is what the doctor must find for a fake.
type diagnosis struct {
	fake
	args string
	// want has every finding that is not OK, as "Severity Reason".
	want []string
	// says and never are parts of those findings, or of the missing RBAC.
	says, never []string
}

func (d diagnosis) check(t *testing.T, c *cluster) {
	t.Helper()
	controlplane.Eventually(t, "the diagnosis of "+d.name, func() error {
		server, err := examine(t, c.Host, d.apiService()+" "+d.args, d.want...)
		if err != nil {
			return err
		}
		said := server.MissingRBAC + server.UpgradeRBAC
		for _, f := range server.Findings {
			if f.Severity != doctor.OK {
				said += fmt.Sprintf("%s %s: %s\n    %s\n", f.Severity, f.Reason, f.Message, f.Hint)
			}
		}
		for _, part := range slices.Concat(d.says, d.never) {
			if strings.Contains(said, part) != slices.Contains(d.says, part) {
				return fmt.Errorf("wrong about %q:\n%s", part, said)
			}
		}
		t.Log(said)
		return nil
	})
}

// checkAll adds the fakes, which run until t ends, and returns when each has been checked.
func (c *cluster) checkAll(t *testing.T, name string, tables ...[]diagnosis) {
	all := slices.Concat(tables...)
	for _, d := range all {
		c.add(t, d.fake)
	}
	c.check(t, name, all)
}

func (c *cluster) check(t *testing.T, name string, all []diagnosis) {
	t.Run(name, func(t *testing.T) {
		for _, d := range all {
			t.Run(d.name, func(t *testing.T) {
				t.Parallel()
				d.check(t, c)
			})
		}
	})
}

func testFindings(t *testing.T) {
	t.Parallel()
	c := startCluster(t, "1.34")
	healthy := diagnosis{fake: fake{name: "healthy"}, never: []string{"kind:"}}
	c.add(t, healthy.fake)
	t.Run("a healthy server is clean", func(t *testing.T) {
		healthy.check(t, c)
		out, _, code := skewsafe(c.Host, "doctor")
		rbac, _, _ := skewsafe(c.Host, "doctor", "-o=rbac")
		if code != 0 || rbac != "" || !strings.HasSuffix(out, "The checks found no problem.\n") {
			t.Errorf("exit code %d:\n%s%s", code, out, rbac)
		}
		t.Log("\n" + out)
	})
	t.Run("callers", func(t *testing.T) { testCallers(t, c, healthy.fake) })
	t.Run("a slow server", func(t *testing.T) { testSlowServer(t, c) })

	c.checkAll(t, "available", clientFaults(), readinessFaults(), degradedFaults(), callerFaults())
	testGrants(t, c)
	// Once any server has no OpenAPI document, the host merges them all again for each request. So those come last.
	testOpenAPIFaults(t, c)
	c.checkAll(t, "unavailable", workloadFaults(), routeFaults(t))
	t.Run("an open connection does not hide a replica's certificate", func(t *testing.T) {
		f := fake{name: "two-replicas", pods: []string{readyPod, readyPod}}
		f.second = c.serve(t, fake{name: f.name, certifiedAs: "localhost"})
		f.addr = controlplane.StartProxy(t, c.serve(t, f), f.second).Addr()
		c.wantCertificateEveryTime(t, f)
	})
	t.Run("the healthy server is clean among the broken ones", func(t *testing.T) { healthy.check(t, c) })
}

func testCallers(t *testing.T, c *cluster, healthy fake) {
	c.Apply(t, `
{apiVersion: v1, kind: ServiceAccount, metadata: {name: operator, namespace: default}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: operator}
rules: [{apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: operator}
subjects: [{kind: ServiceAccount, name: operator, namespace: default}]`)
	config := c.TokenConfig(t, "default", "operator")

	t.Log("What the caller may not do is reported as skipped, and is not held against the server.")
	diagnosis{
		fake: healthy, args: "--kubeconfig=" + controlplane.WriteKubeconfig(t, config), want: []string{"Skipped"},
		says: []string{
			`cannot get resource "services"`, `cannot list resource "widgets"`, `cannot create resource "widgets"`,
		},
	}.check(t, c)

	t.Log("A broken document for which no server is at fault is a warning.")
	config.Host = controlplane.StartHTTPProxy(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.Contains(r.Header.Get("Accept"), "proto-openapi") {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		next.ServeHTTP(w, r)
	}, c.Host).URL
	diagnosis{
		fake: healthy, args: "--kubeconfig=" + controlplane.WriteKubeconfig(t, config),
		want: []string{"Skipped", "Warning ClusterOpenAPI"},
	}.check(t, c)
}

// testSlowServer has a server with many resources whose lists never end.
func testSlowServer(t *testing.T, c *cluster) {
	var resources []string
	for n := range 200 {
		resources = append(resources, strings.Replace(widgets, "widgets", fmt.Sprintf("widgets%d", n), 1))
	}
	var mu sync.Mutex
	var requests int
	counted := func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		requests++
		mu.Unlock()
		hang(w, r)
	}
	slow := fake{name: "slow", faults: faults{
		"discovery": resourceList("slow", resources...), "list": counted, "namespace list": counted, "POST": counted,
	}}
	c.add(t, slow)
	waitForAnswer(t, c.Host, "/apis/slow.example.com/v1")

	controlplane.Eventually(t, "a report on both servers", func() error {
		mu.Lock()
		requests = 0
		mu.Unlock()
		out, errOut, code := skewsafe(c.Host, "doctor", "-o=json", "--request-timeout=5s")
		var report doctor.Report
		if err := json.Unmarshal([]byte(out), &report); err != nil || code != 1 || len(report.Servers) != 2 {
			return fmt.Errorf("exit code %d: %s%s", code, out, errOut)
		}
		mu.Lock()
		defer mu.Unlock()
		// Each check gives up after its first requests: four, four and three.
		if requests > 11 {
			t.Fatalf("the slow server got %d requests that it did not answer", requests)
		}
		got := findingsOf(report.Servers[1])
		if len(findingsOf(report.Servers[0])) > 0 || !slices.Contains(got, "Problem ListFailed") ||
			!strings.Contains(out, "timed out after 5s") || !strings.Contains(out, "only the first 50 are checked") {
			return fmt.Errorf("the report is: %s", out)
		}
		return nil
	})
}
