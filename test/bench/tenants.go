package main

import (
	"fmt"
	"time"

	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/negotiation/behavior"
)

// tenantSampleSize is how many tenants are tested. Each write is matched against every binding, so testing all of them
// would take far longer than loading them, and would hide a difference.
const tenantSampleSize = 500

// tenants measures a server's start where each tenant has a binding and a parameter. Both servers may read all.
func (b *bench) tenants(t controlplane.T) []result {
	var results []result
	for _, ownNamespaces := range []bool{false, true} {
		must(t, controlplane.Run(t.Context(), func(t controlplane.T) {
			tenants := behavior.Tenants{Count: 20 * b.policies, OwnNamespaces: ownNamespaces}
			results = append(results, b.compareTenants(t, tenants)...)
		}))
	}
	return results
}

func (b *bench) compareTenants(t controlplane.T, tenants behavior.Tenants) []result {
	host := controlplane.StartHost(t, newestMinor, storeOnly)
	host.Apply(t, behavior.ParameterRole)
	tenants.Install(t, host)
	countWatches := func(t controlplane.T) float64 {
		return metric(t, host.Config(), "apiserver_longrunning_requests", `verb="WATCH"`)
	}
	idleWatches := countWatches(t)
	measureStart := func(program string) side {
		return func(t controlplane.T) sample {
			options := newStore(t, host).options(program)
			options.NoWait = true
			cpuBefore := metric(t, host.Config(), "process_cpu_seconds_total")
			began := time.Now()
			server := host.StartServer(t, options)
			secondsUntil(t, began, func() error { return server.Ready(t) })
			seconds := secondsUntil(t, began, func() error {
				return tenants.CheckSample(t, server.Config(), tenantSampleSize)
			})
			cpu := metric(t, host.Config(), "process_cpu_seconds_total") - cpuBefore
			return sample{"time": seconds, "cpu": cpu, "watches": countWatches(t) - idleWatches}
		}
	}
	all := interleave(t, b.repeats, measureStart(controlplane.Skewsafe), measureStart(controlplane.StockAPIServer))

	layout := fmt.Sprintf(", %d parameters in one namespace", tenants.Count)
	if tenants.OwnNamespaces {
		layout = fmt.Sprintf(", %[1]d parameters in %[1]d namespaces", tenants.Count)
	}
	newResult := func(what, unit string, goal target, name string) result {
		return result{what + layout, unit, "stock wiring", goal, all[0].of(name), all[1].of(name)}
	}
	return []result{
		newResult("Start to all enforced", "s", atMost(1.2), "time"),
		newResult("Watches on the host", "watches", atMost(1.5), "watches"),
		newResult("The host's CPU for a start", "s", atMost(1.5), "cpu"),
	}
}
