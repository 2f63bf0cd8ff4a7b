//go:build chart

package chart

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/skewsafe/skewsafe/internal/tools/harness"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

func chartDir(t *testing.T) string {
	return filepath.Join(controlplane.Root(t), "artifacts/charts/skewsafe")
}

// run returns a program's standard output. The error holds its standard error. A Pod Security warning is an error too.
func run(stdin, program string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.Command(program, args...)
	cmd.Stdin = strings.NewReader(stdin)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", filepath.Base(program), err, &stderr)
	}
	if strings.Contains(stderr.String(), "PodSecurity") {
		return "", fmt.Errorf("%s: %s", filepath.Base(program), &stderr)
	}
	return string(out), nil
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v, want an error with %q", err, text)
		}
	}
}

// template renders the chart with a values file, without a cluster.
func template(t *testing.T, release, namespace, values string) (string, error) {
	return run(values, "helm", "template", release, chartDir(t), "--namespace="+namespace, "--values=-",
		"--kube-version=1.22.0", "--kubeconfig="+os.DevNull)
}

// objects are manifests by "Kind/name".
type objects map[string]*unstructured.Unstructured

func decode(t *testing.T, manifests string) objects {
	t.Helper()
	all := objects{}
	for _, object := range harness.Decode(t, manifests) {
		key := object.GetKind() + "/" + object.GetName()
		if all[key] != nil {
			t.Fatalf("%s appears twice", key)
		}
		all[key] = object
	}
	return all
}

func render(t *testing.T, values string) objects {
	t.Helper()
	out, err := template(t, "skewsafe", "skewsafe", values)
	check(t, err)
	return decode(t, out)
}

// typed converts an object, and fails on an unknown field or one of the wrong type.
func typed[T any](t *testing.T, all objects, key string) *T {
	t.Helper()
	if all[key] == nil {
		t.Fatalf("there is no %s", key)
	}
	object := new(T)
	check(t, runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(all[key].Object, object, true))
	return object
}
