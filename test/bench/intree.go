package main

import (
	"fmt"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

const storageVersionMigration = `
apiVersion: storagemigration.k8s.io/v1
kind: StorageVersionMigration
metadata: {name: workerpools}
spec: {resource: {group: skewsafe.example.com, resource: workerpools}}`

// inTreeFlags are for the three processes that each patch of the in-tree migrator passes through.
type inTreeFlags struct{ controllerManager, host, server []string }

// inTreeUnlimited removes every limit that has a flag. No flag makes the migrator patch more than one object of a
// resource at a time.
var inTreeUnlimited = inTreeFlags{
	controllerManager: []string{"--kube-api-qps=-1"}, // With a negative rate, client-go has no rate limiter.
	host:              []string{"--enable-priority-and-fairness=false"},
	server: []string{
		"--enable-priority-and-fairness=false",
		"--disable-admission-plugins=NamespaceLifecycle,MutatingAdmissionPolicy,MutatingAdmissionWebhook," +
			"ValidatingAdmissionPolicy,ValidatingAdmissionWebhook",
	},
}

// inTree compares our migration with kube-controller-manager's: both at their defaults, and both unlimited.
func (b *bench) inTree(t controlplane.T) []result {
	compare := func(setting string, objects int, goal target, ours []string, theirs inTreeFlags) result {
		all := interleave(t, b.repeats, b.ourMigration(objects, ours...), inTreeMigration(objects, theirs))
		what := fmt.Sprintf("Migration of %d, both %s", objects, setting)
		return result{what, "objects/s", "the in-tree migrator", goal, all[0].of("rate"), all[1].of("rate")}
	}
	return []result{
		compare("at their defaults", b.objects/5, noTarget, nil, inTreeFlags{}),
		compare("unlimited", b.objects/2, atLeast(3), []string{noRateLimit}, inTreeUnlimited),
	}
}

func inTreeMigration(objects int, flags inTreeFlags) side {
	// The migrator reads the garbage collector's cache.
	const controllers = "--controllers=garbage-collector-controller,storage-version-migrator-controller"
	return func(t controlplane.T) sample {
		s := newStore(t, controlplane.StartHost(t, newestMinor, flags.host...))
		s.fillAsV1beta1(t, objects).Kill()
		s.host.Register(t, s.serve(t, controlplane.StockAPIServer, flags.server...))
		s.host.StartControllerManager(t, append([]string{controllers}, flags.controllerManager...)...)
		return rate(objects, s.timeRewrites(t, objects, func() { s.host.Apply(t, storageVersionMigration) }))
	}
}
