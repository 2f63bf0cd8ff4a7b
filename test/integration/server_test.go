package integration

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

func TestAuditLogAndMetricsRecordAWrite(t *testing.T) {
	onEachHost(t, func(t *testing.T, c *cluster) {
		policy := filepath.Join(t.TempDir(), "policy.yaml")
		must(t, os.WriteFile(policy, []byte(`{"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "Request", "verbs": ["create"]}]}`), 0o600))
		server, pools := c.startOwnServer(t, "--audit-policy-file="+policy, "--audit-log-path=-")
		_, err := pools.Create(t.Context(), newPool("audited"), metav1.CreateOptions{})
		must(t, err)
		waitForLog(t, server.Process, `"stage":"ResponseComplete"`, `"username":"admin"`, `"name":"audited"`, `"image":"worker:1"`, `"code":201`)

		response, err := controlplane.Get(t, server.Config(), "/metrics")
		must(t, err)
		contains(t, "/metrics", response.Body,
			`apiserver_request_total{code="201",component="apiserver",dry_run="",group="skewsafe.example.com",resource="workerpools",scope="resource",subresource="",verb="POST",version="v1"} 1`,
			"apiserver_flowcontrol_dispatched_requests_total{", "etcd_request_duration_seconds_count{", "apiserver_audit_event_total")
	})
}

func TestShutdownFinishesRequestsAndLeavesTheRecord(t *testing.T) {
	onEachHost(t, func(t *testing.T, c *cluster) {
		server, pools := c.startOwnServer(t, "-v=1")
		watcher, err := pools.Watch(t.Context(), metav1.ListOptions{})
		must(t, err)
		defer watcher.Stop()

		// This write is larger than HTTP/2's window, so it ends only once the server is handling the request.
		body, send := io.Pipe()
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, server.Config().Host+c.poolsPath(), body)
		must(t, err)
		client, err := rest.HTTPClientFor(server.Config())
		must(t, err)
		answer := make(chan string, 1)
		go func() {
			response, err := client.Do(request)
			if err != nil {
				answer <- err.Error()
				return
			}
			_ = response.Body.Close()
			answer <- response.Status
		}()
		_, err = io.WriteString(send, "{"+strings.Repeat(" ", 2<<20))
		must(t, err)

		server.Signal(syscall.SIGTERM)
		waitForLog(t, server.Process, "NotAcceptingNewRequest")
		_, err = io.WriteString(send, `"metadata": {"name": "late"}, "spec": {"template": {"image": "i"}}}`)
		must(t, err)
		must(t, send.Close())
		equal(t, "the answer to the request in flight", <-answer, "201 Created")
		equal(t, "exit code", server.Wait(t), 0)
		equal(t, "members left in etcd", c.countKeys(t, "/"+c.namespace+"/_storageversion/skewsafe.example.com/members/"), 0)
	})
}

func TestGoInstallGivesABinaryThatRuns(t *testing.T) {
	t.Parallel()
	root, elsewhere, bin := controlplane.Root(t), t.TempDir(), t.TempDir()
	install := exec.CommandContext(t.Context(), "sh", "-ec", `cp -R go.mod go.sum cmd internal pkg "$0"; cd "$0"; go install -ldflags=-w ./cmd/skewsafe-apiserver`, elsewhere)
	install.Dir, install.Env = root, append(os.Environ(), "GOBIN="+bin, "GOWORK=off")
	if out, err := install.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	must(t, os.RemoveAll(elsewhere))
	binary := filepath.Join(bin, "skewsafe-apiserver")

	version := controlplane.StartProcess(t, binary, "--version")
	equal(t, "exit code of --version", version.Wait(t), 0)
	contains(t, "--version", version.Logs(), "skewsafe-apiserver version 1.3", "k8s.io/apiserver v0.")
	controlplane.SharedHost(t, "1.28").StartServer(t, controlplane.ServerOptions{Program: binary, Flags: []string{"--etcd-prefix=/installed"}})
}

func TestExactlyOneStoreIsRequired(t *testing.T) {
	t.Parallel()
	for _, flags := range [][]string{nil, {"--etcd-servers=http://127.0.0.1:1", "--embedded-etcd-dir=" + t.TempDir()}} {
		process := controlplane.StartProcess(t, controlplane.Build(t, controlplane.Skewsafe), flags...)
		equal(t, fmt.Sprint("exit code with ", flags), process.Wait(t), 1)
		contains(t, "the error", process.Logs(), "exactly one of --etcd-servers", "--embedded-etcd-dir")
	}
}
