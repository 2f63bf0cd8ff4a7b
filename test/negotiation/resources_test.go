//go:build matrix

package negotiation

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"

	"github.com/skewsafe/skewsafe/pkg/negotiate"
	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/negotiation/behavior"
)

// A custom resource appears with no restart of the host, so no watch breaks to tell of it.
func TestOwnAPIIsFollowedAsItIsInstalledAndUpgraded(t *testing.T) {
	t.Parallel()
	h := controlplane.SharedHost(t, "1.28")
	group := behavior.Name() + ".example.com"
	config := h.Config()
	n := negotiate.New(negotiate.API{Feature: "widgets", Group: group, Resource: "widgets", Kind: "Widget",
		Versions: []string{"v2", "v1"}})
	must(t, n.Wrap(config))
	v2 := schema.GroupVersionResource{Group: group, Version: "v2", Resource: "widgets"}
	informer := dynamicinformer.NewFilteredDynamicInformer(dynamic.NewForConfigOrDie(config),
		v2, "default", 0, nil, nil).Informer()
	go informer.RunWithContext(t.Context())
	await := func(state negotiate.State, widgets int) {
		t.Helper()
		controlplane.Eventually(t, fmt.Sprintf("%d widgets, %s", widgets, state), func() error {
			all := n.Status()
			status, keys := all[len(all)-1], informer.GetStore().ListKeys()
			if !informer.HasSynced() || status.State != state || len(keys) != widgets {
				return fmt.Errorf("got %+v and %v", status, keys)
			}
			return nil
		})
	}
	await(negotiate.Absent, 0)

	var versions []string
	for i, state := range []negotiate.State{negotiate.Converted, negotiate.Native} {
		version := fmt.Sprint("v", i+1)
		versions = append(versions, fmt.Sprintf(
			"{name: %s, served: true, storage: %t, schema: {openAPIV3Schema: {type: object}}}", version, i == 0))
		h.Apply(t, fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.%[1]s}
spec: {group: %[1]s, scope: Namespaced, names: {plural: widgets, kind: Widget}, versions: [%[2]s]}
`, group, strings.Join(versions, ", ")))
		await(state, i)
		h.Apply(t, fmt.Sprintf("apiVersion: %s/%s\nkind: Widget\nmetadata: {namespace: default, name: %[2]s}",
			group, version))
		await(state, i+1)
	}
}
