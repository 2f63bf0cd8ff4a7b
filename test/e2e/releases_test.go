//go:build e2e

package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

// wantStored waits for any migration, and checks its result.
func wantStored(t *testing.T, version, oldestRelease string) {
	t.Helper()
	want := "skewsafe.example.com/" + version + " " + oldestRelease
	controlplane.Eventually(t, "the stored versions and the oldest compatible release to be "+want, func() error {
		got, err := run("kubectl", "get", "storagerecord", "workerpools",
			"-o=jsonpath={.status.persistedVersions[*]} {.status.oldestCompatibleRelease}")
		if err == nil && got != want {
			return fmt.Errorf("they are %q", got)
		}
		return err
	})
	t.Log("\n" + mustRun(t, plugin(t), "status", "--watch", "--timeout=3m"))
}

func wantReleases(t *testing.T, release string) {
	t.Helper()
	controlplane.Eventually(t, "three replicas of release "+release, func() error {
		got, err := run("kubectl", "get", "serverreplicas", "-o=jsonpath={.items[*].status.release}")
		if err == nil && got != strings.Join([]string{release, release, release}, " ") {
			return fmt.Errorf("the replicas are at %q", got)
		}
		return err
	})
}

// workerClass is the file of an object that only a finalized release 1.3 accepts.
func workerClass(t *testing.T) string {
	return filepath.Join(controlplane.Root(t), "artifacts/examples/finalized/workerclass.yaml")
}

func wantNotFinalized(t *testing.T) {
	t.Helper()
	eventuallyRun(t, "kubectl", "get", "workerclasses")
	if _, err := run("kubectl", "create", "-f", workerClass(t)); !strings.Contains(fmt.Sprint(err), "skewsafe=1.3") {
		t.Fatalf("creating a class before finalizing: got %v", err)
	}
}
