// Command garden-apiserver is a server unlike the sample: it has two groups and an embedded PodSpec, and no generated
// code. Its releases really differ in their Go types: the build tag garden_next gives 1.1, and garden_third gives 1.2.
package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/options"
	servercompatibility "k8s.io/apiserver/pkg/util/compatibility"
	"k8s.io/component-base/cli"
	"k8s.io/component-base/compatibility"

	"github.com/skewsafe/skewsafe/pkg/storageversion"
	"github.com/skewsafe/skewsafe/test/minimal"
)

// This server asks nothing of the host but authentication and authorization, so it is ready on any.
var recommended = options.NewRecommendedOptions("/registry/garden", codecs.LegacyCodec(coreV1beta1, opsV1))

// adoption: begin
var storageOptions = storageversion.NewOptions()
var release, _ = servercompatibility.DefaultComponentGlobalsRegistry.ComponentGlobalsOrRegister("garden", compatibility.NewEffectiveVersionFromString(thisRelease, "", ""), nil)

// adoption: end

func main() {
	var stock bool
	command := &cobra.Command{
		Use:          "garden-apiserver",
		SilenceUsage: true,
		RunE:         func(*cobra.Command, []string) error { return serve(server.SetupSignalContext(), stock) },
	}
	flags := command.Flags()
	flags.BoolVar(&stock, "stock", false, "Run without pkg/storageversion.")
	flags.BoolVar(&servesOpenAPI, "openapi", false, "Serve OpenAPI documents.")
	flags.BoolVar(&usesClientcompat, "clientcompat", false, "Call clientcompat.ApplyTo.")
	flags.Func("codec-version", "The version of plants that the storage codec names.", func(version string) error {
		core := schema.GroupVersion{Group: coreV1beta1.Group, Version: version}
		recommended.Etcd.StorageConfig.Codec = codecs.LegacyCodec(core, opsV1)
		return nil
	})
	addFlags(flags)
	// adoption: begin
	storageOptions.AddFlags(flags)
	// adoption: end
	os.Exit(cli.Run(command))
}

func serve(ctx context.Context, stock bool) error {
	config := minimal.NewConfig(scheme)
	if err := applyOptions(config); err != nil {
		return err
	}
	if err := applyOpenAPIFlags(&config.Config); err != nil {
		return err
	}
	if stock {
		s, err := newServer(config)
		if err != nil {
			return err
		}
		return s.PrepareRun().RunWithContext(ctx)
	}

	// adoption: begin
	keeper, err := storageOptions.NewFromHistory(config, recommended.Etcd, storageversion.API{History: history, Scheme: scheme, Component: "garden", Release: release})
	if err != nil {
		return err
	}
	// adoption: end
	s, err := newServer(config)
	if err != nil {
		return err
	}
	// adoption: begin
	return keeper.Run(ctx, s.PrepareRun().RunWithContext)
	// adoption: end
}
