// Command stock-apiserver serves WorkerPools the way upstream's sample is wired, with neither library.
// Tests use it as their control, and benchmarks as their baseline.
package main

import (
	"context"
	"errors"
	"net"
	"os"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/options"
	"k8s.io/component-base/cli"
	_ "k8s.io/component-base/metrics/prometheus/restclient" // as in the real server

	"github.com/skewsafe/skewsafe/internal/api"
	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe"
	"github.com/skewsafe/skewsafe/pkg/registry/workerpool"
)

func main() {
	o := options.NewRecommendedOptions(api.EtcdPrefix, nil)
	var encoding string
	var shutdownDelay time.Duration
	command := &cobra.Command{
		Use: "stock-apiserver",
		RunE: func(*cobra.Command, []string) error {
			stored := schema.GroupVersion{Group: skewsafe.GroupName, Version: encoding}
			o.Etcd.StorageConfig.Codec = api.Codecs.LegacyCodec(stored)
			return serve(server.SetupSignalContext(), o, shutdownDelay)
		},
	}
	o.AddFlags(command.Flags())
	command.Flags().StringVar(&encoding, "encoding", "v1", "The version in which to store objects.")
	command.Flags().DurationVar(&shutdownDelay, "shutdown-delay-duration", 0, "How long to keep serving after SIGTERM.")
	os.Exit(cli.Run(command))
}

func serve(ctx context.Context, o *options.RecommendedOptions, shutdownDelay time.Duration) error {
	if err := errors.Join(o.Validate()...); err != nil {
		return err
	}
	loopback := []net.IP{net.IPv4(127, 0, 0, 1)}
	if err := o.SecureServing.MaybeDefaultWithSelfSignedCerts("localhost", nil, loopback); err != nil {
		return err
	}
	config := api.NewConfig()
	if err := options.NewServerRunOptions().ApplyTo(&config.Config); err != nil {
		return err
	}
	config.ShutdownDelayDuration = shutdownDelay
	config.ShutdownWatchTerminationGracePeriod = 5 * time.Second
	if err := o.ApplyTo(config); err != nil {
		return err
	}
	s, err := config.Complete().New("stock-apiserver", server.NewEmptyDelegate())
	if err != nil {
		return err
	}
	storage, err := workerpool.NewStorage(api.Scheme, config.RESTOptionsGetter)
	if err != nil {
		return err
	}
	if err := api.Install(s, storage, func(schema.GroupVersionResource) bool { return true }); err != nil {
		return err
	}
	s.AddPostStartHookOrDie("storage-readiness", s.StorageReadinessHook.Hook)
	return s.PrepareRun().RunWithContext(ctx)
}
