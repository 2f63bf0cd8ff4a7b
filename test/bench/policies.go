package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/negotiation/behavior"
)

// storeOnly keeps a host from compiling and watching policies, which would take CPU from the measurement.
const storeOnly = "--disable-admission-plugins=ValidatingAdmissionPolicy"

// otherPolicies measures what policies about other servers' resources cost. Both hosts also have one policy that does
// match, so that a server that compiles nothing cannot pass.
func (b *bench) otherPolicies(t controlplane.T) []result {
	n := 10 * b.policies
	plain := controlplane.StartHost(t, newestMinor, storeOnly)
	crowded := controlplane.StartHost(t, newestMinor, storeOnly)
	plain.Apply(t, policy("v1", 0))
	crowded.Apply(t, policy("v1", 0))
	addPolicies(t, crowded, "apps", "deployments", n)
	t.Logf("Created %d policies", n)

	starts := interleave(t, b.repeats,
		cpuToFirstWrite(crowded, controlplane.Skewsafe), cpuToFirstWrite(crowded, controlplane.StockAPIServer))
	sides := []contender{{crowded, controlplane.Skewsafe, nil}, {plain, controlplane.Skewsafe, nil}}
	writes := inTurns(t, b.repeats, sides, func(t controlplane.T, _ store, c *client) sample {
		return writeCost(t, c, b.size.writes/2)
	})

	with := fmt.Sprintf(", with %d unrelated policies", n)
	const without = "the same with none"
	return []result{
		{"CPU per write" + with, "ms", without, atMost(1.15), writes[0].of("cpu"), writes[1].of("cpu")},
		{"Resident memory" + with, "MiB", without, atMost(1.25), writes[0].of("memory"), writes[1].of("memory")},
		{"CPU to the first write" + with, "s", "stock wiring", atMost(0.33), starts[0].of("s"), starts[1].of("s")},
	}
}

func cpuToFirstWrite(host *controlplane.Host, program string) side {
	return func(t controlplane.T) sample {
		return sample{"s": launch(t, host, program).cpuToFirstWrite(t)}
	}
}

// launch starts a server, and does not wait for it.
func launch(t controlplane.T, host *controlplane.Host, program string) *client {
	options := newStore(t, host).options(program)
	options.NoWait = true
	return newClient(t, host.StartServer(t, options))
}

// cpuToFirstWrite returns the CPU time of a new server once it has admitted a write, and checks that it enforces policy
// 0. It does not poll /readyz, which would cost CPU only for a server that stays unready while it compiles.
func (c *client) cpuToFirstWrite(t controlplane.T) float64 {
	controlplane.Eventually(t, "the first write", func() error {
		_, err := c.do(t.Context(), http.MethodPost, c.path, c.object("first-", 0, "image"))
		return err
	})
	cpu := c.cpuSeconds(t)
	must(t, c.denied(t.Context(), 0))
	return cpu
}

func (c *client) cpuSeconds(t controlplane.T) float64 {
	return metric(t, c.Config(), "process_cpu_seconds_total")
}

// liveHeapMiB collects garbage twice, because the first collection keeps the contents of each sync.Pool.
func (c *client) liveHeapMiB(t controlplane.T) float64 {
	for range 2 {
		_, err := c.do(t.Context(), http.MethodGet, "/debug/pprof/heap?gc=1", nil)
		must(t, err)
	}
	return metric(t, c.Config(), "go_gc_heap_live_bytes") / (1 << 20)
}

// matchingPolicies measures what policies about our own resources cost. Both servers go through the same restart.
func (b *bench) matchingPolicies(t controlplane.T) []result {
	n := 10 * b.policies
	host := controlplane.StartHost(t, newestMinor, storeOnly)
	host.Apply(t, policy("v1", 0))
	addPolicies(t, host, "skewsafe.example.com", "workerpools", n)
	var ours, stock series
	for repeat := range 5 * b.repeats {
		must(t, controlplane.Run(t.Context(), func(t controlplane.T) {
			samples := throughRestart(t, host, repeat+1, controlplane.Skewsafe, controlplane.StockAPIServer)
			ours = append(ours, samples[0])
			stock = append(stock, samples[1])
		}))
	}
	line := func(what, unit string, goal target, name string) result {
		what += fmt.Sprintf(", with %d matching policies", n)
		return result{what, unit, "stock wiring", goal, ours.of(name), stock.of(name)}
	}
	return []result{
		line("CPU to the first write", "s", atMost(1.1), "start"),
		line("Live heap", "MiB", atMost(1.1), "before"),
		line("CPU for a host restart", "s", atMost(1.5), "restart"),
		line("Live heap after a host restart", "MiB", atMost(1.1), "after"),
	}
}

// throughRestart starts the programs, restarts the host, and adds the nth policy, which each must then enforce. They
// run at the same time, because a machine's speed drifts by more than the difference between them.
func throughRestart(t controlplane.T, host *controlplane.Host, n int, programs ...string) []sample {
	var clients []*client
	for _, program := range programs {
		clients = append(clients, launch(t, host, program))
	}
	var samples []sample
	for _, c := range clients {
		samples = append(samples, sample{"start": c.cpuToFirstWrite(t)})
	}
	for i, c := range clients {
		samples[i]["before"] = c.liveHeapMiB(t)
		samples[i]["restart"] = -c.cpuSeconds(t)
	}
	host.Restart(t)
	host.Apply(t, policy("v1", n))
	// Polling the servers would add to their CPU time, so this asks the host, and then leaves them time to compile.
	controlplane.Eventually(t, "each server to watch policies and bindings again", func() error {
		metrics, err := controlplane.Get(t, host.Config(), "/metrics")
		watched := regexp.MustCompile(fmt.Sprintf(policyWatches, len(programs)))
		if err == nil && len(watched.FindAllString(metrics.Body, -1)) < 2 {
			sleep(t, time.Second)
			return errors.New("some do not")
		}
		return err
	})
	sleep(t, 3*time.Second)
	for i, c := range clients {
		samples[i]["restart"] += c.cpuSeconds(t)
		must(t, c.denied(t.Context(), n))
		samples[i]["after"] = c.liveHeapMiB(t)
	}
	return samples
}

const policyWatches = `(?m)^apiserver_longrunning_requests\{.*"validatingadmissionpolic.*"WATCH".*\} %d$`

// parameterPolicy denies the name in its parameter, with the same message as policy.
const parameterPolicy = `
{apiVersion: v1, kind: ConfigMap, metadata: {namespace: default, name: limits}, data: {banned: deny-0}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: limits}
spec:
  paramKind: {apiVersion: v1, kind: ConfigMap}
  matchConstraints:
    resourceRules: [{apiGroups: ["*"], apiVersions: [v1], resources: [workerpools], operations: [CREATE]}]
  validations: [{expression: "object.metadata.name != params.data.banned", message: forbidden name}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: limits}
spec:
  policyName: limits
  validationActions: [Deny]
  paramRef: {namespace: default, name: limits, parameterNotFoundAction: Deny}
`

// parameters measures what other people's objects of a paramKind cost. Both servers may read all of them.
func (b *bench) parameters(t controlplane.T) []result {
	megabytes := max(1, 7*b.policies/10)
	host := controlplane.StartHost(t, newestMinor, storeOnly)
	host.Apply(t, behavior.ParameterRole)
	host.Apply(t, parameterPolicy)
	behavior.FillConfigMaps(t, host, "kube-public", megabytes)
	heapOf := func(program string) side {
		return func(t controlplane.T) sample {
			c := launch(t, host, program)
			c.cpuToFirstWrite(t)
			return sample{"MiB": c.liveHeapMiB(t)}
		}
	}
	all := interleave(t, b.repeats, heapOf(controlplane.Skewsafe), heapOf(controlplane.StockAPIServer))
	what := fmt.Sprintf("Live heap, with a parameter beside %d MB of other ConfigMaps", megabytes)
	return []result{{what, "MiB", "stock wiring", atMost(0.5), all[0].of("MiB"), all[1].of("MiB")}}
}

// libraryPolicy is like those of a policy library: a variable and two checks. It admits every WorkerPool of a client.
const libraryPolicy = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: library-%[1]d}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [%[2]s], apiVersions: [v1], resources: [%[3]s], operations: [CREATE, UPDATE]}]
  variables: [{name: containers, expression: "object.spec.template.?spec.containers.orValue([])"}]
  validations:
  - expression: "variables.containers.all(c, !c.image.startsWith('registry-%[1]d.example.com/'))"
    message: forbidden registry
  - {expression: "variables.containers.all(c, has(c.resources.limits))", message: limits are required}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: library-%[1]d}
spec: {policyName: library-%[1]d, validationActions: [Deny]}
`

func addPolicies(t controlplane.T, host *controlplane.Host, group, resource string, n int) {
	resources := []string{"validatingadmissionpolicies", "validatingadmissionpolicybindings"}
	rest := host.Client.AdmissionregistrationV1().RESTClient()
	inParallel(t, 8, n, func(ctx context.Context, i int) error {
		for j, manifest := range strings.Split(fmt.Sprintf(libraryPolicy, i, group, resource), "---") {
			err := rest.Patch(types.ApplyPatchType).Resource(resources[j]).Name(fmt.Sprint("library-", i)).
				Param("fieldManager", "bench").Body([]byte(manifest)).Do(ctx).Error()
			if err != nil {
				return err
			}
		}
		return nil
	})
}
