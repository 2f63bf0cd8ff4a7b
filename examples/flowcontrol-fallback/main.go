// Command flowcontrol-fallback is the smallest server whose API Priority and Fairness (APF) works on Kubernetes 1.26
// and later. It serves only the generic endpoints, such as /version and /readyz. fallback.go is the file to copy, and
// rbac.yaml has the permissions.
//
// The file leaves these to pkg/negotiate:
//   - Kubernetes 1.22 to 1.25, which serve flowcontrol v1beta1 or v1beta2.
//   - Readiness when flowcontrol is disabled or forbidden. This server then waits, as a stock server does.
//   - Admission policies, which a server with admission needs at v1 too.
//   - The cluster's OpenAPI v2 document up to Kubernetes 1.27.
//   - Logs, metrics and /skewz, which show the version in use.
package main

import (
	"context"
	"errors"
	"net"
	"os"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/options"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/component-base/cli"
)

func main() {
	o := options.NewRecommendedOptions("", nil)
	o.Etcd, o.Admission, o.EgressSelector, o.Traces = nil, nil, nil, nil
	cmd := &cobra.Command{
		Use:   "flowcontrol-fallback",
		Short: "Classify requests with flowcontrol v1, or else v1beta3",
		Args:  cobra.NoArgs,
	}
	o.AddFlags(cmd.Flags())
	cmd.RunE = func(*cobra.Command, []string) error { return runServer(server.SetupSignalContext(), o) }
	os.Exit(cli.Run(cmd))
}

func runServer(ctx context.Context, o *options.RecommendedOptions) error {
	config, err := newConfig(o)
	if err != nil {
		return err
	}
	s, err := config.Complete().New("flowcontrol-fallback", server.NewEmptyDelegate())
	if err != nil {
		return err
	}
	return s.PrepareRun().RunWithContext(ctx)
}

func newConfig(o *options.RecommendedOptions) (*server.RecommendedConfig, error) {
	if err := errors.Join(o.Validate()...); err != nil {
		return nil, err
	}
	loopback := []net.IP{net.IPv4(127, 0, 0, 1)}
	if err := o.SecureServing.MaybeDefaultWithSelfSignedCerts("localhost", nil, loopback); err != nil {
		return nil, err
	}
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, metav1.Unversioned)
	config := server.NewRecommendedConfig(serializer.NewCodecFactory(scheme))
	if err := options.NewServerRunOptions().ApplyTo(&config.Config); err != nil {
		return nil, err
	}

	// CoreAPI loads --kubeconfig. It is applied first, so that the informers can be replaced before APF uses them.
	if err := o.CoreAPI.ApplyTo(config); err != nil {
		return nil, err
	}
	o.CoreAPI = nil
	config.ClientConfig.Wrap(withFlowControlFallback)
	client, err := kubernetes.NewForConfig(config.ClientConfig)
	if err != nil {
		return nil, err
	}
	config.SharedInformerFactory = informers.NewSharedInformerFactory(client, 0)

	return config, o.ApplyTo(config)
}
