// Package api holds what the sample server and the example servers share: the scheme, the OpenAPI definitions and the
// serializers of the skewsafe API group.
package api

import (
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	endpointsopenapi "k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/server"

	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe"
	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe/install"
	"github.com/skewsafe/skewsafe/pkg/clientcompat"
	"github.com/skewsafe/skewsafe/pkg/generated/openapi"
)

// EtcdPrefix is the default of --etcd-prefix.
const EtcdPrefix = "/registry/" + skewsafe.GroupName

var (
	// Scheme holds every version of the group.
	Scheme = newScheme()
	// Codecs encode and decode what Scheme holds.
	Codecs = serializer.NewCodecFactory(Scheme)
)

func newScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	utilruntime.Must(install.Install(scheme))
	// The generic handlers look for request options, Status and discovery in the core group.
	core := schema.GroupVersion{Version: "v1"}
	metav1.AddToGroupVersion(scheme, core)
	return scheme
}

// NewConfig returns the generic defaults, with the group's OpenAPI definitions.
func NewConfig() *server.RecommendedConfig {
	config := server.NewRecommendedConfig(Codecs)
	namer := endpointsopenapi.NewDefinitionNamer(Scheme)
	config.OpenAPIConfig = server.DefaultOpenAPIConfig(openapi.GetOpenAPIDefinitions, namer)
	config.OpenAPIV3Config = server.DefaultOpenAPIV3Config(openapi.GetOpenAPIDefinitions, namer)
	config.OpenAPIConfig.Info.Title = "skewsafe"
	config.OpenAPIV3Config.Info.Title = "skewsafe"
	return config
}

// Install adds the API group to s. storage is keyed by resource path, such as "workerpools/status". A resource is
// installed in each version for which serves returns true.
func Install(
	s *server.GenericAPIServer, storage map[string]rest.Storage, serves func(schema.GroupVersionResource) bool,
) error {
	group := server.NewDefaultAPIGroupInfo(skewsafe.GroupName, Scheme, metav1.ParameterCodec, Codecs)
	group.PrioritizedVersions = nil
	for _, version := range Scheme.PrioritizedVersionsForGroup(skewsafe.GroupName) {
		served := maps.Clone(storage)
		maps.DeleteFunc(served, func(path string, _ rest.Storage) bool { return !serves(version.WithResource(path)) })
		if len(served) > 0 {
			group.PrioritizedVersions = append(group.PrioritizedVersions, version) // Discovery prefers the first.
			group.VersionedResourcesStorageMap[version.Version] = served
		}
	}
	// Our types do not implement protobuf. If the server offered it, the namespace controller would ask for it, get an
	// error, and never finish deleting a namespace.
	return clientcompat.InstallAPIGroup(s, &group)
}
