// Package skewcheck runs the command skewcheck as its users do.
package skewcheck

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

// hostReport is the documented JSON. It is declared again here, so that a change to it fails.
type hostReport struct {
	Host          string
	Outcome       string
	GroupVersions []string
	Checks        []struct {
		Check, Outcome, Reason, Message, Fix string
		Waived                               bool
	}
	Contract map[string]map[string]string
	Logs     string

	RefusedRequests []struct{ Verb, Group, Version, Resource, Reason string }
}

// want looks for a result of a check that holds all the texts.
func (r hostReport) want(t *testing.T, check, outcome string, texts ...string) {
	t.Helper()
	for _, result := range r.Checks {
		lacks := func(text string) bool { return !strings.Contains(fmt.Sprint(result), text) }
		if result.Check == check && result.Outcome == outcome && !slices.ContainsFunc(texts, lacks) {
			return
		}
	}
	t.Errorf("want %s to be %s with %q, but:\n%s", check, outcome, texts, r.notPassed())
}

func (r hostReport) notPassed() string {
	var lines []string
	for _, result := range r.Checks {
		if result.Outcome != "Passed" {
			lines = append(lines, fmt.Sprint(result))
		}
	}
	return strings.Join(lines, "\n")
}

// wantContractKept checks that the rules were tried on the resources, and that all of them passed, but for some that
// may be left unchecked.
func (r hostReport) wantContractKept(t *testing.T, unchecked *regexp.Regexp, resources ...string) {
	t.Helper()
	for _, resource := range resources {
		if rules := r.Contract[resource]; len(rules) < 60 {
			t.Errorf("%s has only the rules %v", resource, rules)
		}
		for rule, outcome := range r.Contract[resource] {
			if outcome != "Passed" && (outcome != "NotChecked" || unchecked == nil || !unchecked.MatchString(rule)) {
				t.Fatalf("%s is %s for %s:\n%s", rule, outcome, resource, r.notPassed())
			}
		}
	}
}

// command returns skewcheck for one host. It runs outside the repository, and its temporary files go to its Dir.
func command(t *testing.T, minor string, args ...string) *exec.Cmd {
	t.Helper()
	controlplane.Binary(t, minor, "kube-apiserver")
	return skewcheck(t, append([]string{"--hosts=" + minor}, args...)...)
}

func skewcheck(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	flags := []string{"--timeout=" + (2 * controlplane.Timeout).String(), "-o", "json"}
	cmd := exec.CommandContext(t.Context(), controlplane.Build(t, "./cmd/skewcheck"), append(flags, args...)...)
	cmd.Dir = t.TempDir()
	cmd.Env = append(os.Environ(), "TMPDIR="+cmd.Dir)
	return cmd
}

func run(t *testing.T, wantCode int, cmd *exec.Cmd) hostReport {
	t.Helper()
	var progress strings.Builder
	cmd.Stderr = &progress
	out, _ := cmd.Output()
	var report struct{ Hosts []hostReport }
	if err := json.Unmarshal(out, &report); err != nil || cmd.ProcessState.ExitCode() != wantCode {
		t.Fatalf("got %s, want exit code %d:\n%s%s", cmd.ProcessState, wantCode, &progress, out)
	}
	t.Log(&progress)
	return report.Hosts[0]
}

func wantEmpty(t *testing.T, dir string) {
	t.Helper()
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
}

// hostsFor returns the one host of the quick tier, or under the tag matrix the oldest, the newest and two between.
func hostsFor(quick string) []string {
	if controlplane.Matrix {
		return []string{"1.22", "1.29", "1.34", controlplane.Current}
	}
	return []string{quick}
}

func onHosts(t *testing.T, minors []string, test func(t *testing.T, minor string)) {
	t.Parallel()
	for _, minor := range minors {
		t.Run(minor, func(t *testing.T) {
			t.Parallel()
			test(t, minor)
		})
	}
}

func inRepository(t *testing.T, flag, path string) string {
	return flag + "=" + filepath.Join(controlplane.Root(t), path)
}

func TestOurServerPassesUnderTheShippedRBAC(t *testing.T) {
	onHosts(t, hostsFor("1.28"), func(t *testing.T, minor string) {
		cmd := command(t, minor, inRepository(t, "--manifests", "artifacts/base"),
			inRepository(t, "--objects", "artifacts/examples"), "--", controlplane.Build(t, controlplane.Skewsafe),
			"--min-compatibility-version=skewsafe=1.3") // or WorkerClasses cannot be created
		r := run(t, 0, cmd)
		for _, check := range strings.Fields("manifests readiness request discovery openapi user list watch " +
			"watchlist write controllers namespaces contract requests") {
			r.want(t, check, "Passed")
		}
		r.wantContractKept(t, nil, "workerpools.v1.skewsafe.example.com", "workerpools.v1beta1.skewsafe.example.com",
			"workerclasses.v1.skewsafe.example.com")
		wantEmpty(t, cmd.Dir)
	})
}

func TestUpstreamSampleFailsAndTheFixWorks(t *testing.T) {
	t.Parallel()
	sample := controlplane.Build(t, controlplane.SampleAPIServer)
	r := run(t, 1, command(t, "1.28", "--", sample))
	fix := []string{
		"--enable-priority-and-fairness=false",
		"--disable-admission-plugins=MutatingAdmissionPolicy,ValidatingAdmissionPolicy",
	}
	r.want(t, "readiness", "Failed", "needs flowcontrol v1, and this host serves v1beta3", strings.Join(fix, " "))
	r.want(t, "requests", "Failed", "flowcontrol.apiserver.k8s.io/v1 flowschemas")
	r.want(t, "list", "NotChecked", "not ready")
	for _, name := range []string{"server.log", "audit.log"} {
		log, err := os.ReadFile(filepath.Join(r.Logs, name))
		if !strings.Contains(strings.ToLower(string(log)), "flowschema") {
			t.Errorf("%s does not show the cause: %v", name, err)
		}
	}

	// With the fix, only a flag that makes the server ignore orphaning breaks the contract.
	args := slices.Concat([]string{"--waive=DeleteOrphan", "--", sample, "--enable-garbage-collector=false"}, fix)
	r = run(t, 0, command(t, "1.28", args...))
	r.want(t, "write", "Passed")
	r.want(t, "contract", "Failed", "DeleteOrphan", `"propagationPolicy":"Orphan"`, "A custom resource holds",
		"--cascade=orphan", "--enable-garbage-collector", "true}")
}

const viewer = `
apiVersion: v1
kind: ServiceAccount
metadata: {name: fixture, namespace: shop}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: fixture}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects: [{kind: ServiceAccount, name: fixture, namespace: shop}]
`

const faultyManifests = `
---
{apiVersion: apiregistration.k8s.io/v1beta1, kind: APIService, metadata: {name: v1.fixture.example.com},
  spec: {group: fixture.example.com, version: v1, service: {namespace: shop, name: api}}}
---
{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v2.fixture.example.com},
  spec: {group: fixture.example.com, version: v2, service: {namespace: shop, name: api},
    groupPriorityMinimum: 1, versionPriority: 1}}
---
{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.other.example.com},
  spec: {group: other.example.com, version: v1, service: {namespace: shop, name: other},
    groupPriorityMinimum: 1, versionPriority: 1}}
---
{apiVersion: apps/v1, kind: Deploymnet, metadata: {name: api}}
---
{apiVersion: v1, kind: Service, metadata: {name: misspelt}, spec: {selectr: {a: b}, ports: [{port: 443}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: sound}, spec: {clusterIP: 10.96.0.53, ports: [{port: 443}]}}
---
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: api}}
`

func TestRefusedRequestsAndABrokenAPI(t *testing.T) {
	t.Parallel()
	cmd := command(t, "1.34", append([]string{"--manifests=-"}, fixture("list", "slash",
		"/api/v1/pods", // permitted by an aggregated role
		"/api/v1/namespaces/shop/configmaps/missing",
		"/apis/flowcontrol.apiserver.k8s.io/v1beta1", // discovery
		"/api/v1/secrets",
		"/apis/flowcontrol.apiserver.k8s.io/v1beta1/flowschemas?resourceVersion=0",
	)...)...)
	cmd.Stdin = strings.NewReader(viewer + faultyManifests)
	r := run(t, 1, cmd)
	r.want(t, "manifests", "Failed", "does not serve apiregistration.k8s.io/v1beta1 APIService, but", "k8s.io/v1 ")
	r.want(t, "manifests", "Failed", "NotServed", "v2.fixture.example.com")
	r.want(t, "manifests", "Failed", "apps/v1 Deploymnet", "misspelt")
	r.want(t, "manifests", "Failed", "the Service misspelt", `unknown field "spec.selectr"`)
	r.want(t, "manifests", "NotChecked", "Certificate.cert-manager.io")
	if all := fmt.Sprint(r.Checks); strings.Contains(all, "sound") || strings.Contains(all, "other.example.com") {
		t.Errorf("an object that is in order is blamed: %s", all)
	}
	const want = "[{list flowcontrol.apiserver.k8s.io v1beta1 flowschemas VersionNotServed} " +
		"{list  v1 secrets NotPermitted}]"
	if got := fmt.Sprint(r.RefusedRequests); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	r.want(t, "readiness", "Passed")
	r.want(t, "requests", "Failed", "NotPermitted", "list v1 secrets", "shop/fixture")
	r.want(t, "requests", "Failed", "VersionNotServed")
	r.want(t, "list", "Failed", "the database is gone")
	r.want(t, "openapi", "Failed", "BrokenOpenAPI")
}

func TestWhatIsWaivedOrCannotBeCheckedDoesNotFail(t *testing.T) {
	t.Parallel()
	program := fixture("kubelet", "/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas")
	r := run(t, 0, command(t, "1.28", append([]string{"--waive=kubelet-scraped"}, program...)...))
	r.want(t, "readiness", "Failed", "kubelet-scraped", "true}")
	r.want(t, "list", "Passed")
	r.want(t, "watch", "NotChecked")
	r.want(t, "write", "NotChecked")
	r.want(t, "contract", "NotChecked", "read-only")
	r.want(t, "requests", "Warning", "falls back")
}

func TestServerThatListsNoGroupAndThenCrashes(t *testing.T) {
	t.Parallel()
	r := run(t, 1, command(t, "1.34", fixture("no-groups", "crash")...))
	r.want(t, "request", "Failed", "NoGroups", "404")
	r.want(t, "readiness", "Failed", "Exited", "exit status 1", "the license has expired")
	r.want(t, "requests", "NotChecked")
}

func TestInterruptLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	started := filepath.Join(t.TempDir(), "started")
	const script = `[ "$2" != --help ] || exit; trap '' INT TERM; sh -c 'sleep 600; :' "$TMPDIR" & touch "$1"; wait`
	cmd := command(t, "1.34", "--", "sh", "-c", script, "{port}", started)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	// kube-apiserver and the server's child both have the temporary directory in their arguments.
	running := func() int {
		out, err := exec.Command("ps", "-A", "-ww", "-o", "args=").Output()
		if err != nil {
			t.Fatal(err)
		}
		lines := strings.Split(string(out), "\n")
		return len(slices.DeleteFunc(lines, func(line string) bool { return !strings.Contains(line, cmd.Dir) }))
	}
	controlplane.Eventually(t, "the server to start", func() error {
		if _, err := os.Stat(started); err != nil || running() < 2 {
			return errors.New("it has not")
		}
		return nil
	})
	if err := cmd.Process.Signal(syscall.SIGINT); err != nil {
		t.Fatal(err)
	}
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 2 {
		t.Errorf("got %v, want exit code 2", err)
	}
	controlplane.Eventually(t, "the processes to end", func() error {
		if n := running(); n > 0 {
			return fmt.Errorf("%d still run", n)
		}
		return nil
	})
	wantEmpty(t, cmd.Dir)
}

func TestActionPassesItsInputsAsText(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	summary, stub := filepath.Join(dir, "summary"), filepath.Join(dir, "skewcheck")
	controlplane.Must(t, os.WriteFile(stub, []byte("#!/bin/sh\nprintf '<%s>' \"$@\"; exit 1"), 0o700))
	for want, inputs := range map[string][]string{
		"<--hosts=1.34><--timeout=3m><--objects=a b><--objects=c><--waive=x>" +
			"<--><./server><two words $(id) *><{port}>": {
			"INPUT_HOSTS=1.34", "INPUT_TIMEOUT=3m", "INPUT_PROGRAM=./server", "INPUT_OBJECTS=a b\nc", "INPUT_WAIVE=x",
			"INPUT_ARGS=two words $(id) *\r\n\n{port}\n",
		},
		"<--kubeconfig=k><--group=example.com>": {"INPUT_KUBECONFIG=k", "INPUT_GROUP=example.com"},
	} {
		action := exec.Command(filepath.Join(controlplane.Root(t), ".github/actions/skewcheck/run.sh"))
		action.Env = slices.Concat(os.Environ(), inputs,
			[]string{"SKEWCHECK=" + stub, "LOG_DIR=logs", "GITHUB_STEP_SUMMARY=" + summary})
		if out, _ := action.CombinedOutput(); action.ProcessState.ExitCode() != 1 {
			t.Errorf("got %s:\n%s", action.ProcessState, out)
		}
		controlplane.WantText(t, controlplane.ReadFile(t, summary), "    <--log-dir=logs>"+want+"\n")
	}
}
