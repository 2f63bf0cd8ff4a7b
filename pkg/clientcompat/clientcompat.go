// Package clientcompat keeps an aggregated apiserver from breaking the clients that use every API of a cluster, such as
// kube-controller-manager, kubectl, Helm and Argo CD. It prevents these faults, each of which compiles and leaves the
// APIService Available:
//
//   - Storage accepts a streaming list (WatchList), and never sends the bookmark that ends the initial events.
//     Informers of client-go v0.35 and later then never sync, which stalls garbage collection and quota.
//   - Storage ignores a shardSelector. A request to delete one shard of a collection then deletes all of it.
//   - Protobuf is offered for types that do not implement it. Namespaces then never finish deleting.
//   - OpenAPI models are named by Go import path, as they are from k8s.io/apiserver v0.35 for types without an
//     OpenAPIModelName method. Server-side apply then fails, and the cluster's OpenAPI document has broken references.
//   - OpenAPI references have the prefix of the other OpenAPI version. kubectl explain then fails.
//   - The OpenAPI v2 document declares kinds that kube-apiserver declares too, such as Status. client-go's apply
//     helpers then fail for every API group.
//   - A request for an OpenAPI v3 document under its previous hash is redirected. kubectl apply then fails for a minute
//     after a rollout.
//
// Call [ApplyTo] on the server's configuration, and install each API group with [InstallAPIGroup]. A request that
// meets none of the faults gets the same response as before.
//
// The package works with k8s.io v0.35 to v0.38, and imports nothing else from its module, so it can be copied.
package clientcompat

import (
	"errors"
	"net/http"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/server"
)

// ApplyTo makes the server refuse the streaming lists that its storage would never finish and the deletes of a shard
// that it would not limit to that shard. It also repairs the OpenAPI documents, and serves them under any hash.
//
// Call it after the options are applied and before Complete. It wraps config.BuildHandlerChainFunc and functions of
// both OpenAPI configurations, so set those first.
func ApplyTo(config *server.Config) error {
	if config.LoopbackClientConfig == nil || config.BuildHandlerChainFunc == nil {
		return errors.New("clientcompat.ApplyTo needs the configuration's LoopbackClientConfig and " +
			"BuildHandlerChainFunc: start from server.NewConfig, and apply the secure serving options first")
	}
	buildChain := config.BuildHandlerChainFunc
	config.BuildHandlerChainFunc = func(api http.Handler, completed *server.Config) http.Handler {
		// The filters are inside the chain, so that only an authorized request starts a probe.
		return buildChain(withFilters(api, completed.Serializer, loopbackProbe(completed)), completed)
	}
	if config.OpenAPIConfig != nil {
		fixOpenAPIV2(config.OpenAPIConfig)
	}
	if config.OpenAPIV3Config != nil {
		fixOpenAPIV3(config.OpenAPIV3Config)
	}
	return nil
}

func withFilters(api http.Handler, serializer runtime.NegotiatedSerializer, probeWatchList probeFunc) http.Handler {
	api = withMetadataRouted(api)
	api = withoutHashRedirects(api)
	api = withShardsChecked(api, serializer)
	return newWatchListFilter(api, serializer, probeWatchList)
}

// InstallAPIGroup replaces s.InstallAPIGroup(group). It offers protobuf only for the resources whose types implement
// it. Call it before PrepareRun.
func InstallAPIGroup(s *server.GenericAPIServer, group *server.APIGroupInfo) error {
	if err := s.InstallAPIGroup(group); err != nil {
		return err
	}
	restrictProtobuf(s.Handler.GoRestfulContainer, group)
	return nil
}
