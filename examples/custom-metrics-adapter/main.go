// Command custom-metrics-adapter serves a custom metric of pods and of WorkerPools, for HorizontalPodAutoscalers. It
// enables API Priority and Fairness, and pkg/negotiate makes that work on Kubernetes before 1.29.
package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"
	genericapiserver "k8s.io/apiserver/pkg/server"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/component-base/cli"
	basecmd "sigs.k8s.io/custom-metrics-apiserver/pkg/cmd"
	"sigs.k8s.io/custom-metrics-apiserver/pkg/cmd/options"

	"github.com/skewsafe/skewsafe/pkg/clientcompat"
	"github.com/skewsafe/skewsafe/pkg/generated/clientset/versioned"
	"github.com/skewsafe/skewsafe/pkg/negotiate"
)

var host = negotiate.New()

func main() {
	cmd := &cobra.Command{
		Use:   "custom-metrics-adapter",
		Short: "Serve the queue length of pods and WorkerPools as a custom metric",
		Args:  cobra.NoArgs,
	}
	adapter := &basecmd.AdapterBase{
		FlagSet:                           cmd.Flags(),
		CustomMetricsAdapterServerOptions: options.NewCustomMetricsAdapterServerOptions(),
	}
	adapter.Features.EnablePriorityAndFairness = true
	adapter.InstallFlags()
	host.AddFlags(adapter.Flags())
	cmd.RunE = func(*cobra.Command, []string) error { return run(genericapiserver.SetupSignalContext(), adapter) }
	os.Exit(cli.Run(cmd))
}

func run(ctx context.Context, adapter *basecmd.AdapterBase) error {
	if err := host.WrapAdapterWithContext(ctx, adapter); err != nil {
		return err
	}
	config, err := adapter.ClientConfig()
	if err != nil {
		return err
	}
	client, err := versioned.NewForConfig(config)
	if err != nil {
		return err
	}
	coreClient, err := corev1client.NewForConfig(config)
	if err != nil {
		return err
	}
	adapter.WithCustomMetrics(queueLengths{pods: coreClient, pools: client.SkewsafeV1()})
	// This checks the OpenAPI documents, which kube-apiserver merges into the cluster's, and renames models that would
	// break them. Config fixes the adapter's settings, so it comes after WithCustomMetrics.
	serverConfig, err := adapter.Config()
	if err != nil {
		return err
	}
	if err := clientcompat.ApplyTo(serverConfig.GenericConfig); err != nil {
		return err
	}
	return negotiate.RunAdapter(ctx, host, adapter)
}
