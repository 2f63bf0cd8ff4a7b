// Command own-storage is an aggregated apiserver without etcd. It serves one resource, Notes, and keeps each Note in a
// ConfigMap of its host.
//
// The generic registry makes a resource in etcd behave as clients expect. Storage that is written by hand must keep
// those rules itself, and the comments say which client depends on each. Read storage.go, write.go and watch.go, in
// that order. rbac.yaml has the permissions.
package main

import (
	"context"
	"errors"
	"net"
	"os"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/options"
	"k8s.io/component-base/cli"

	"github.com/skewsafe/skewsafe/pkg/clientcompat"
	"github.com/skewsafe/skewsafe/pkg/negotiate"
)

var (
	// With one version, the same Go types also serve as the internal version.
	scheme = newScheme(version, runtime.APIVersionInternal)
	codecs = serializer.NewCodecFactory(scheme)
	host   = negotiate.New()
)

func main() {
	o := options.NewRecommendedOptions("", nil)
	o.Etcd = nil
	cmd := &cobra.Command{Use: "own-storage", Short: "Serve Notes from ConfigMaps", Args: cobra.NoArgs}
	o.AddFlags(cmd.Flags())
	host.AddFlags(cmd.Flags())
	cmd.RunE = func(*cobra.Command, []string) error { return run(server.SetupSignalContext(), o) }
	os.Exit(cli.Run(cmd))
}

func run(ctx context.Context, o *options.RecommendedOptions) error {
	config, err := newConfig(ctx, o)
	if err != nil {
		return err
	}
	s, err := config.Complete().New("own-storage", server.NewEmptyDelegate())
	if err != nil {
		return err
	}
	notes, err := newStorage(config.ClientConfig)
	if err != nil {
		return err
	}
	info := server.NewDefaultAPIGroupInfo(group, scheme, metav1.ParameterCodec, codecs)
	info.VersionedResourcesStorageMap[version] = map[string]rest.Storage{resource.Resource: notes}
	// A Note has no protobuf encoding. If the server offered one, the namespace controller would get only errors.
	if err := clientcompat.InstallAPIGroup(s, &info); err != nil {
		return err
	}
	if err := host.Install(s); err != nil {
		return err
	}
	return s.PrepareRun().RunWithContext(ctx)
}

func newConfig(ctx context.Context, o *options.RecommendedOptions) (*server.RecommendedConfig, error) {
	if err := errors.Join(o.Validate()...); err != nil {
		return nil, err
	}
	loopback := []net.IP{net.IPv4(127, 0, 0, 1)}
	if err := o.SecureServing.MaybeDefaultWithSelfSignedCerts("localhost", nil, loopback); err != nil {
		return nil, err
	}
	config := server.NewRecommendedConfig(codecs)
	namer := openapi.NewDefinitionNamer(newScheme(version))
	config.OpenAPIConfig = server.DefaultOpenAPIConfig(definitions, namer)
	config.OpenAPIV3Config = server.DefaultOpenAPIV3Config(definitions, namer)
	if err := options.NewServerRunOptions().ApplyTo(&config.Config); err != nil {
		return nil, err
	}
	config.ShutdownWatchTerminationGracePeriod = 5 * time.Second // Otherwise open watches delay the exit by a minute.

	// This replaces o.ApplyTo(config), so that admission and API Priority and Fairness work on every host.
	if err := host.ApplyToWithContext(ctx, o, config); err != nil {
		return nil, err
	}
	return config, clientcompat.ApplyTo(&config.Config)
}
