package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// logged is a T that keeps what is logged.
type logged struct {
	T
	text strings.Builder
}

func (l *logged) Logf(format string, args ...any) { fmt.Fprintf(&l.text, format, args...) }

func TestNamedDirectoryIsMatchedByVersion(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "hosts [all]")
	t.Setenv("KUBE_BIN_DIRS", dir)
	for minor, layout := range map[string]string{
		"1.27": ".",
		"1.28": "1.28.0/bin",
		"1.29": "v1.29/kubernetes/server/bin",
		"1.30": "k8s/1.30.0-linux-amd64",
		"1.31": "kubernetes/server/bin",
	} {
		file := filepath.Join(dir, layout, "kube-apiserver")
		Must(t, os.MkdirAll(filepath.Dir(file), 0o755))
		Must(t, os.WriteFile(file, []byte("#!/bin/sh\necho Kubernetes v"+minor+".0\n"), 0o755))
		if got := releaseOf(t, minor).findNamed(t, "kube-apiserver"); got != file {
			t.Errorf("%s: found %q, want %q", minor, got, file)
		}
	}
	log := &logged{T: t}
	if got := releaseOf(t, "1.32").findNamed(log, "kube-apiserver"); got != "" || log.text.Len() > 0 {
		t.Errorf("found %q for 1.32, and logged %q", got, log.text.String())
	}
}

func TestNamedDirectoryWithoutAWorkingHostIsReported(t *testing.T) {
	empty, broken := t.TempDir(), t.TempDir()
	Must(t, os.WriteFile(filepath.Join(broken, "kube-apiserver"), nil, 0o644))
	for dir, want := range map[string]string{
		empty:                          "holds no kube-apiserver",
		filepath.Join(empty, "absent"): "holds no kube-apiserver",
		broken:                         "does not run",
	} {
		t.Setenv("KUBE_BIN_DIRS", dir)
		log := &logged{T: t}
		releaseOf(t, "1.32").findNamed(log, "kube-apiserver")
		if text := log.text.String(); !strings.Contains(text, dir) || !strings.Contains(text, want) {
			t.Errorf("%s: logged %q, want %q", dir, text, want)
		}
	}
}

func TestNamedDirectoryHasExactAndNewerVersions(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("KUBE_BIN_DIRS", dir)
	for _, version := range []string{"1.34.10", "1.34.1+vendor", "1.99.0-beta.1"} {
		file := filepath.Join(dir, version, "kube-apiserver")
		Must(t, os.MkdirAll(filepath.Dir(file), 0o755))
		Must(t, os.WriteFile(file, []byte("#!/bin/sh\necho Kubernetes v"+version+"\n"), 0o755))
	}
	for name, want := range map[string]string{
		"1.34.1":        "1.34.1+vendor",
		"1.34.10":       "1.34.10",
		"1.34.2":        "",
		"1.99":          "1.99.0-beta.1",
		"1.99.0-beta.1": "1.99.0-beta.1",
		"1.99.0":        "",
	} {
		if want != "" {
			want = filepath.Join(dir, want, "kube-apiserver")
		}
		if got := releaseOf(t, name).findNamed(t, "kube-apiserver"); got != want {
			t.Errorf("%s: found %q, want %q", name, got, want)
		}
	}
}
