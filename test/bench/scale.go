package main

import (
	"fmt"
	"time"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

func (b *bench) scale(t controlplane.T) []result {
	tenfold := func(small int, measure func(int) side) (large, baseline series) {
		all := interleave(t, b.repeats, measure(10*small), measure(small))
		return all[0], all[1]
	}
	var results []result
	add := func(what, name, unit, things string, small int, goal target, large, baseline series) {
		what = fmt.Sprintf("%s, %d %s", what, 10*small, things)
		results = append(results, result{what, unit, fmt.Sprint("with ", small), goal, large.of(name), baseline.of(name)})
	}

	large, small := tenfold(b.objects, b.withObjects)
	add("Migration", "migration", "s", "objects", b.objects, atMost(12), large, small)
	add("Memory in a migration", "memory", "MiB", "objects", b.objects, atMost(1.25), large, small)
	add("Start to ready", "start", "s", "objects", b.objects, atMost(12), large, small)
	add("List", "list", "s", "objects", b.objects, atMost(12), large, small)

	large, small = tenfold(1, b.withReplicas)
	add("Migration", "migration", "s", "replicas", 1, atMost(12), large, small)

	large, small = tenfold(b.policies, func(n int) side { return withPolicies(t, n) })
	add("Start to all enforced", "start", "s", "policies and FlowSchemas", b.policies, atMost(12), large, small)
	add("One create", "create", "ms", "policies and FlowSchemas", b.policies, atMost(12), large, small)
	return results
}

func (b *bench) withObjects(n int) side {
	return func(t controlplane.T) sample {
		s := newStore(t, b.newest)
		measured := sample{}
		old := s.fillAsV1beta1(t, n)
		// The watch cache holds every object in any server, and would hide what the migration needs.
		migrator := s.serve(t, controlplane.Skewsafe, preferV1, noRateLimit, "--watch-cache=false")
		measured["migration"], measured["memory"] = s.migrateWatchingMemory(t, n, old, migrator)
		migrator.Kill()

		c, seconds := s.startToReady(t, controlplane.Skewsafe, preferV1)
		measured["start"] = seconds
		measured["list"] = c.list(t, n)
		return measured
	}
}

func (b *bench) withReplicas(n int) side {
	return func(t controlplane.T) sample {
		s := newStore(t, b.newest)
		old := s.fillAsV1beta1(t, b.objects)
		for range n {
			s.serve(t, controlplane.Skewsafe, preferV1, noRateLimit)
		}
		return sample{"migration": s.timeRewrites(t, b.objects, func() { old.Stop(t) })}
	}
}

// withPolicies uses a host that serves both kinds only in beta versions, so the server must convert them.
func withPolicies(t controlplane.T, n int) side {
	host := controlplane.StartHost(t, oldMinor, "--feature-gates=ValidatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true")
	for i := range n {
		host.Apply(t, policy("v1beta1", i)+fmt.Sprintf(`---
apiVersion: flowcontrol.apiserver.k8s.io/v1beta3
kind: FlowSchema
metadata: {name: user-%[1]d}
spec:
  priorityLevelConfiguration: {name: workload-low}
  rules: [{subjects: [{kind: User, user: {name: user-%[1]d}}], nonResourceRules: [{verbs: ["*"], nonResourceURLs: ["*"]}]}]
`, i))
	}
	return func(t controlplane.T) sample {
		const creates = 5 * clients
		c, seconds := newStore(t, host).startToReady(t, controlplane.Skewsafe)
		seconds += secondsUntil(t, time.Now(), func() error { return c.denied(t.Context(), n-1) })
		_, timing := c.create(t, "pool-", creates)
		return sample{"start": seconds, "create": 1000 / timing.perSecond}
	}
}
