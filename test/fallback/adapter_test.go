//go:build matrix

package fallback

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

const encoderPod = `
{apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: default}}
---
apiVersion: v1
kind: Pod
metadata:
  name: encoder
  namespace: default
  labels: {app: encoder}
  annotations: {skewsafe.example.com/queue-length: "30"}
spec:
  containers: [{name: encoder, image: example.com/encoder:1}]
`

func TestAutoscalerScalesADeploymentOnThePodMetric(t *testing.T) {
	t.Parallel()
	const directory = "examples/custom-metrics-adapter/"
	// On newer hosts, Register waits for resources in aggregated discovery, where an adapter does not list its metrics.
	host := controlplane.StartHost(t, "1.25")
	host.ApplyFiles(t, directory+"rbac.yaml", directory+"pod-autoscaler.yaml")
	adapter := host.StartServer(t, controlplane.ServerOptions{
		Program:        controlplane.MetricsAdapter,
		Adapter:        true,
		ServiceAccount: "skewsafe/metrics-adapter",
	})
	host.Register(t, adapter, "v1beta1.custom.metrics.k8s.io", "v1beta2.custom.metrics.k8s.io")

	host.Apply(t, encoderPod)
	pods := host.Client.CoreV1().Pods("default")
	pod, err := pods.Get(t.Context(), "encoder", metav1.GetOptions{})
	controlplane.Must(t, err)
	pod.Status.Phase = corev1.PodRunning
	_, err = pods.UpdateStatus(t.Context(), pod, metav1.UpdateOptions{})
	controlplane.Must(t, err)
	for _, version := range []string{"v1beta1", "v1beta2"} {
		for _, name := range []string{"encoder", "*"} {
			path := "/apis/custom.metrics.k8s.io/" + version + "/namespaces/default/pods/" + name + "/queue_length"
			response, err := controlplane.Get(t, host.Config(), path)
			controlplane.Must(t, err)
			controlplane.WantText(t, response.Body, `"kind":"Pod"`, `"value":"30"`)
		}
	}

	host.StartControllerManager(t, "--controllers=horizontalpodautoscaling", "--horizontal-pod-autoscaler-sync-period=1s")
	controlplane.Eventually(t, "the Deployment to be scaled to 3", func() error {
		scale, err := host.Client.AppsV1().Deployments("default").GetScale(t.Context(), "encoders", metav1.GetOptions{})
		if err == nil && scale.Spec.Replicas != 3 {
			return fmt.Errorf("spec.replicas is %d", scale.Spec.Replicas)
		}
		return err
	})
}
