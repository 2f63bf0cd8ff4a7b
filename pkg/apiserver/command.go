package apiserver

import (
	"context"
	"runtime/debug"

	"github.com/spf13/cobra"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	logsapi "k8s.io/component-base/logs/api/v1"
	_ "k8s.io/component-base/logs/json/register"            // --logging-format=json
	_ "k8s.io/component-base/metrics/prometheus/restclient" // metrics of requests to the host

	"github.com/skewsafe/skewsafe/internal/version"
)

func init() {
	utilruntime.Must(logsapi.AddFeatureGates(utilfeature.DefaultMutableFeatureGate))
}

// NewCommand returns the server's command. It serves until its context ends.
func NewCommand() *cobra.Command {
	o := NewOptions()
	logs := logsapi.NewLoggingConfiguration() // Not among the Options, because it applies to the whole process.
	command := &cobra.Command{
		Use:   "skewsafe-apiserver",
		Short: "Serve the skewsafe.example.com API behind a cluster's kube-apiserver",
		Long: "Serve the skewsafe.example.com API behind a cluster's kube-apiserver, from 1.22 on.\n\n" +
			"Objects are stored in the etcd given by --etcd-servers, or in an embedded one under --embedded-etcd-dir.\n" +
			"Outside a pod, set --kubeconfig, --authentication-kubeconfig and --authorization-kubeconfig.",
		Version:       buildVersion(),
		Args:          cobra.NoArgs,
		SilenceUsage:  true,
		SilenceErrors: true,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := o.Complete(); err != nil {
				return err
			}
			if err := logsapi.ValidateAndApply(logs, o.Recommended.FeatureGate); err != nil {
				return err
			}
			if err := o.Validate(); err != nil {
				return err
			}
			return run(command.Context(), o)
		},
	}
	o.AddFlags(command.Flags())
	logsapi.AddFlags(logs, command.Flags())
	return command
}

func run(ctx context.Context, o *Options) error {
	config, err := o.Config(ctx)
	if err != nil {
		return err
	}
	server, err := config.Complete().New()
	if err != nil {
		return err
	}
	return server.Run(ctx)
}

// buildVersion names the API's release, and the versions of this module and of the library that it was built with.
func buildVersion() string {
	text := binaryRelease + ", build " + version.Get()
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range info.Deps {
			if module.Path == "k8s.io/apiserver" {
				text += ", k8s.io/apiserver " + module.Version
			}
		}
	}
	return text
}
