//go:build matrix

package negotiation

import (
	"testing"

	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/negotiation/behavior"
)

// Validating policies are served by default from 1.30.
func TestUpgradeBesideAFaultyMember(t *testing.T) {
	t.Parallel()
	for name, faulty := range map[string]func(controlplane.T) string{
		"dead":    controlplane.DeadMember,
		"hanging": controlplane.HangingMember,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			first := controlplane.StartHost(t, "1.29")
			second := first.StartPeer(t, "1.29")
			_, url := controlplane.StartBalancer(t, faulty(t), first.Addr(), second.Addr())
			running := first.StartServer(t, controlplane.ServerOptions{HostURL: url})
			behavior.AwaitVersions(t, running, behavior.Versions{FlowControl: "v1"})

			// Now one member is faulty, one is older, and one serves policies.
			second.Swap(t, "1.30")
			denies := pools.Denial(t, second)
			denies.Await(t, "a policy of the upgraded member to deny", running.Config())
			started := first.StartServer(t, controlplane.ServerOptions{HostURL: url, Flags: []string{ownStore()}})
			awaitDenialAfterRefusals(t, denies, started.Config())

			first.Swap(t, "1.30")
			denies = pools.Denial(t, first)
			for _, s := range []*controlplane.Server{running, started} {
				denies.Await(t, "a policy from after the upgrade to deny", s.Config())
				wantUnaffected(t, s)
			}
		})
	}
}
