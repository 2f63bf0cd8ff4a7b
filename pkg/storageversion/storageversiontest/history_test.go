package storageversiontest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/component-base/compatibility"
	"k8s.io/kube-openapi/pkg/common"

	"github.com/skewsafe/skewsafe/pkg/storageversion"
)

func TestCheckFailsUntilTheFileIsUpdated(t *testing.T) {
	api := storageversion.API{Scheme: runtime.NewScheme(), Release: compatibility.NewEffectiveVersionFromString("1.5", "", "")}
	if err := appsv1.AddToScheme(api.Scheme); err != nil {
		t.Fatal(err)
	}
	options := Options{
		File:      filepath.Join(t.TempDir(), "history.txt"),
		Groups:    []string{"apps"},
		NotStored: []string{"DaemonSet"},
	}
	if err := check(api, options, true); !strings.Contains(fmt.Sprint(err), "set Options.NoEnums") {
		t.Fatalf("without definitions: %.200v", err)
	}
	options.OpenAPI = func(common.ReferenceCallback) map[string]common.OpenAPIDefinition { return nil }
	if err := check(api, options, true); !strings.Contains(fmt.Sprint(err), "definitions lack io.k8s.api.apps.v1.") {
		t.Fatalf("with empty definitions: %.200v", err)
	}
	options.OpenAPI, options.NoEnums = nil, true
	if err := check(api, options, false); !strings.Contains(fmt.Sprint(err), "UPDATE_SCHEMA_HISTORY=1") {
		t.Fatalf("without a file: %.200v", err)
	}
	t.Setenv("UPDATE_SCHEMA_HISTORY", "1")
	CheckHistory(t, api, options)
	data, _ := os.ReadFile(options.File)
	const embedded = "1.5 add apps/v1 Deployment spec.template.spec.containers[*].env[*].valueFrom.fieldRef object#1\n"
	for _, line := range []string{embedded, "1.5 add apps/v1 Deployment spec.paused bool#7\n", "1.5 add apps/v1 ReplicaSet\n"} {
		if !strings.Contains(string(data), line) || strings.Contains(string(data), "DaemonSet") {
			t.Fatalf("the file lacks %q, or has DaemonSet", line)
		}
	}
	if err := check(api, options, false); err != nil {
		t.Fatal(err)
	}

	if err := os.WriteFile(options.File, []byte(strings.Replace(string(data), embedded, "", 1)), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := check(api, options, false); !strings.Contains(fmt.Sprint(err), embedded) {
		t.Errorf("with a line missing: %v", err)
	}
}
