package integration

import (
	"fmt"
	"testing"

	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/skewsafe/skewsafe/internal/tools/plugin"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

func TestPluginWorksWithOnlyV1Registered(t *testing.T) {
	t.Parallel()
	host := controlplane.StartHost(t, "1.34")
	host.Register(t, host.StartServer(t, controlplane.ServerOptions{}))
	host.Unregister(t, controlplane.V1beta1)
	controlplane.Eventually(t, "v1beta1 to be gone", func() error {
		if response, _ := controlplane.Get(t, host.Config(), "/apis/skewsafe.example.com/v1beta1"); response.Code != 404 {
			return fmt.Errorf("it answers %d", response.Code)
		}
		return nil
	})

	for command, want := range map[string]string{"status": "safe to roll back to", "doctor": "every replica"} {
		controlplane.Eventually(t, command+" to succeed", func() error {
			streams, _, out, errOut := genericiooptions.NewTestIOStreams()
			if code := plugin.Run([]string{"--kubeconfig=" + host.Kubeconfig, command}, streams); code != 0 {
				return fmt.Errorf("exit code %d: %s%s", code, out, errOut)
			}
			contains(t, command, out.String(), want)
			return nil
		})
	}
}
