//go:build chart

package chart

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/manifests"
)

// equivalents pairs each overlay and component with the values that mean the same.
var equivalents = []struct {
	overlay    string
	components []string
	values     string
}{
	{"default", nil, ""},
	{"ha", nil, "etcd: {mode: cluster, cluster: {tls: {type: existingSecret}}}"},
	{"default", []string{"cert-manager", "no-resource-quota"},
		"tls: {type: cert-manager}\nresourceQuota: {enabled: false}"},
	{"ha", []string{"cert-manager-etcd", "storage-version-lease"},
		"etcd: {mode: cluster, cluster: {tls: {type: cert-manager}}}\nstorageVersionLease: {enabled: true}"},
	{"default", []string{"monitoring"}, "monitoring: {enabled: true}"},
	{"default", []string{"monitoring", "cert-manager"}, "monitoring: {enabled: true}\ntls: {type: cert-manager}"},
}

func TestChartMatchesOverlays(t *testing.T) {
	t.Parallel()
	const namespace = "elsewhere"
	artifacts := manifests.Copy(t, namespace, 10250)
	for _, e := range equivalents {
		t.Run(strings.Join(append([]string{e.overlay}, e.components...), "+"), func(t *testing.T) {
			t.Parallel()
			kustomization := fmt.Sprintf("resources: [../%s]\ncomponents:\n", e.overlay)
			for _, component := range append(e.components, "settings") {
				kustomization += "- ../../components/" + component + "\n"
			}
			dir := manifests.Overlay(t, artifacts, kustomization)
			out, err := run("", controlplane.Binary(t, "1.34", "kubectl"), "kustomize", dir)
			check(t, err)
			overlay := decode(t, out)
			delete(overlay, "Namespace/"+namespace) // Helm creates it.

			out, err = template(t, "release", namespace, "fullnameOverride: prefix\ncontainerPort: 10250\n"+e.values)
			check(t, err)
			chart := decode(t, strings.NewReplacer("prefix-", "", "prefix:", "skewsafe:").Replace(out))

			if diff := cmp.Diff(overlay, chart, intendedDifferences...); diff != "" {
				t.Errorf("change both or neither (-overlay +chart):\n%s", diff)
			}
		})
	}
}

var intendedDifferences = []cmp.Option{
	cmp.Transformer("withoutHelmMetadata", func(object *unstructured.Unstructured) map[string]any {
		object = object.DeepCopy()
		for _, label := range []string{"instance", "managed-by", "name", "part-of"} {
			unstructured.RemoveNestedField(object.Object, "metadata", "labels", "app.kubernetes.io/"+label)
		}
		for _, path := range [][]string{
			{"metadata", "labels", "helm.sh/chart"},
			{"metadata", "annotations", "helm.sh/resource-policy"},
			{"metadata", "annotations", "skewsafe.example.com/storage"},
			{"spec", "template", "metadata", "labels", "app.kubernetes.io/instance"},
		} {
			unstructured.RemoveNestedField(object.Object, path...)
		}
		if len(object.GetLabels()) == 0 {
			object.SetLabels(nil)
		}
		if len(object.GetAnnotations()) == 0 {
			object.SetAnnotations(nil)
		}
		return object.Object
	}),
	// The chart spells out two defaults.
	cmpopts.IgnoreMapEntries(func(key string, value any) bool {
		return key == "imagePullPolicy" && value == "IfNotPresent"
	}),
	// Components append flags and volumes, so their order is arbitrary.
	cmp.FilterPath(isUnordered, cmpopts.AcyclicTransformer("sorted", func(list []any) []string {
		var items []string
		for _, item := range list {
			if item != "--serving-cert-service=apiserver" {
				items = append(items, fmt.Sprint(item))
			}
		}
		slices.Sort(items)
		return items
	})),
}

func isUnordered(path cmp.Path) bool {
	field, ok := path.Index(-2).(cmp.MapIndex)
	return ok && slices.Contains([]string{"args", "volumes", "volumeMounts"}, field.Key().String())
}

func TestEveryOverlayAndComponentIsCompared(t *testing.T) {
	t.Parallel()
	compared := []string{"settings", "v1"} // Both overlays include these.
	for _, e := range equivalents {
		compared = append(compared, e.overlay)
		compared = append(compared, e.components...)
	}
	for _, dir := range []string{"overlays", "components"} {
		entries, err := os.ReadDir(filepath.Join(controlplane.Root(t), "artifacts", dir))
		check(t, err)
		for _, entry := range entries {
			if !slices.Contains(compared, entry.Name()) {
				t.Errorf("add %s/%s to the chart, and its values to the equivalents in this file", dir, entry.Name())
			}
		}
	}
}
