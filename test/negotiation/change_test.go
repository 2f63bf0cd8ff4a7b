package negotiation

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/negotiation/behavior"
)

func TestOneProcessLivesThroughUpgrades(t *testing.T) {
	t.Parallel()
	h := controlplane.StartHost(t, "1.28", behavior.OptIn("1.28")...)
	s := h.StartServer(t, controlplane.ServerOptions{})
	h.Register(t, s)
	minors := []string{"1.28", "1.29"}
	if controlplane.Matrix {
		// A host can be rolled back by only one minor: further back it cannot decode its own policies.
		minors = append(minors, "1.30", "1.31", "1.32", "1.31")
	}
	var loaded []behavior.Check
	for i, minor := range minors {
		if i > 0 {
			h.Kill()
			wantUnaffected(t, s, loaded...)
			h.Swap(t, minor, behavior.OptIn(minor)...)
			wantUnaffected(t, s, loaded...)
		}
		served := behavior.Serves(minor)
		loaded = append(loaded, behavior.Classification(t, h), pools.Denial(t, h))
		for _, check := range loaded {
			check.Await(t, "what was created on "+minor+" to take effect", s.Config())
		}
		behavior.AwaitVersion(t, s, flowSchemas, served.FlowControl)
		behavior.AwaitVersion(t, s, validatingPolicies, served.Validating)
		if served.Mutating != "" {
			pools.Mutation(t, h).Await(t, "a policy to mutate", s.Config())
		}
		controlplane.Eventually(t, "a write through "+minor, func() error { return pools.Write(t, h.Config()) })
	}
	wantText(t, page(t, s, "/metrics"),
		`skewsafe_host_api_changes_total{group="flowcontrol.apiserver.k8s.io",resource="flowschemas",state="Native"} 1`)
}

func TestMixedControlPlane(t *testing.T) {
	t.Parallel()
	type mix struct {
		old, upgraded string
		flags         []string
		want          behavior.Versions
	}
	mixes := []mix{
		// Only one has flowcontrol v1, so the version that both have is used.
		{"1.28", "1.29", behavior.OptIn("1.28"), behavior.Versions{FlowControl: "v1beta3", Validating: "v1beta1"}},
	}
	if controlplane.Matrix {
		// Only one has validating policies, and they are enforced.
		mixes = append(mixes, mix{"1.29", "1.30", nil, behavior.Versions{FlowControl: "v1", Validating: "v1"}})
	}
	for _, tc := range mixes {
		t.Run(tc.old+" with "+tc.upgraded, func(t *testing.T) {
			t.Parallel()
			old := controlplane.StartHost(t, tc.old, tc.flags...)
			upgraded := old.StartPeer(t, tc.upgraded, tc.flags...)
			byConnection, byRequest := controlplane.StartProxy(t, old.Addr(), upgraded.Addr()), startRecorder(t, old, upgraded)
			loaded := []behavior.Check{pools.Denial(t, upgraded)}
			var servers []*controlplane.Server
			for _, url := range []string{"https://" + byConnection.Addr(), byRequest.URL} {
				s := old.StartServer(t, controlplane.ServerOptions{HostURL: url, Flags: []string{ownStore()}})
				wantUnaffected(t, s, loaded...)
				behavior.AwaitVersions(t, s, tc.want)
				servers = append(servers, s)
			}

			// Each round breaks every connection. The matrix run outlasts the minute after which an API may be dropped.
			start := time.Now()
			for round := 0; round < 2 || controlplane.Matrix && time.Since(start) < 90*time.Second; round++ {
				byConnection.Cut()
				byConnection.Restore()
				byRequest.CloseClientConnections()
				denies := pools.Denial(t, upgraded)
				for _, s := range servers {
					controlplane.Eventually(t, "a new policy to deny", func() error {
						wantUnaffected(t, s, loaded...)
						return denies(s.Config())
					})
				}
				loaded = []behavior.Check{loaded[0], denies}
			}
			classifies := behavior.Classification(t, upgraded)
			for _, s := range servers {
				classifies.Await(t, "a FlowSchema to classify", s.Config())
				lines := slices.DeleteFunc(strings.Split(s.Logs(), "\n"), func(line string) bool { return !strings.Contains(line, "Negotiated host API") })
				// An API has a second line if one kube-apiserver's first answers came late.
				if len(lines) < 6 || len(lines) > 12 {
					t.Errorf("want one or two lines for each of six APIs, got:\n%s", strings.Join(lines, "\n"))
				}
			}
		})
	}
}
