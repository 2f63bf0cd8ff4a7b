//go:build matrix

package negotiation

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/skewsafe/skewsafe/pkg/negotiate"
	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/negotiation/behavior"
)

// The fault of gardener/gardener#15180. The same change comes from switching the API on and off.
func TestMutatingPoliciesComeAndGo(t *testing.T) {
	t.Parallel()
	t.Run("by an upgrade", func(t *testing.T) { checkMutatingPoliciesComeAndGo(t, "1.35", "1.36") })
	t.Run("by a flag", func(t *testing.T) { checkMutatingPoliciesComeAndGo(t, "1.34", "1.34") })
}

func checkMutatingPoliciesComeAndGo(t *testing.T, without, with string) {
	t.Parallel()
	version := behavior.Serves(with).Mutating
	h := controlplane.StartHost(t, without)
	s := h.StartServer(t, controlplane.ServerOptions{})
	loaded := []behavior.Check{behavior.Classification(t, h), pools.Denial(t, h)}
	for _, check := range loaded {
		check.Await(t, "flow control and validation", s.Config())
	}
	behavior.AwaitState(t, s, mutatingPolicies, negotiate.Absent, "")

	h.Swap(t, with, behavior.OptIn(with)...)
	start := time.Now()
	wantUnaffected(t, s, loaded...)
	mutates := pools.Mutation(t, h)
	mutates.Await(t, "a policy to mutate", s.Config())
	t.Logf("the new API took effect %s after the host was ready", time.Since(start))
	behavior.AwaitVersion(t, s, mutatingPolicies, version)

	h.Kill()
	start = time.Now()
	h.Swap(t, without)
	controlplane.Eventually(t, "the policy to be dropped", func() error {
		wantUnaffected(t, s, loaded...)
		if mutates(s.Config()) == nil {
			return errors.New("it still mutates")
		}
		return nil
	})
	if kept := time.Since(start); kept < time.Minute {
		t.Errorf("the policy was dropped after only %s", kept)
	}
	behavior.AwaitState(t, s, mutatingPolicies, negotiate.Absent, "")
	if lines := strings.Count(s.Logs(), `"Negotiated host API" api="`+mutatingPolicies+"."); lines != 3 {
		t.Errorf("got %d log lines for three states:\n%s", lines, s.Logs())
	}
}

// The fault of cert-manager/cert-manager#6035.
func TestHostWithoutFlowControl(t *testing.T) {
	t.Parallel()
	h := controlplane.StartHost(t, "1.28", "--enable-priority-and-fairness=false",
		"--runtime-config=flowcontrol.apiserver.k8s.io/v1beta2=false,flowcontrol.apiserver.k8s.io/v1beta3=false")
	s := h.StartServer(t, controlplane.ServerOptions{})
	behavior.AwaitVersions(t, s, behavior.Versions{})
	wantUnaffected(t, s)
	if logs := s.Logs(); strings.Count(logs, "only the built-in priority levels apply") != 1 || strings.Contains(logs, "Failed to watch") {
		t.Errorf("want one warning and no failed watch:\n%s", logs)
	}

	h.Swap(t, "1.28")
	behavior.Classification(t, h).Await(t, "a FlowSchema to classify, once the API is on", s.Config())
}
