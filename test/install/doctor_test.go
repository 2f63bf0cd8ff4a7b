package install

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/skewsafe/skewsafe/internal/tools/doctor"
	"github.com/skewsafe/skewsafe/internal/tools/plugin"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

const (
	wardle   = "v1alpha1.wardle.example.com"
	ofSample = wardle + " --service-account=wardle/apiserver"
	ofOurs   = controlplane.V1beta1 + " --service-account=skewsafe/apiserver"
)

// skewsafe runs the plugin, and returns what it printed and its exit code.
func skewsafe(h *controlplane.Host, args ...string) (stdout, stderr string, code int) {
	streams, _, out, errOut := genericiooptions.NewTestIOStreams()
	code = plugin.Run(append([]string{"--kubeconfig=" + h.Kubeconfig}, args...), streams)
	return out.String(), errOut.String(), code
}

// findingsOf returns the findings other than OK, each "Severity Reason".
func findingsOf(server *doctor.Server) []string {
	var findings []string
	for _, finding := range server.Findings {
		if finding.Severity != doctor.OK {
			findings = append(findings, strings.TrimSpace(string(finding.Severity)+" "+finding.Reason))
		}
	}
	slices.Sort(findings)
	return slices.Compact(findings)
}

func onlyServer(out string) (*doctor.Server, error) {
	var report doctor.Report
	if err := json.Unmarshal([]byte(out), &report); err != nil || len(report.Servers) != 1 {
		return nil, fmt.Errorf("this is not a report on one server: %s", out)
	}
	return report.Servers[0], nil
}

// examine runs the doctor on one server. It returns an error unless findingsOf gives those wanted.
func examine(t *testing.T, h *controlplane.Host, args string, want ...string) (*doctor.Server, error) {
	t.Helper()
	out, errOut, code := skewsafe(h, strings.Fields("doctor -o json "+args)...)
	server, err := onlyServer(out)
	if err != nil {
		return nil, fmt.Errorf("exit code %d: %w: %s", code, err, errOut)
	}
	report := doctor.Report{Servers: []*doctor.Server{server}}
	if wantCode := min(report.Count(doctor.Problem), 1); code != wantCode {
		t.Fatalf("exit code %d, want %d: %s", code, wantCode, out)
	}
	if got := findingsOf(server); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		return nil, fmt.Errorf("got %v, want %v: %+v", got, want, server.Findings)
	}
	provoked.add(server.Findings)
	return server, nil
}

// diagnose repeats examine until it succeeds.
func diagnose(t *testing.T, h *controlplane.Host, args string, want ...string) (server *doctor.Server) {
	t.Helper()
	controlplane.Eventually(t, "the diagnosis", func() (err error) {
		server, err = examine(t, h, args, want...)
		return err
	})
	return server
}

func findingOf(server *doctor.Server, reason string) doctor.Finding {
	i := slices.IndexFunc(server.Findings, func(f doctor.Finding) bool { return f.Reason == reason })
	return server.Findings[i]
}

// startSample runs upstream's sample-apiserver under the ServiceAccount and RBAC that upstream ships.
func startSample(t *testing.T, h *controlplane.Host, hostURL string, flags ...string) *controlplane.Server {
	t.Helper()
	module := controlplane.SampleSource(t)
	for _, name := range []string{"ns", "sa", "rbac", "rbac-bind", "auth-delegator", "auth-reader"} {
		h.ApplyFiles(t, filepath.Join(module, "artifacts/example", name+".yaml"))
	}
	s := h.StartServer(t, controlplane.ServerOptions{
		Program: controlplane.SampleAPIServer, ServiceAccount: "wardle/apiserver",
		HostURL: hostURL, NoWait: true, Flags: flags,
	})
	h.Register(t, s, wardle)
	return s
}

// A sampleFinding is why upstream's sample is not ready on a host, with text that the message must and must not have.
type sampleFinding struct {
	reason     string
	names, not []string
}

func testHostWithoutFlowControlV1(t *testing.T) {
	testSampleAndOurs(t, map[string]sampleFinding{
		"1.28": {
			reason: "VersionNotServed",
			names: []string{
				"flowschemas (v1beta3)",
				"validatingadmissionpolicies (not served)",
				"mutatingadmissionpolicies (not served)",
			},
		},
	})
}

func testSampleAndOurs(t *testing.T, byMinor map[string]sampleFinding) {
	t.Parallel()
	for minor, want := range byMinor {
		t.Run(minor, func(t *testing.T) {
			t.Parallel()
			h := controlplane.StartHost(t, minor)
			h.Register(t, h.StartServer(t, controlplane.ServerOptions{}))
			ours := diagnose(t, h, "--service-account=skewsafe/apiserver")
			if ours.MissingRBAC+ours.UpgradeRBAC != "" {
				t.Errorf("ours is told to grant:\n%s%s", ours.MissingRBAC, ours.UpgradeRBAC)
			}

			sample := startSample(t, h, "")
			server := diagnose(t, h, ofSample, "Problem AdmissionNotReady", "Problem "+want.reason)
			message := findingOf(server, want.reason).Message
			for _, name := range slices.Concat(want.names, want.not) {
				if strings.Contains(message, name) != slices.Contains(want.names, name) {
					t.Errorf("%q is wrong about %q", message, name)
				}
			}
			if minor != controlplane.Current {
				if server.MissingRBAC != "" || !strings.Contains(server.UpgradeRBAC, "mutatingadmissionpolicies") {
					t.Errorf("missing now:\n%s\nfor a newer host:\n%s", server.MissingRBAC, server.UpgradeRBAC)
				}
				return
			}

			t.Log("The same RBAC is no problem for a server that does not use the API.")
			sample.Flags, sample.NoWait = []string{"--disable-admission-plugins=MutatingAdmissionPolicy"}, false
			sample.Restart(t)
			if server := diagnose(t, h, ofSample); server.MissingRBAC != "" {
				t.Errorf("a healthy server is told to grant:\n%s", server.MissingRBAC)
			}

			t.Log("The printed YAML is enough for the server that does.")
			fix, _, _ := skewsafe(h, strings.Fields("doctor -o rbac "+ofSample)...)
			h.Apply(t, fix)
			sample.Flags = nil
			sample.Restart(t)
			diagnose(t, h, ofSample)
		})
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

func testPlugin(t *testing.T) {
	t.Parallel()
	h := controlplane.StartHost(t, "1.34")
	s := h.StartServer(t, controlplane.ServerOptions{})
	h.Register(t, s, controlplane.V1beta1)

	t.Run("the doctor only reads, reviews and dry-runs", func(t *testing.T) {
		config := h.Config()
		config.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(r *http.Request) (*http.Response, error) {
				review := strings.HasSuffix(r.URL.Path, "/subjectaccessreviews")
				if r.Method != http.MethodGet && !review && r.URL.Query().Get("dryRun") != "All" {
					t.Errorf("%s %s", r.Method, r.URL)
				}
				return next.RoundTrip(r)
			})
		})
		account := types.NamespacedName{Namespace: "skewsafe", Name: "apiserver"}
		report, err := doctor.Examine(t.Context(), config, doctor.Options{ServiceAccount: account})
		if err != nil || report.Count(doctor.OK) < 5 {
			t.Errorf("%d checks passed: %v", report.Count(doctor.OK), err)
		}
	})

	t.Run("bad input exits with 2 and names the fix", func(t *testing.T) {
		for args, want := range map[string]string{
			"doctor v1.apps":               "kube-apiserver itself",
			"doctor wardle":                "kubectl get apiservices",
			"doctor --service-account=api": "NAMESPACE/NAME",
			"status -o yaml":               "give json",
			"status --as=nobody":           "forbidden",
		} {
			if _, errOut, code := skewsafe(h, strings.Fields(args)...); code != 2 || !strings.Contains(errOut, want) {
				t.Errorf("%s: exit code %d: %s", args, code, errOut)
			}
		}
	})

	t.Run("status follows a migration and names the oldest safe release", func(t *testing.T) { testStatus(t, h, s) })

	t.Run("a missing authentication binding is printed", func(t *testing.T) {
		h.Kubectl(t, "-n", "kube-system", "delete", "rolebinding", "skewsafe:auth-reader")
		h.Kubectl(t, "delete", "clusterrolebinding", "skewsafe:auth-delegator")
		h.Apply(t, diagnose(t, h, ofOurs, "Problem NoAuthReader", "Problem NoAuthDelegator").MissingRBAC)
		diagnose(t, h, ofOurs)
	})

	t.Run("a revoked policy permission is a problem", func(t *testing.T) {
		h.Kubectl(t, "delete", "clusterrolebinding", "skewsafe:apiserver")
		h.Restart(t) // an open watch outlives its permission
		// Namespaces are forbidden too, so creates fail.
		server := diagnose(t, h, ofOurs, "Problem HostAPIForbidden", "Problem NotPermitted", "Warning WriteFailed")
		h.Apply(t, server.MissingRBAC)
		diagnose(t, h, ofOurs)
	})
}
