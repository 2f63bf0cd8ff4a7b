package main

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

// contender is one side of a comparison: a program, its flags and its host.
type contender struct {
	host    *controlplane.Host
	program string
	flags   []string
}

// contenders are ours on both hosts, and upstream's sample on the one where it runs.
func (b *bench) contenders() []contender {
	return []contender{{b.old, controlplane.Skewsafe, nil}, b.on(controlplane.Skewsafe), b.on(controlplane.SampleAPIServer)}
}

func onBothHosts(what, unit string, goal target, all []series) []result {
	baseline := upstreamSample + " on " + newestMinor
	return []result{
		{what + ", on " + oldMinor, unit, baseline, goal, all[0].of(unit), all[2].of(unit)},
		{what + ", on " + newestMinor, unit, baseline, goal, all[1].of(unit), all[2].of(unit)},
	}
}

// start gives each server its serving certificate. Upstream's sample still generates two RSA keys for its loopback
// client, which takes a random time, so the row needs many repeats. To afford them, they share one etcd.
func (b *bench) start(t controlplane.T) []result {
	etcd := controlplane.StartEtcd(t, 1)
	starts := 0
	var sides []side
	for _, c := range b.contenders() {
		sides = append(sides, func(t controlplane.T) sample {
			starts++
			_, seconds := store{etcd, c.host}.startToReady(t, c.program, fmt.Sprint("--etcd-prefix=/start-", starts))
			return sample{"s": seconds}
		})
	}
	return onBothHosts("Start to ready", "s", atMost(1.1), interleave(t, 16*b.repeats, sides...))
}

// idle runs all its repeats at once, since each is a count over a long time.
func (b *bench) idle(t controlplane.T) []result {
	var counters []*atomic.Int64
	for range b.repeats {
		for _, c := range b.contenders() {
			hostURL, counter := countingProxy(t, c.host)
			c.host.StartServer(t, controlplane.ServerOptions{Program: c.program, HostURL: hostURL, Flags: []string{fmt.Sprint("--etcd-prefix=/idle-", len(counters))}})
			counters = append(counters, counter)
		}
	}
	// Requests that belong to the start must not count.
	sleep(t, b.idleFor/20)
	for _, counter := range counters {
		counter.Store(0)
	}
	sleep(t, b.idleFor)
	all := make([]series, len(b.contenders()))
	for i, counter := range counters {
		all[i%len(all)] = append(all[i%len(all)], sample{"/min": float64(counter.Load()) / b.idleFor.Minutes()})
	}
	return onBothHosts("Idle requests to the host", "/min", atMost(0.5), all)
}

func sleep(t controlplane.T, d time.Duration) {
	select {
	case <-time.After(d):
	case <-t.Context().Done():
		must(t, t.Context().Err())
	}
}

// countingProxy returns a URL of the host, and the number of requests sent to it.
func countingProxy(t controlplane.T, host *controlplane.Host) (string, *atomic.Int64) {
	var requests atomic.Int64
	server := controlplane.StartHTTPProxy(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		requests.Add(1)
		next.ServeHTTP(w, r)
	}, host)
	return server.URL, &requests
}

// Validating policies are served by default from 1.30.
const beforeUpgrade, afterUpgrade = "1.29", "1.30"

func (b *bench) upgrade(t controlplane.T) []result {
	const limit = 5
	// The policy stays in etcd through each rollback, so it applies as soon as the host serves its API.
	host := controlplane.StartHost(t, afterUpgrade)
	host.Apply(t, policy("v1", 0))
	ours := interleave(t, b.repeats, func(t controlplane.T) sample {
		host.Swap(t, beforeUpgrade)
		c := newStore(t, host).serve(t, controlplane.Skewsafe)
		if c.denied(t.Context(), 0) == nil {
			t.Fatalf("the policy was enforced before the upgrade")
		}
		host.Swap(t, afterUpgrade)
		return sample{"s": secondsUntil(t, time.Now(), func() error { return c.denied(t.Context(), 0) }), "limit": limit}
	})[0]
	return []result{{"Host upgrade to policy enforced", "s", "the limit", atMost(1), ours.of("s"), ours.of("limit")}}
}

// policy returns the nth policy with its binding. It sees every WorkerPool, and denies one name.
func policy(version string, n int) string {
	return fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/%[1]s
kind: ValidatingAdmissionPolicy
metadata: {name: deny-%[2]d}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [skewsafe.example.com], apiVersions: [v1], resources: [workerpools], operations: [CREATE, UPDATE]}]
  validations: [{expression: "object.metadata.name != 'deny-%[2]d'", message: forbidden name}]
---
apiVersion: admissionregistration.k8s.io/%[1]s
kind: ValidatingAdmissionPolicyBinding
metadata: {name: deny-%[2]d}
spec: {policyName: deny-%[2]d, validationActions: [Deny]}
`, version, n)
}

// denied returns nil if the nth policy is enforced.
func (c *client) denied(ctx context.Context, n int) error {
	_, err := c.do(ctx, http.MethodPost, c.path+"?dryRun=All", c.object("deny-", n, "image"))
	if err != nil && strings.Contains(err.Error(), "forbidden name") {
		return nil
	}
	return fmt.Errorf("policy %d did not deny: %w", n, err)
}
