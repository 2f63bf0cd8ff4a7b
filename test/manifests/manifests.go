// Package manifests customizes artifacts/ as an operator would.
package manifests

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

// Copy copies artifacts/ and returns the copy's path, with the namespace and the port each changed in its one place.
func Copy(t *testing.T, namespace string, port int) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS(filepath.Join(controlplane.Root(t), "artifacts"))); err != nil {
		t.Fatal(err)
	}
	Configure(t, dir, namespace, port)
	return dir
}

// Configure changes the namespace and the port in a copy of artifacts/.
func Configure(t *testing.T, dir, namespace string, port int) {
	t.Helper()
	file := filepath.Join(dir, "components/settings/kustomization.yaml")
	settings, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	for setting, value := range map[string]string{"namespace": namespace, "port": strconv.Itoa(port)} {
		place := regexp.MustCompile(`\S+ # the ` + setting)
		if n := len(place.FindAll(settings, -1)); n != 1 {
			t.Fatalf("the %s is set in %d places", setting, n)
		}
		settings = place.ReplaceAll(settings, []byte(value+" #"))
	}
	write(t, file, string(settings))
}

// Overlay writes a kustomization that stands beside the shipped overlays in a Copy, and returns its directory.
func Overlay(t *testing.T, artifacts, kustomization string) string {
	t.Helper()
	dir, err := os.MkdirTemp(filepath.Join(artifacts, "overlays"), "custom")
	if err != nil {
		t.Fatal(err)
	}
	write(t, filepath.Join(dir, "kustomization.yaml"), kustomization)
	return dir
}

func write(t *testing.T, file, content string) {
	t.Helper()
	if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}
