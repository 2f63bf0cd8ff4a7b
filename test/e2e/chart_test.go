//go:build e2e

package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

// A helmRelease is an installation of the chart, in a namespace that enforces the restricted Pod Security level.
type helmRelease struct {
	workload
	settings []string // for --set-string
}

const releaseName = "e2e"

// newHelmRelease installs nothing yet, but deletes the release and its data when t ends.
func newHelmRelease(t *testing.T, namespace string, settings ...string) *helmRelease {
	t.Helper()
	r := &helmRelease{workload: newWorkload(t, namespace, "skewsafe-apiserver"), settings: settings}
	kubectl(t, "create", "namespace", namespace)
	kubectl(t, "label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")
	t.Cleanup(func() {
		r.logIfFailed(t)
		mustRun(t, "helm", "-n", namespace, "uninstall", releaseName, "--ignore-not-found")
		kubectl(t, "delete", "namespace", namespace, "--timeout=5m")
	})
	return r
}

// imageSettings returns the settings that make an image value name a repository:tag.
func imageSettings(value, image string) string {
	colon := strings.LastIndex(image, ":")
	return fmt.Sprintf("%[1]s.repository=%[2]s,%[1]s.tag=%[3]s", value, image[:colon], image[colon+1:])
}

// upgrade installs or upgrades, and waits for the rollout.
func (r *helmRelease) upgrade(t *testing.T, b build, minimum string) {
	t.Helper()
	images := []string{imageSettings("image", b.image), imageSettings("etcd.cluster.image", etcdImage)}
	settings := append(append(images, "minCompatibilityVersion="+minimum), r.settings...)
	mustRun(t, "helm", "-n", r.namespace, "upgrade", "--install", releaseName,
		filepath.Join(b.artifacts, "charts/skewsafe"),
		"--set-string="+strings.Join(settings, ","), "--wait", "--timeout=10m")
	r.waitForRollout(t)
}

// uninstall checks that only the claims are left, and that namespaces can still be deleted.
func (r *helmRelease) uninstall(t *testing.T) {
	t.Helper()
	mustRun(t, "helm", "-n", r.namespace, "uninstall", releaseName, "--wait", "--timeout=5m")
	controlplane.Eventually(t, "the pods to go", func() error {
		pods, err := run("kubectl", "-n", r.namespace, "get", "pods", "-o=name")
		if pods != "" {
			return fmt.Errorf("pods:\n%s", pods)
		}
		return err
	})
	wantNothingLeft(t)
}

func TestHelmDefault(t *testing.T) {
	r := newHelmRelease(t, "e2e-helm")
	current := currentBuild(t)
	r.upgrade(t, releasedBuild(t), "")
	load := newLoad(t)

	step(t, "the last release's chart upgrades", func(t *testing.T) { r.upgrade(t, current, "") })

	step(t, "uninstalling leaves no APIService", r.uninstall)

	step(t, "reinstalling finds the data", func(t *testing.T) {
		r.upgrade(t, current, "")
		controlplane.Eventually(t, "every acknowledged write", func() error { return load.verify(t.Context()) })
	})
}

func TestHelmHA(t *testing.T) {
	r := newHelmRelease(t, "e2e-helm-ha", "etcd.mode=cluster")
	current, released := currentBuild(t), releasedBuild(t)
	caBundles := func(t *testing.T) string {
		return kubectl(t, "get", "apiservice", controlplane.V1beta1, controlplane.V1,
			"-o=jsonpath={.items[*].spec.caBundle}")
	}

	step(t, "the last release installs", func(t *testing.T) {
		r.upgrade(t, released, "1.2")
		wantReleases(t, "1.3")
	})
	load := newLoad(t)
	bundles := caBundles(t)

	step(t, "the upgrade to this build keeps the data", func(t *testing.T) {
		r.upgrade(t, current, "1.2")
		controlplane.Eventually(t, "every acknowledged write", func() error { return load.verify(t.Context()) })
		wantReleases(t, "1.3")
		wantNotFinalized(t)
	})

	step(t, "finalizing drops no request", func(t *testing.T) {
		defer load.start(t)()
		r.upgrade(t, current, "1.3")
		eventuallyRun(t, "kubectl", "create", "-f", workerClass(t))
		wantStored(t, "v1", "1.3")
		if caBundles(t) != bundles {
			t.Error("an upgrade changed a CA bundle")
		}
	})

	step(t, "uninstalling leaves no APIService", r.uninstall)

	step(t, "reinstalling finds the data", func(t *testing.T) {
		r.upgrade(t, current, "1.3")
		controlplane.Eventually(t, "every acknowledged write", func() error { return load.verify(t.Context()) })
		eventuallyRun(t, "kubectl", "get", "-f", workerClass(t))
	})
}
