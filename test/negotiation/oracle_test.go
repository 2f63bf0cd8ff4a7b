//go:build matrix

package negotiation

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/negotiation/behavior"
)

// oracleGroup has WorkerPools as a custom resource, which the host admits itself.
const oracleGroup = "oracle.example.com"

const oracleCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: workerpools.oracle.example.com}
spec:
  group: oracle.example.com
  scope: Namespaced
  names: {plural: workerpools, kind: WorkerPool}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties:
              replicas: {type: integer}
              template: {type: object, properties: {image: {type: string}}}
`

var (
	oracleNamespaces = []string{"default", "other"}
	oracleTenants    = behavior.Tenants{Count: 300}
)

// oracle applies random policies to a host, and compares its decisions with our server's.
type oracle struct {
	*testing.T
	random *rand.Rand
	host   *controlplane.Host
	// server serves both versions of a WorkerPool, and old only v1beta1.
	server, old *controlplane.Server
	network     *controlplane.Proxy
	role        role

	// passesUIDs is true if the host passes UIDs to aggregated servers.
	passesUIDs bool

	round    int
	policies []randomPolicy // as they are on the host
	// unreadable is true while our server may not read parameters.
	unreadable bool
	// registered is true while writes to server go through the host's aggregator.
	registered bool
	total      *tally
}

var (
	firstPolicySeed = flag.Uint64("first-policy-seed", 0, "the first seed of TestHostIsTheOracle")
	policySeeds     = flag.Uint64("policy-seeds", 0, "how many seeds it runs (default 3, with more rounds each)")
)

// Rows of the summary, as in docs/reliability.md.
const (
	seedsRun    = "Seeds"
	seedsFailed = "Seeds that failed"
	faultsRun   = "Faults"
	roundsRun   = "Rounds of comparison"
	admitted    = "Writes that both admitted"
	denied      = "Writes that both denied"
	warned      = "Writes with the same warnings from both"
	mutated     = "Writes that both mutated in the same way"
)

func TestHostIsTheOracle(t *testing.T) {
	t.Parallel()
	seeds := cmp.Or(*policySeeds, 3)
	changesPerFault := 1
	if *policySeeds == 0 {
		changesPerFault = 4
	}
	total := &tally{counts: map[string]int{}}
	t.Cleanup(func() { total.report(t) })
	for i := range seeds {
		seed := *firstPolicySeed + i
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			t.Cleanup(func() {
				total.add(seedsRun, true)
				total.add(seedsFailed, t.Failed())
			})
			o := newOracle(t, seed, total)
			for _, fault := range o.faults(seed) {
				for range changesPerFault {
					o.change()
					o.compare("a change")
				}
				fault()
				total.add(faultsRun, true)
			}
		})
	}
}

// tally counts what all seeds covered.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

func (c *tally) add(row string, happened bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if happened {
		c.counts[row]++
	}
}

func (c *tally) report(t *testing.T) {
	for _, row := range []string{admitted, denied, warned, mutated} {
		if c.counts[row] == 0 {
			t.Errorf("%s: none, so the run proves little", row)
		}
	}
	if testing.Verbose() {
		table := "| Count | Total |\n|---|--:|\n"
		for _, row := range []string{seedsRun, seedsFailed, faultsRun, roundsRun, admitted, denied, warned, mutated} {
			table += fmt.Sprintf("| %s | %d |\n", row, c.counts[row])
		}
		fmt.Print("\n", table, "\n") // t.Log would indent it.
	}
}

func (o *oracle) getHostFlags(minor string) []string {
	if o.passesUIDs {
		return append(behavior.OptIn(minor), "--requestheader-uid-headers=X-Remote-Uid")
	}
	return behavior.OptIn(minor)
}

func newOracle(t *testing.T, seed uint64, total *tally) *oracle {
	o := &oracle{T: t, random: rand.New(rand.NewPCG(seed, 0)), total: total, passesUIDs: seed%2 == 0}
	o.host = controlplane.StartHost(t, "1.33", o.getHostFlags("1.33")...)
	o.role = newRole(t, o.host)
	o.role.set("", readConfigMaps)
	var hostURL string
	o.network, hostURL = controlplane.StartBalancer(t, o.host.Addr())
	// A restore of the host must leave the servers' data alone.
	ownEtcd := "--etcd-servers=" + controlplane.StartEtcd(t, 1, "--unsafe-no-fsync").URLs()[0]
	start := func(flags ...string) *controlplane.Server {
		options := o.role.options(append(flags, ownEtcd)...)
		options.HostURL = hostURL
		return o.host.StartServer(t, options)
	}
	o.server = start()
	o.old = start("--emulated-version=skewsafe=1.0")

	o.host.Apply(t, oracleCRD)
	o.changeInputs()
	for _, namespace := range oracleNamespaces {
		existing := write{namespace: namespace, name: "existing", tier: "a", replicas: 3, version: "v1beta1"}
		for config, group := range map[*rest.Config]string{
			o.host.Config(): oracleGroup, o.server.Config(): pools.Group, o.old.Config(): pools.Group,
		} {
			controlplane.Eventually(t, "an object to update", func() error {
				if got := existing.send(t, config, group, ""); got.problem != "" {
					return errors.New(got.problem)
				}
				return nil
			})
		}
	}
	// These never match. A host permanently stops watching ConfigMaps once no policy has them as parameters.
	idle := behavior.Resource{Group: "apps", Name: "deployments"}
	idle.DenialByParameter(t, o.host)
	o.host.Apply(t, idle.Policy("Mutating", "v1alpha1", "idle",
		`paramKind: {apiVersion: v1, kind: ConfigMap}, reinvocationPolicy: Never,
    mutations: [{patchType: JSONPatch, jsonPatch: {expression: "[JSONPatch{op: 'remove', path: '/x'}]"}}]`, ""))
	for slot := range policySlots {
		o.policies = append(o.policies, newRandomPolicy(o.random, slot, o.passesUIDs))
	}
	o.applyPolicies()
	return o
}

func (o *oracle) applyPolicies() {
	for _, p := range o.policies {
		o.host.Apply(o, p.manifests(o.host.Minor, o.unreadable))
	}
}

// change replaces some policies, and changes parameters and namespace labels.
func (o *oracle) change() {
	for slot, old := range o.policies {
		if o.random.IntN(2) == 0 {
			continue
		}
		if o.random.IntN(2) == 0 {
			o.host.Delete(o, old.manifests(o.host.Minor, o.unreadable))
		}
		o.policies[slot] = newRandomPolicy(o.random, slot, o.passesUIDs)
	}
	o.applyPolicies()
	o.changeInputs()
}

func (o *oracle) changeInputs() {
	for _, namespace := range oracleNamespaces {
		o.host.Apply(o, fmt.Sprintf(`{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {tier: %s}}}`,
			namespace, pick(o.random, "a", "b")))
		for _, name := range []string{"first", "second"} {
			const parameter = `{apiVersion: v1, kind: ConfigMap,
    metadata: {namespace: %s, name: %s, labels: {tier: %s}}, data: {max: "%d"}}`
			manifest := fmt.Sprintf(parameter, namespace, name, pick(o.random, "a", "b"), 4+o.random.IntN(6))
			o.host.Apply(o, manifest)
			if o.random.IntN(5) == 0 {
				o.host.Delete(o, manifest)
			}
		}
	}
}

// compare waits until both sides have this round's marker policies, and then until they answer random writes alike.
func (o *oracle) compare(after string) {
	o.Helper()
	began := time.Now()
	o.round++
	o.host.Apply(o, markerPolicies(o.host.Minor, o.round))
	oldMarker := markerWrite
	oldMarker.version = "v1beta1"
	oldMarker.toOld = true
	writes := []write{markerWrite, oldMarker}
	for range 24 {
		version := pick(o.random, "v1", "v1beta1", "v1beta1")
		writes = append(writes, write{
			namespace: pick(o.random, oracleNamespaces...),
			name:      pick(o.random, "new", "existing"),
			tier:      pick(o.random, "a", "b"),
			tenant:    behavior.TenantName(o.random.IntN(oracleTenants.Count)),
			replicas:  1 + o.random.IntN(9),
			version:   version,
			toOld:     version == "v1beta1" && o.random.IntN(2) == 0,
			user:      pick(o.random, oracleUsers...),
		})
	}
	var agreed []outcome
	what := fmt.Sprintf("the server to agree with the host in round %d, after %s", o.round, after)
	controlplane.Eventually(o, what, func() error {
		agreed = nil
		for i, w := range writes {
			want := w.send(o.T, o.host.Config(), oracleGroup, "?dryRun=All")
			got := w.send(o.T, o.configFor(w), pools.Group, "?dryRun=All")
			marker := fmt.Sprint("round-", o.round)
			if i == 0 && (!strings.Contains(want.warnedBy, marker+".") || !strings.Contains(want.object, marker)) {
				return fmt.Errorf("the host does not have the marker policies yet: %+v", want)
			}
			if want.problem != "" || !got.same(want) {
				return fmt.Errorf("%+v\nhost:   %+v\nserver: %+v\npolicies: %+v", w, want, got, o.policies)
			}
			agreed = append(agreed, want)
		}
		return nil
	})
	o.Logf("round %d, after %s: agreed within %s", o.round, after, time.Since(began).Round(100*time.Millisecond))
	o.total.add(roundsRun, true)
	for _, got := range agreed[2:] {
		o.total.add(admitted, got.denial == "")
		o.total.add(denied, got.denial != "")
		o.total.add(warned, got.warnedBy != "")
		o.total.add(mutated, strings.Contains(got.object, "policy-"))
	}
}

func (o *oracle) configFor(w write) *rest.Config {
	switch {
	case w.toOld:
		return o.old.Config()
	case o.registered:
		return o.host.Config()
	}
	return o.server.Config()
}
