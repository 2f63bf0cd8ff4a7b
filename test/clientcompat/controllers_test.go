//go:build matrix

package clientcompat

import (
	"strings"
	"testing"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

const widgetAPI = "memory.example.com/v1"

// widgetCluster runs memory-apiserver, and the controllers of the current Kubernetes. They have work waiting: a Widget
// and a ConfigMap whose owner is deleted, a quota on Secrets, and a namespace to delete.
type widgetCluster struct {
	cluster
	controllers *controlplane.Process
}

func startWidgetCluster(t *testing.T, flags ...string) widgetCluster {
	c := cluster{t, controlplane.StartHost(t, controlplane.Current)}
	options := controlplane.ServerOptions{Program: controlplane.MemoryAPIServer, NoEtcd: true, Flags: flags}
	c.Register(t, c.StartServer(t, options), "v1.memory.example.com")

	owner := c.create("v1", "ConfigMap", "owner", "")
	c.create(widgetAPI, "Widget", "dependent", owner)
	c.create("v1", "ConfigMap", "dependent", owner)
	c.kubectl("delete configmap owner")

	c.kubectl("create namespace limited")
	c.kubectl("create quota secrets --hard=secrets=5 -n limited")

	c.kubectl("create namespace doomed")
	c.create(widgetAPI, "Widget", "content", "namespace: doomed")
	c.kubectl("delete namespace doomed --wait=false")

	return widgetCluster{c, c.StartControllerManager(t, "--controllers=garbagecollector,resourcequota,namespace")}
}

func (c widgetCluster) secretsCounted() string {
	return c.kubectl("get quota secrets -n limited -o jsonpath={.status.used.secrets}")
}

func (c widgetCluster) apply() (string, error) {
	return c.try("apiVersion: "+widgetAPI+"\nkind: Widget\nmetadata: {name: applied, labels: {color: red}}",
		"apply --server-side -f - --show-managed-fields -o yaml")
}

func TestStockServerBreaksTheCluster(t *testing.T) {
	t.Parallel()
	c := startWidgetCluster(t)

	if _, err := c.apply(); err == nil || !strings.Contains(err.Error(), "no corresponding type") {
		t.Errorf("server-side apply: got %v", err)
	}

	c.waitFor("does not implement the protobuf marshalling interface", func() string {
		return c.kubectl("get namespace doomed -o jsonpath={.status.conditions[*].message}")
	})

	// The collector collects nothing until it gives up on the Widgets, and then everything but them.
	c.waitUntilGone("configmap/dependent")
	controlplane.WantText(t, c.controllers.Logs(), "not all resource monitors could be synced")
	c.create("v1", "ConfigMap", "later", c.create("v1", "ConfigMap", "later-owner", ""))
	c.kubectl("delete configmap later-owner")
	c.waitUntilGone("configmap/later")
	if !c.exists("widget/dependent") {
		t.Error("the Widget was collected")
	}

	c.waitFor("Timed out waiting for quota monitor sync", c.controllers.Logs)
	if counted := c.secretsCounted(); counted != "" {
		t.Errorf("the quota has counted %s Secrets", counted)
	}
	if !c.exists("namespace/doomed") {
		t.Error("the namespace was deleted")
	}
}

func TestTwoCallsRepairTheCluster(t *testing.T) {
	t.Parallel()
	c := startWidgetCluster(t, "--clientcompat")

	applied, err := c.apply()
	controlplane.Must(t, err)
	controlplane.WantText(t, applied, "operation: Apply", "f:color")

	c.waitUntilGone("namespace/doomed")

	c.waitUntilGone("widget/dependent")
	c.waitUntilGone("configmap/dependent")

	c.waitFor("0", c.secretsCounted)
	c.kubectl("create secret generic password -n limited")
	c.waitFor("1", c.secretsCounted)
	c.kubectl("delete secret password -n limited")
	c.waitFor("0", c.secretsCounted)
}
