// Command memory-apiserver serves Widgets from memory, with the three faults that pkg/clientcompat prevents. Its Watch
// knows nothing of streaming lists, and its types have neither OpenAPI model names nor protobuf.
package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/options"
	"k8s.io/component-base/cli"

	"github.com/skewsafe/skewsafe/pkg/clientcompat"
	"github.com/skewsafe/skewsafe/test/cmd/memory-apiserver/widgets"
)

func main() {
	o := options.NewRecommendedOptions("", nil)
	o.Etcd = nil
	// Without these two, a stock server is ready on every host.
	o.Admission = nil
	o.Features.EnablePriorityAndFairness = false
	command := &cobra.Command{Use: "memory-apiserver", Args: cobra.NoArgs}
	o.AddFlags(command.Flags())
	library := command.Flags().Bool("clientcompat", false, "Make the two calls of pkg/clientcompat.")
	command.RunE = func(*cobra.Command, []string) error { return serve(server.SetupSignalContext(), o, *library) }
	os.Exit(cli.Run(command))
}

func serve(ctx context.Context, o *options.RecommendedOptions, library bool) error {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(widgets.GroupVersion, &widgets.Widget{}, &widgets.WidgetList{})
	metav1.AddToGroupVersion(scheme, widgets.GroupVersion)
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})
	namer := openapi.NewDefinitionNamer(scheme)
	internal := schema.GroupVersion{Group: widgets.GroupVersion.Group, Version: runtime.APIVersionInternal}
	scheme.AddKnownTypes(internal, &widgets.Widget{}, &widgets.WidgetList{})
	codecs := serializer.NewCodecFactory(scheme)

	config := server.NewRecommendedConfig(codecs)
	config.OpenAPIConfig = server.DefaultOpenAPIConfig(widgets.Definitions, namer)
	config.OpenAPIV3Config = server.DefaultOpenAPIV3Config(widgets.Definitions, namer)
	if err := options.NewServerRunOptions().ApplyTo(&config.Config); err != nil {
		return err
	}
	if err := o.ApplyTo(config); err != nil {
		return err
	}
	install := (*server.GenericAPIServer).InstallAPIGroup
	if library {
		if err := clientcompat.ApplyTo(&config.Config); err != nil {
			return err
		}
		install = clientcompat.InstallAPIGroup
	}
	s, err := config.Complete().New("memory-apiserver", server.NewEmptyDelegate())
	if err != nil {
		return err
	}
	group := server.NewDefaultAPIGroupInfo(widgets.GroupVersion.Group, scheme, metav1.ParameterCodec, codecs)
	group.VersionedResourcesStorageMap["v1"] = map[string]rest.Storage{"widgets": widgets.NewStorage(scheme)}
	if err := install(s, &group); err != nil {
		return err
	}
	return s.PrepareRun().RunWithContext(ctx)
}
