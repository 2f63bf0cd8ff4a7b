//go:build matrix

package negotiation

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/skewsafe/skewsafe/pkg/negotiate"
	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/negotiation/behavior"
)

// faults returns a seed's faults in random order. A start of a kube-apiserver and a large collection cost more CPU than
// anything else here, so only every tenth seed has all of those.
func (o *oracle) faults(seed uint64) []func() {
	costly := []func(){o.restart, o.upgrade, o.restore, o.loseMembers, o.growParameters}
	if seed%10 != 0 {
		costly = []func(){costly[(seed+seed/10)%5]}
	}
	faults := append(costly, o.revokePolicies, o.revokeParameters, o.revokeNamespaces, o.narrowGrants, o.aggregate,
		o.addTenants)
	o.random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	return faults
}

// revoke sets the role's rules, and breaks every watch so that the host authorizes them again.
func (o *oracle) revoke(group, resource string) {
	if resource == "configmaps" {
		o.role.set("")
	} else {
		o.role.set("list "+resource, readConfigMaps)
	}
	o.role.awaitDenied("list", group, resource)
	o.breakWatches()
}

func (o *oracle) breakWatches() {
	o.network.Cut()
	o.network.Restore()
}

func (o *oracle) grant() {
	o.role.set("", readConfigMaps)
	o.compare("a grant")
}

func (o *oracle) revokePolicies() {
	resource := pick(o.random, validatingPolicies, mutatingPolicies,
		"validatingadmissionpolicybindings", "mutatingwebhookconfigurations")
	o.revoke("admissionregistration.k8s.io", resource)
	o.awaitForbidden(resource)
	o.change()
	// A random mutating policy could deny any other write first, and so hide the missing permission.
	got := markerWrite.send(o.T, o.server.Config(), pools.Group, "")
	if want := "resources: [" + resource + "]"; !strings.Contains(got.problem, want) {
		o.Fatalf("got %+v, want the write refused with %q", got, want)
	}
	o.grant()
}

func (o *oracle) awaitForbidden(resource string) {
	controlplane.Eventually(o, resource+" to be forbidden", func() error {
		status, err := behavior.Status(o.T, o.server.Config(), resource)
		if err == nil && status.State != negotiate.Forbidden {
			return fmt.Errorf("/skewz shows %+v", status)
		}
		return err
	})
}

// revokeParameters makes the host's bindings do what the docs say that ours do, and so checks exactly that difference.
func (o *oracle) revokeParameters() {
	o.revoke("", "configmaps")
	o.unreadable = true
	o.change()
	o.compare("parameters were revoked")
	o.unreadable = false
	o.applyPolicies()
	o.grant()
}

// revokeNamespaces leaves the permission to get one, with which nothing may differ.
func (o *oracle) revokeNamespaces() {
	o.revoke("", "namespaces")
	o.awaitForbidden("namespaces")
	o.change()
	o.compare("namespaces were revoked")
	o.grant()
}

// narrowGrants replaces the ClusterRole for parameters with Roles, with which nothing may differ.
func (o *oracle) narrowGrants() {
	for _, namespace := range oracleNamespaces {
		o.role.setIn(namespace, readConfigMaps)
	}
	o.revoke("", "configmaps")
	o.change()
	o.compare("parameters were granted by namespace")
	o.role.set("", readConfigMaps)
	for _, namespace := range oracleNamespaces {
		o.role.setIn(namespace)
	}
}

// growParameters adds ConfigMaps that together are larger than any one response may be, and a policy that reads them.
func (o *oracle) growParameters() {
	behavior.FillConfigMaps(o, o.host, "kube-public", 70)
	last := policySlots - 1
	o.policies[last] = largePolicy(last)
	o.applyPolicies()
	o.breakWatches()
	o.compare("70 MB of parameters were added")
	o.policies[last] = newRandomPolicy(o.random, last, o.passesUIDs)
	o.applyPolicies()
	must(o, o.host.Client.CoreV1().ConfigMaps("kube-public").
		DeleteCollection(o.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
}

// addTenants adds hundreds of bindings under the running servers, each with a parameter of its own.
func (o *oracle) addTenants() {
	oracleTenants.Install(o, o.host)
	o.compare("300 tenants were added")
	o.breakWatches()
	o.compare("their parameters were listed again")
	oracleTenants.DeleteBindings(o, o.host)
}

// loseMembers puts the servers behind three kube-apiservers, of which first one and then two are dead.
func (o *oracle) loseMembers() {
	peer := o.host.StartPeer(o, o.host.Minor, o.getHostFlags(o.host.Minor)...)
	o.network.SetTargets(o.host.Addr(), peer.Addr(), controlplane.DeadMember(o))
	o.breakWatches()
	o.change()
	o.compare("one kube-apiserver of three died")
	peer.Kill()
	o.change()
	o.compare("a second one died")
	o.network.SetTargets(o.host.Addr())
}

// aggregate sends the writes through the host, which passes each user's attributes in headers.
func (o *oracle) aggregate() {
	o.host.Register(o, o.server, controlplane.V1, controlplane.V1beta1)
	o.registered = true
	o.compare("the server was registered")
	o.registered = false
	o.host.Unregister(o, controlplane.V1)
	o.host.Unregister(o, controlplane.V1beta1)
}

func (o *oracle) restart() {
	o.host.Restart(o)
	o.change()
	o.compare("a restart")
}

func (o *oracle) upgrade() {
	o.host.Swap(o, "1.34", o.getHostFlags("1.34")...)
	o.change()
	o.compare("an upgrade")
}

func (o *oracle) restore() {
	saved := slices.Clone(o.policies)
	restore := o.host.Backup(o)
	o.change()
	o.compare("a backup")
	restore()
	o.policies = saved
	o.compare("a restore")
}
