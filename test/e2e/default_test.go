//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

func TestDefault(t *testing.T) {
	i := newInstallation(t, "default", "skewsafe", 8443)
	examples := filepath.Join(i.artifacts, "examples")
	pools := func(t *testing.T) string {
		return eventuallyRun(t, "kubectl", "get", "-f", examples, "-o=jsonpath={.items[*].metadata.uid} {.items[*].spec}")
	}

	step(t, "one apply of the last release gives a server that takes writes", func(t *testing.T) {
		i.build = i.released
		i.apply(t, true)
		i.waitForRollout(t)
		eventuallyRun(t, "kubectl", "apply", "-f", examples)
		if got := kubectl(t, "get", "workerpools.v1.skewsafe.example.com", "thumbnails", "-o=jsonpath={.spec.replicas}"); got != "3" {
			t.Errorf("a v1beta1 pool of size 3 has %q replicas in v1", got)
		}
	})

	step(t, "applying this build's overlay keeps the data", func(t *testing.T) {
		before := pools(t)
		i.build = i.current
		i.apply(t, true)
		i.waitForRollout(t)
		if after := pools(t); after != before {
			t.Errorf("before: %s\nafter: %s", before, after)
		}
	})

	step(t, "another store is refused", func(t *testing.T) {
		i.apply(t, true, "--etcd-prefix=/other")
		controlplane.Eventually(t, "the refusal", func() error {
			logs, err := run("kubectl", "-n", i.namespace, "logs", "deployment/apiserver")
			if !strings.Contains(logs, "the store is empty") {
				return errors.Join(errors.New(logs), err)
			}
			return nil
		})
		i.apply(t, true)
		i.waitForRollout(t)
	})

	step(t, "an uninstall can keep the data", func(t *testing.T) {
		before := pools(t)
		kubectl(t, "delete", "apiservice", controlplane.V1, controlplane.V1beta1)
		kubectl(t, "delete", "-k", i.applied, "--ignore-not-found", "--selector=!skewsafe.example.com/keep")
		i.apply(t, true)
		i.waitForRollout(t)
		if after := pools(t); after != before {
			t.Errorf("before: %s\nafter: %s", before, after)
		}
	})

	step(t, "the namespace refuses a pod that is not restricted", func(t *testing.T) {
		_, err := run("kubectl", "-n", i.namespace, "run", "root", "--image=none", "--dry-run=server", `--overrides={"spec":{"serviceAccountName":"apiserver"}}`)
		if err == nil || !strings.Contains(err.Error(), "violates PodSecurity") {
			t.Errorf("got %v, want a PodSecurity violation", err)
		}
	})

	step(t, "view may read and edit may write", func(t *testing.T) {
		for role, mayWrite := range map[string]bool{"view": false, "edit": true, "admin": true} {
			kubectl(t, "create", "rolebinding", "e2e-"+role, "--clusterrole="+role, "--user=e2e-"+role)
			t.Cleanup(func() { kubectl(t, "delete", "rolebinding", "e2e-"+role) })
			eventuallyRun(t, "kubectl", "get", "workerpools", "--as=e2e-"+role)
			_, err := run("kubectl", "scale", "workerpool", "transcoders", "--replicas=5", "--as=e2e-"+role)
			if (err == nil) != mayWrite {
				t.Errorf("scaling as %s: %v", role, err)
			}
		}
	})

	step(t, "a policy can name a time zone", func(t *testing.T) {
		const policy = "testdata/time-zone-policy.yaml"
		update := []string{"label", "workerpool", "thumbnails", "e2e=time-zone", "--dry-run=server"}
		kubectl(t, "create", "-f", policy)
		t.Cleanup(func() {
			kubectl(t, "delete", "-f", policy)
			eventuallyRun(t, "kubectl", update...)
		})
		controlplane.Eventually(t, "the denial", func() error {
			out, err := run("kubectl", update...)
			if err == nil || !strings.Contains(err.Error(), "it is 9 o'clock in Tokyo") {
				return errors.Join(errors.New(out), err)
			}
			return nil
		})
	})

	step(t, "the doctor finds the ServiceAccount and nothing wrong", func(t *testing.T) {
		controlplane.Eventually(t, "a clean report", func() error {
			out, err := run(plugin(t), "doctor", controlplane.V1)
			if !strings.Contains(out, "skewsafe/apiserver") || !strings.Contains(out, "found no problem.") {
				return errors.Join(errors.New(out), err)
			}
			t.Log("\n" + out + "\n" + mustRun(t, plugin(t), "status", "--watch"))
			return err
		})
	})

	step(t, "applying again changes nothing", func(t *testing.T) {
		kubectl(t, "diff", "-k", i.applied)
		kubectl(t, "apply", "-k", i.applied)
		kubectl(t, "apply", "-k", i.applied, "--server-side", "--dry-run=server")
		kubectl(t, "get", "workerpools")
	})

	step(t, "the certificate rotates", i.rotate)

	step(t, "deleting the pod loses no data", func(t *testing.T) {
		before := pools(t)
		kubectl(t, "-n", i.namespace, "delete", "pods", "--all")
		i.waitForRollout(t)
		if after := pools(t); after != before {
			t.Errorf("before: %s\nafter: %s", before, after)
		}
		if pods := i.restarts(t); pods != "" {
			t.Errorf("crashed: %s", pods)
		}
	})

	step(t, "the doctor explains a server with no pod", func(t *testing.T) {
		kubectl(t, "-n", i.namespace, "scale", "deployment/apiserver", "--replicas=0")
		controlplane.Eventually(t, "the diagnosis", func() error {
			out, err := run(plugin(t), "doctor", controlplane.V1, "-o=json")
			if err == nil || !strings.Contains(out, `"NoEndpoints"`) || !strings.Contains(out, `"serviceAccount": "skewsafe/apiserver"`) {
				return fmt.Errorf("the doctor said: %s", out)
			}
			return nil
		})
		kubectl(t, "-n", i.namespace, "scale", "deployment/apiserver", "--replicas=1")
		i.waitForRollout(t)
	})

	step(t, "uninstalling leaves nothing", i.uninstall)
}
