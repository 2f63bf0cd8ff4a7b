//go:build e2e

package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

const release10 = "--emulated-version=skewsafe=1.0"

// TestHA also shows that the namespace and the port can each be changed in one place.
func TestHA(t *testing.T) {
	i := newInstallation(t, "ha", "e2e-ha", 10250)
	setMinimum := func(t *testing.T, release string) {
		kubectl(t, "-n", i.namespace, "set", "env", "deployment/apiserver", "MIN_COMPATIBILITY_VERSION=skewsafe="+release)
		i.waitForRollout(t)
	}

	step(t, "the last release installs, emulating 1.0", func(t *testing.T) {
		i.build = i.released
		i.apply(t, false, release10)
		mustRun(t, filepath.Join(controlplane.Root(t), "hack/etcd-certs.sh"), i.namespace)
		kubectl(t, "-n", i.namespace, "rollout", "status", "statefulset/etcd", "--timeout=10m")
		i.waitForRollout(t)
		wantStored(t, "v1beta1", "1.0")
	})
	load := newLoad(t)

	step(t, "the upgrade to this build keeps the data, and etcd's volumes", func(t *testing.T) {
		setMinimum(t, "1.0")
		i.build = i.current
		i.apply(t, false, release10)
		kubectl(t, "-n", i.namespace, "rollout", "status", "statefulset/etcd", "--timeout=10m")
		i.waitForRollout(t)
		controlplane.Eventually(t, "every acknowledged write", func() error { return load.verify(t.Context()) })
	})

	step(t, "the upgrade to 1.3 drops no request", func(t *testing.T) {
		defer load.start(t)()
		i.apply(t, false)
		deleteUnrelatedNamespace(t)
		i.waitForRollout(t)
		wantStored(t, "v1beta1", "1.0")

		i.apply(t, true)
		eventuallyRun(t, "kubectl", "get", "workerpools.v1.skewsafe.example.com")

		setMinimum(t, "1.1")
		wantStored(t, "v1", "1.1")
	})

	step(t, "finalizing drops no request", func(t *testing.T) {
		defer load.start(t)()
		wantReleases(t, "1.3")
		wantStored(t, "v1", "1.1")
		wantNotFinalized(t)

		setMinimum(t, "1.3")
		eventuallyRun(t, "kubectl", "create", "-f", workerClass(t))
		wantStored(t, "v1", "1.3")
	})

	step(t, "the certificate rotates and drops no request", func(t *testing.T) {
		defer load.start(t)()
		i.rotate(t)
	})

	step(t, "etcd's procedures keep the data", func(t *testing.T) {
		script := filepath.Join(controlplane.Root(t), "hack/etcd.sh")
		mustRun(t, "bash", "-c", "kubectl -n "+i.namespace+` create -f - <<<'{"apiVersion": "v1",
			"kind": "PersistentVolumeClaim", "metadata": {"name": "backup"},
			"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}}'`)
		mustRun(t, script, i.namespace, "etcd", "replace", "1")
		mustRun(t, script, i.namespace, "etcd", "clear-nospace")
		mustRun(t, script, i.namespace, "etcd", "backup", "backup", "e2e.db")
		kubectl(t, "-n", i.namespace, "scale", "deployment/apiserver", "--replicas=0")
		kubectl(t, "-n", i.namespace, "delete", "pods", "--selector=app.kubernetes.io/name=skewsafe-apiserver")
		mustRun(t, script, i.namespace, "etcd", "restore", "backup", "e2e.db")
		kubectl(t, "-n", i.namespace, "scale", "deployment/apiserver", "--replicas=3")
		i.waitForRollout(t)
		controlplane.Eventually(t, "every acknowledged write", func() error { return load.verify(t.Context()) })
	})

	step(t, "lowering the minimum drops no request", func(t *testing.T) {
		defer load.start(t)()
		kubectl(t, "delete", "-f", workerClass(t))
		setMinimum(t, "1.0")
		wantStored(t, "v1beta1", "1.0")
	})

	step(t, "the last release's overlay rolls back", func(t *testing.T) {
		kubectl(t, "delete", "apiservice", controlplane.V1)
		i.build = i.released
		i.apply(t, false, release10)
		kubectl(t, "-n", i.namespace, "rollout", "status", "statefulset/etcd", "--timeout=10m")
		i.waitForRollout(t)
		kubectl(t, "api-resources") // makes kubectl forget v1
		wantStored(t, "v1beta1", "1.0")
		wantReleases(t, "1.0")
	})

	step(t, "the budgets let one pod of each kind go", func(t *testing.T) {
		controlplane.Eventually(t, "the budgets' status", func() error {
			if allowed := kubectl(t, "-n", i.namespace, "get", "pdb", "-o=jsonpath={.items[*].status.disruptionsAllowed}"); allowed != "1 1" {
				return fmt.Errorf("disruptions allowed: %s", allowed)
			}
			return nil
		})
	})

	step(t, "deleting every pod loses no data", func(t *testing.T) {
		i.build = i.current
		i.apply(t, false)
		i.waitForRollout(t)
		pods := strings.Fields(kubectl(t, "-n", i.namespace, "get", "pods", "-o=name"))
		kubectl(t, append([]string{"-n", i.namespace, "delete"}, pods...)...)
		i.waitForRollout(t)
		controlplane.Eventually(t, "every acknowledged write", func() error { return load.verify(t.Context()) })
	})

	step(t, "uninstalling leaves nothing", i.uninstall)
}
