// Command two-servers runs two servers in one process, on RecommendedOptions. Each has a Negotiator with no flags.
package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/options"
	"k8s.io/component-base/cli"

	"github.com/skewsafe/skewsafe/examples/internal/pools"
	"github.com/skewsafe/skewsafe/pkg/negotiate"
)

func main() {
	o := pools.NewOptions()
	cmd := &cobra.Command{Use: "two-servers", Args: cobra.NoArgs}
	o.AddFlags(cmd.Flags())
	secondPort := cmd.Flags().Int("second-secure-port", 8444, "The port of the second server.")
	cmd.RunE = func(*cobra.Command, []string) error {
		return run(server.SetupSignalContext(), o, o.SecureServing.BindPort, *secondPort)
	}
	os.Exit(cli.Run(cmd))
}

func run(ctx context.Context, o *options.RecommendedOptions, ports ...int) error {
	running, ctx := errgroup.WithContext(ctx)
	var servers []*server.GenericAPIServer
	for _, port := range ports {
		o.SecureServing.BindPort = port
		o.SecureServing.Listener = nil
		s, err := newServer(ctx, o)
		if err != nil {
			return err
		}
		servers = append(servers, s)
	}
	for _, s := range servers {
		prepared := s.PrepareRun()
		running.Go(func() error { return prepared.RunWithContext(ctx) })
	}
	return running.Wait()
}

func newServer(ctx context.Context, o *options.RecommendedOptions) (*server.GenericAPIServer, error) {
	config, err := pools.NewConfig(o)
	if err != nil {
		return nil, err
	}
	host := negotiate.New()
	if err := host.ApplyToWithContext(ctx, o, config); err != nil {
		return nil, err
	}
	s, err := pools.NewServer("two-servers", config)
	if err != nil {
		return nil, err
	}
	return s, host.Install(s)
}
