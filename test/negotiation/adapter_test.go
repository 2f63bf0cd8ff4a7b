//go:build matrix

package negotiation

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/skewsafe/skewsafe/pkg/negotiate"
	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/negotiation/behavior"
)

const customMetrics = "v1beta2.custom.metrics.k8s.io"

// buildAdapterWith is buildWith for the adapter. Its module has other versions of the dependencies, which take minutes
// to compile. Build holds a lock, so that parallel tests do not each compile them.
func buildAdapterWith(t *testing.T, files map[string]string) string {
	t.Helper()
	controlplane.Build(t, controlplane.MetricsAdapter)
	return buildWith(t, adapterDir, ".", files)
}

func adapterOptions(t *testing.T, h *controlplane.Host) controlplane.ServerOptions {
	h.ApplyFiles(t, adapterDir+"/rbac.yaml")
	return controlplane.ServerOptions{Program: controlplane.MetricsAdapter, Adapter: true, ServiceAccount: "skewsafe/metrics-adapter"}
}

// The fault of kubernetes/kubernetes#124533.
func TestAdapterWithoutTheLibraryIsNeverReady(t *testing.T) {
	t.Parallel()
	source := withoutTheLibrary(t, adapterDir)
	h := controlplane.SharedHost(t, "1.28")
	options := adapterOptions(t, h)
	options.Program, options.NoWait = buildAdapterWith(t, map[string]string{"main.go": source}), true
	s := h.StartServer(t, options)
	s.AwaitLog(t, "failed to list *v1.FlowSchema: the server could not find the requested resource")
	awaitPage(t, s, "/readyz/informer-sync", "*v1.FlowSchema")
}

func TestAdapterServesMetricsAndClassifies(t *testing.T) {
	t.Parallel()
	h := controlplane.StartHost(t, "1.28")
	host := startRecorder(t, h)
	options := adapterOptions(t, h)
	options.HostURL = host.URL
	adapter := startAdapter(t, h, options)
	for _, name := range []string{"encoders", "*"} {
		resp, err := controlplane.Get(t, h.Config(), "/apis/custom.metrics.k8s.io/v1beta2/namespaces/default/workerpools.skewsafe.example.com/"+name+"/queue_length")
		must(t, err)
		wantText(t, resp.Body, `"value":"50"`)
	}
	behavior.Classification(t, h).Await(t, "a FlowSchema to classify", adapter.Config())

	// A server with no admission asks for none, and its role has no such permission (kubernetes-sigs/kueue#11848).
	behavior.AwaitState(t, adapter, validatingPolicies, negotiate.Off, "")
	host.wantNone(t, "admissionregistration")
	if code := adapter.Stop(t); code != 0 {
		t.Errorf("the adapter exited with %d", code)
	}
}

// startAdapter starts our server and the adapter, and creates the example's WorkerPool and autoscaler.
func startAdapter(t *testing.T, h *controlplane.Host, options controlplane.ServerOptions) *controlplane.Server {
	h.Register(t, h.StartServer(t, controlplane.ServerOptions{}))
	adapter := h.StartServer(t, options)
	h.Register(t, adapter, customMetrics)
	h.ApplyFiles(t, adapterDir+"/autoscaler.yaml")
	return adapter
}

func TestAutoscalerScalesAWorkerPool(t *testing.T) {
	t.Parallel()
	h := controlplane.StartHost(t, "1.25")
	startAdapter(t, h, adapterOptions(t, h))
	h.StartControllerManager(t, "--controllers=horizontalpodautoscaling", "--horizontal-pod-autoscaler-sync-period=1s")
	controlplane.Eventually(t, "the pool to be scaled to 5", func() error {
		resp, err := controlplane.Get(t, h.Config(), pools.Path()+"/encoders/scale")
		if err == nil && (resp.Code != http.StatusOK || !strings.Contains(resp.Body, `"spec":{"replicas":5}`)) {
			return fmt.Errorf("its scale is %s", resp.Body)
		}
		return err
	})
}
