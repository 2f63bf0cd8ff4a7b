package skewcheck

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/skewsafe/skewsafe/internal/tools/checks"
	"github.com/skewsafe/skewsafe/internal/tools/contract"
	"github.com/skewsafe/skewsafe/internal/tools/harness"
	"github.com/skewsafe/skewsafe/internal/tools/manifests"
	"github.com/skewsafe/skewsafe/internal/tools/result"
)

// The reasons that skewcheck adds to those of package checks.
const (
	exited   result.Reason = "Exited"
	noAnswer result.Reason = "NoAnswer"
	noGroups result.Reason = "NoGroups"
)

// A checker holds the settings that are the same for every host.
type checker struct {
	program   program
	manifests manifests.Set
	examples  []*unstructured.Unstructured
	waivers   result.Waivers
	timeout   time.Duration
	logDir    string
}

func (c *checker) checkHost(t harness.T, hostName string) hostReport {
	began := time.Now()
	t.Logf("%s: starting kube-apiserver", hostName)
	audit := newAuditLog(t, c.manifests.UserName())
	// Clusters allow privileged containers, and the manifests may have one.
	host := harness.StartHost(t, hostName, []string{startEtcd(t)}, append(audit.flags(), "--allow-privileged")...)
	version, err := host.Client.Discovery().ServerVersion()
	harness.Must(t, err)
	r := hostReport{Host: hostName, Version: version.GitVersion}
	logs := map[string]string{}

	judged, installed := c.manifests.Install(t, host)
	r.add(judged...)
	if installed {
		t.Logf("%s: starting the server as %s", hostName, c.manifests.UserName())
		s := c.startServer(t, host, audit, began)
		c.checkServer(t, s, &r)
		logs["server.log"] = s.earlierLog + s.Logs()
	} else {
		r.abandon("the server was not started", append([]string{checks.Readiness, requestsCheck}, apiChecks...)...)
	}
	// After an interrupt or a crash of the host, failed checks say nothing about the server.
	harness.Must(t, t.Context().Err())
	if !host.Running() {
		t.Fatalf("kube-apiserver %s ended with %s:\n%s", hostName, host.State(), host.Tail())
	}

	r.conclude(c.waivers)
	if r.Outcome != result.Passed {
		logs["kube-apiserver.log"] = host.Logs()
		logs["audit.log"] = string(audit.read(t))
		r.Logs = c.keepLogs(t, hostName, logs)
	}
	t.Logf("%s: %s in %s", hostName, r.Outcome, time.Since(began).Round(time.Second))
	return r
}

func (c *checker) startServer(t harness.T, host *harness.Host, audit auditLog, began time.Time) *server {
	account := c.manifests.Account
	serving := host.CA.Serving(t)
	values := placeholders{
		port:       harness.FreePort(t),
		kubeconfig: harness.WriteKubeconfig(t, host.TokenConfig(t, account.Namespace, account.Name)),
		cert:       serving.CertFile,
		key:        serving.KeyFile,
		dir:        harness.TempDir(t),
	}
	if c.program.uses("{etcd}") {
		values.etcd = startEtcd(t)
	}
	s := &server{
		program: c.program,
		values:  values,
		host:    host,
		audit:   audit,
		budget:  newBudget(c.timeout, time.Since(began)),
	}
	s.start(t)
	return s
}

func (c *checker) checkServer(t harness.T, s *server, r *hostReport) {
	ctx, cancel := context.WithDeadline(t.Context(), s.budget.checksEnd())
	defer cancel()
	readiness := s.awaitReadiness(ctx, t, c.waivers)
	if slices.ContainsFunc(readiness, c.stopsChecks) {
		r.abandon("the server is not ready", apiChecks...)
	} else {
		t.Logf("%s: checking the server's API", r.Host)
		apis := s.checkAPI(ctx, t, c.manifests, r)
		harness.Must(t, c.checkContract(ctx, t, r, contract.Options{
			Config:        s.host.Config(),
			APIs:          apis,
			ChangeTimeout: s.budget.changeTimeout(),
			Disposable:    true,
			Restart:       func() error { return s.restart(ctx, t) },
		}))
		r.skipRest("the server has no resource to which the check applies", apiChecks...)
		readiness = s.recheckReadiness(t)
	}
	r.Checks = append(r.Checks, readiness...)
	s.checkRequests(t, c.manifests, r)
}

// stopsChecks reports whether the other checks would only repeat a failure of readiness.
func (c *checker) stopsChecks(r result.Result) bool {
	down := r.Reason == exited || r.Reason == noAnswer
	return down || r.Outcome == result.Failed && !r.ServerSpecific && len(matchingWaivers(c.waivers, r)) == 0
}

// keepLogs writes files into a directory that outlives the run, and returns its path.
func (c *checker) keepLogs(t harness.T, hostName string, logs map[string]string) string {
	if c.logDir == "" {
		var err error
		c.logDir, err = os.MkdirTemp("", "skewcheck-logs-")
		harness.Must(t, err)
	}
	dir := filepath.Join(c.logDir, hostName)
	harness.Must(t, os.MkdirAll(dir, 0o755))
	for name, log := range logs {
		harness.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(log), 0o600))
	}
	return dir
}
