package negotiation

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/negotiation/behavior"
)

// hostFault is one row of the table in docs/reliability.md.
type hostFault struct {
	name string
	// quick rows run in every tier, and the others only in the matrix.
	quick bool
	// minor, if set, gives the row a host of its own, which it may restart.
	minor string
	flags []string
	// before runs ahead of the server's start, starting just after it, and inject once the server has loaded
	// everything.
	before, starting, inject func(*faultFixture)
	// extraProbes installs what the row needs on the host, ahead of before, and returns its probes.
	extraProbes func(*faultFixture) map[string]behavior.Check
	// stockFails and oursFails name the probes that fail. All others must pass.
	stockFails, oursFails string
	// why is the reason for which safety requires ours to serve less.
	why string
}

const (
	needHost = "authorization, new policy, new FlowSchema"
	// exits stands for every probe.
	exits = "all"
)

var hostFaults = []hostFault{
	{name: "None"},
	{name: "One of three kube-apiservers is dead at startup", quick: true,
		before: func(s *faultFixture) { s.members[0].Cut() }},
	{name: "Two of three are dead at startup", before: (*faultFixture).killTwo},
	{name: "One of three hangs at startup, and gets the first connection", stockFails: exits,
		before: func(s *faultFixture) { s.members[0].SetTargets(controlplane.HangingMember(s.t)) }},
	{name: "One of three takes a second for each answer",
		before: func(s *faultFixture) { s.members[0].SetDelay(500 * time.Millisecond) }},
	{name: "All take half a second for each answer",
		before: func(s *faultFixture) { s.balancer.SetDelay(250 * time.Millisecond) }},
	{name: "Two of three die, including the one in use", quick: true, inject: (*faultFixture).killTwo},
	{name: "The host is unreachable", inject: func(s *faultFixture) { s.balancer.Cut() },
		stockFails: needHost, oursFails: needHost},
	{name: "The host is unreachable at startup, and returns", stockFails: exits,
		before: func(s *faultFixture) { s.balancer.Cut() }, starting: (*faultFixture).endOutage},
	{name: "The host restarts, with one of three dead", minor: "1.34", inject: func(s *faultFixture) {
		s.members[0].Cut()
		s.host.Restart(s.t)
	}},
	{name: "The host is 1.28", minor: "1.28", stockFails: "ready, write, old FlowSchema, new FlowSchema"},
	{name: "The server may not read discovery", minor: "1.34", before: func(s *faultFixture) {
		bindings := s.host.Client.RbacV1().ClusterRoleBindings()
		must(s.t, bindings.Delete(s.t.Context(), "system:discovery", metav1.DeleteOptions{}))
	}},
	{name: "The server loses permission to list FlowSchemas", stockFails: "new FlowSchema", oursFails: "new FlowSchema",
		inject: func(s *faultFixture) { s.revoke("flowcontrol.apiserver.k8s.io", flowSchemas) }},
	{name: "The server loses permission to list policies", stockFails: "new policy", oursFails: "write",
		inject: func(s *faultFixture) { s.revoke("admissionregistration.k8s.io", validatingPolicies) },
		why:    "Stock admits what a new policy denies. Ours refuses writes, and names the rule to add."},
	{name: "The server is in its shutdown delay", flags: []string{"--shutdown-delay-duration=10m"},
		inject: func(s *faultFixture) { s.server.Signal(syscall.SIGTERM) }, stockFails: "ready", oursFails: "ready"},
	{name: "1,000 tenants each have a binding and a parameter", minor: "1.34", before: (*faultFixture).grantParameters,
		extraProbes: func(s *faultFixture) map[string]behavior.Check { return s.addTenants(1000) }},
	{name: "The permission for 300 tenants' parameters is granted late", minor: "1.34",
		starting:    (*faultFixture).grantParametersLate,
		extraProbes: func(s *faultFixture) map[string]behavior.Check { return s.addTenants(300) }},
	{name: "Policies short-circuit around a UID that the host does not pass", minor: "1.34",
		extraProbes: (*faultFixture).addUIDPolicies},
}

// faultFixture is one server that reaches its host through a round-robin balancer. The three members lead to one process.
type faultFixture struct {
	t        *testing.T
	host     *controlplane.Host
	role     role
	balancer *controlplane.Proxy
	// members are in the order in which they get connections.
	members []*controlplane.Proxy
	server  *controlplane.Server
}

func (s *faultFixture) killTwo() {
	s.members[0].Cut()
	s.members[1].Cut()
}

// endOutage restores the network once the server has either given up or begun to wait.
func (s *faultFixture) endOutage() {
	controlplane.Eventually(s.t, "the server to exit or wait", func() error {
		if s.server.Running() && !strings.Contains(s.server.Logs(), "Waiting for kube-apiserver") {
			return fmt.Errorf("it has logged: %s", s.server.Tail())
		}
		return nil
	})
	s.balancer.Restore()
}

// revoke also breaks the connections, because the host authorizes a watch only when it is opened.
func (s *faultFixture) revoke(group, resource string) {
	s.role.deny(group, resource)
	s.balancer.Cut()
	s.balancer.Restore()
}

// deny takes away both verbs that an informer needs.
func (r role) deny(group, resource string) {
	roles := r.h.Client.RbacV1().ClusterRoles()
	own, err := roles.Get(r.t.Context(), r.name, metav1.GetOptions{})
	must(r.t, err)
	own.Rules = slices.DeleteFunc(own.Rules, func(rule rbacv1.PolicyRule) bool { return rule.Resources[0] == resource })
	_, err = roles.Update(r.t.Context(), own, metav1.UpdateOptions{})
	must(r.t, err)
	r.awaitDenied("watch", group, resource)
}

func (s *faultFixture) addTenants(count int) map[string]behavior.Check {
	tenants := behavior.Tenants{Count: count, OwnNamespaces: true}
	tenants.Install(s.t, s.host)
	return map[string]behavior.Check{
		"tenants": func(config *rest.Config) error { return tenants.CheckSample(s.t, config, 20) },
	}
}

func (s *faultFixture) grantParameters() { s.role.set("", readConfigMaps) }

func (s *faultFixture) grantParametersLate() {
	s.server.WaitUntil(s.t, "to report that it may not read ConfigMaps", func() error {
		if logs := s.server.Logs(); !strings.Contains(logs, "configmaps is forbidden") &&
			!strings.Contains(logs, "takes configmaps as parameters") {
			return fmt.Errorf("it has logged: %s", s.server.Tail())
		}
		return nil
	})
	s.grantParameters()
}

// addUIDPolicies creates policies that name a UID, and whose results for the probes' writes do not depend on it.
func (s *faultFixture) addUIDPolicies() map[string]behavior.Check {
	const isAdmin = "(has(request.userInfo.uid) && request.userInfo.uid == 'admin')"
	for name, spec := range map[string]string{
		"denies": `failurePolicy: Ignore,
    validations: [{expression: "false || ` + isAdmin + `", message: not an admin}]`,
		"admits": `failurePolicy: Fail, variables: [{name: user, expression: request.userInfo}], validations: [
    {expression: "object.metadata.labels.test == 'admits' || ` + isAdmin + `"},
    {expression: "object.metadata.?ownerReferences.orValue([]).all(o, o.uid != variables.user.username)"}]`,
	} {
		s.host.Apply(s.t, pools.Policy("Validating", "v1", name, spec, "validationActions: [Deny]"))
	}
	return map[string]behavior.Check{
		"banned write": func(config *rest.Config) error { return pools.Refused(s.t, config, "denies", "not an admin") },
		"allowed write": func(config *rest.Config) error {
			_, err := pools.Create(s.t, config, "admits")
			return err
		},
	}
}

// hostObjects creates a policy and a FlowSchema, and returns their probes. A policy counts as enforced if the write
// that it denies is refused for any reason.
func (s *faultFixture) hostObjects(age string) map[string]behavior.Check {
	denies := pools.Denial(s.t, s.host)
	return map[string]behavior.Check{
		age + " FlowSchema": behavior.Classification(s.t, s.host),
		age + " policy": func(config *rest.Config) error {
			if err := denies(config); errors.Is(err, behavior.ErrAccepted) {
				return err
			}
			return nil
		},
	}
}

func (s *faultFixture) requestProbes() map[string]behavior.Check {
	get := func(config *rest.Config, path string) error {
		resp, err := controlplane.Get(s.t, config, path)
		if err == nil && resp.Code != http.StatusOK {
			return fmt.Errorf("%d: %s", resp.Code, resp.Body)
		}
		return err
	}
	return map[string]behavior.Check{
		"ready": func(config *rest.Config) error { return get(config, "/readyz") },
		"read":  func(config *rest.Config) error { return get(config, pools.Path()) },
		"write": func(config *rest.Config) error { return pools.Write(s.t, config) },
		// Only the host can authorize a user whom the server has never seen.
		"authorization": func(config *rest.Config) error {
			return get(controlplane.WithCert(config, s.host.CA.Client(s.t, behavior.Name())), "/version")
		},
	}
}

// awaitFailures waits until exactly the named probes fail. A change takes a moment to arrive even on a healthy host, so
// a failure counts only once it has lasted for the documented 5 seconds.
func (s *faultFixture) awaitFailures(probes map[string]behavior.Check, want sets.Set[string]) {
	since := time.Now()
	s.server.WaitUntil(s.t, fmt.Sprintf("failing only %q", sets.List(want)), func() error {
		var mu sync.Mutex
		var wg sync.WaitGroup
		failures := map[string]error{}
		for name, probe := range probes {
			wg.Go(func() {
				if err := probe(s.server.Config()); err != nil {
					mu.Lock()
					defer mu.Unlock()
					failures[name] = err
				}
			})
		}
		wg.Wait()
		switch {
		case !sets.KeySet(failures).Equal(want):
			since = time.Now()
		case want.Len() == 0 || time.Since(since) > 5*time.Second:
			return nil
		}
		return fmt.Errorf("the failures are %v", failures)
	})
}

func probeSet(names string) sets.Set[string] {
	return sets.New(strings.Split(names, ", ")...).Delete("")
}

func (f hostFault) newFaultFixture(t *testing.T, program string, flags ...string) (*faultFixture, controlplane.ServerOptions) {
	s := &faultFixture{t: t}
	flags = append(flags, f.flags...)
	if f.minor == "" {
		s.host = policyHost(t)
	} else {
		s.host = controlplane.StartHost(t, f.minor, behavior.OptIn(f.minor)...)
	}
	s.role = newRole(t, s.host)
	var addresses []string
	for range 3 {
		member := controlplane.StartProxy(t, s.host.Addr())
		s.members = append(s.members, member)
		addresses = append(addresses, member.Addr())
	}
	options := s.role.options(flags...)
	options.Program = program
	options.NoWait = true
	s.balancer, options.HostURL = controlplane.StartBalancer(t, addresses...)
	return s, options
}

// check runs a program through the fault, and fails unless exactly the named probes fail.
func (f hostFault) check(t *testing.T, fails, program string, flags ...string) {
	t.Parallel()
	s, options := f.newFaultFixture(t, program, flags...)
	probes := s.requestProbes()
	maps.Copy(probes, s.hostObjects("old"))
	if f.extraProbes != nil {
		maps.Copy(probes, f.extraProbes(s))
	}
	if f.before != nil {
		f.before(s)
	}
	s.server = s.host.StartServer(t, options)
	if f.starting != nil {
		f.starting(s)
	}
	if fails == exits {
		if s.server.Wait(t) == 0 {
			t.Error("the server exited with 0")
		}
		return
	}
	s.server.AwaitLog(t, "Serving securely")
	if f.inject != nil {
		s.awaitFailures(probes, nil)
		f.inject(s)
	}
	maps.Copy(probes, s.hostObjects("new"))
	s.awaitFailures(probes, probeSet(fails))
}

func TestOursServesWhatStockServesUnderEachHostFault(t *testing.T) {
	t.Parallel()
	for _, f := range hostFaults {
		if !f.quick && !controlplane.Matrix {
			continue
		}
		t.Run(f.name+"/stock", func(t *testing.T) {
			// With this plugin, stock is never ready on a host before 1.36.
			f.check(t, f.stockFails, controlplane.StockAPIServer, "--disable-admission-plugins=MutatingAdmissionPolicy")
		})
		t.Run(f.name+"/ours", func(t *testing.T) { f.check(t, f.oursFails, controlplane.Skewsafe) })
	}
}

func TestHostFaultTableIsPublishedAndOursNeverDoesLess(t *testing.T) {
	t.Parallel()
	page := controlplane.ReadFile(t, "docs/reliability.md")
	for _, f := range hostFaults {
		less := probeSet(f.oursFails).Difference(probeSet(f.stockFails))
		if f.stockFails == exits {
			less = nil
		}
		// Only refusing writes can be the safer choice.
		if less.Len() > 0 != (f.why != "") || less.Delete("write").Len() > 0 {
			t.Errorf("%s: stock fails %q, ours %q, for the reason %q", f.name, f.stockFails, f.oursFails, f.why)
		}
		row := fmt.Sprintf("| %s | %s | %s | %s |", f.name, f.stockFails, f.oursFails, f.why)
		if row = strings.Join(strings.Fields(row), " "); !strings.Contains(page, row) {
			t.Errorf("docs/reliability.md lacks the row: %s", row)
		}
	}
}
