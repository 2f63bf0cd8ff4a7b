// Command options-one-by-one is a server that applies each group of options itself, and uses pkg/negotiate.
package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/options"
	"k8s.io/client-go/kubernetes"
	"k8s.io/component-base/cli"

	"github.com/skewsafe/skewsafe/examples/internal/pools"
	"github.com/skewsafe/skewsafe/pkg/negotiate"
)

var host = negotiate.New()

func main() {
	o := pools.NewOptions()
	cmd := &cobra.Command{Use: "options-one-by-one", Args: cobra.NoArgs}
	o.AddFlags(cmd.Flags())
	host.AddFlags(cmd.Flags())
	cmd.RunE = func(*cobra.Command, []string) error { return run(server.SetupSignalContext(), o) }
	os.Exit(cli.Run(cmd))
}

func run(ctx context.Context, o *options.RecommendedOptions) error {
	config, err := pools.NewConfig(o)
	if err != nil {
		return err
	}
	if err := apply(ctx, o, config); err != nil {
		return err
	}
	s, err := pools.NewServer("options-one-by-one", config)
	if err != nil {
		return err
	}
	if err := host.Install(s); err != nil {
		return err
	}
	return s.PrepareRun().RunWithContext(ctx)
}

func apply(ctx context.Context, o *options.RecommendedOptions, config *server.RecommendedConfig) error {
	if err := o.Etcd.ApplyTo(&config.Config); err != nil {
		return err
	}
	if err := o.SecureServing.ApplyToConfig(&config.Config); err != nil {
		return err
	}
	if err := o.CoreAPI.ApplyTo(config); err != nil {
		return err
	}
	if err := host.ConnectWithContext(ctx, config, o.Authentication); err != nil {
		return err
	}
	if err := o.Authentication.ApplyTo(&config.Authentication, config.SecureServing, config.OpenAPIConfig); err != nil {
		return err
	}
	if err := o.Authorization.ApplyTo(&config.Authorization); err != nil {
		return err
	}
	client, err := kubernetes.NewForConfig(config.ClientConfig)
	if err != nil {
		return err
	}
	if err := o.Features.ApplyTo(&config.Config, client, config.SharedInformerFactory); err != nil {
		return err
	}
	return host.ApplyAdmission(o.Admission, config, o.FeatureGate)
}
