// Package openapi works around the ways in which kube-apiserver republishes an aggregated server's OpenAPI documents.
package openapi

import (
	"slices"
	"strings"

	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/kube-openapi/pkg/cached"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// InlineParameters republishes /openapi/v2 without shared parameters. kube-apiserver 1.27 and older drop them when they
// merge the document, and the dangling references break strict clients for the whole cluster. PostProcessSpec cannot do
// this, because it runs before parameters are deduplicated.
//
// From v0.38 the document is built on the first request, and one that does not build only makes that path answer 503.
// So nothing here reads it earlier.
func InlineParameters(server *genericapiserver.GenericAPIServer) {
	source := staticDocument(server)
	if source == nil {
		return
	}
	transform := func(shared *spec.Swagger, etag string, err error) (*spec.Swagger, string, error) {
		if err != nil {
			return nil, "", err
		}
		// With the same etag, the service would keep a response that it had cached before.
		return withInlineParameters(shared), etag + "-inlined", nil
	}
	server.OpenAPIVersionedService.UpdateSpecLazy(cached.Transform(transform, source))
}

func withInlineParameters(shared *spec.Swagger) *spec.Swagger {
	if shared.Paths == nil {
		return shared
	}
	inline := func(parameters []spec.Parameter) []spec.Parameter {
		parameters = slices.Clone(parameters)
		for i, p := range parameters {
			if target, ok := shared.Parameters[strings.TrimPrefix(p.Ref.String(), "#/parameters/")]; ok {
				parameters[i] = target
			}
		}
		return parameters
	}
	// The original may be in use by a request, so copy everything that changes.
	inlined := *shared
	inlined.Parameters = nil
	inlined.Paths = &spec.Paths{Paths: map[string]spec.PathItem{}}
	for path, item := range shared.Paths.Paths {
		item.Parameters = inline(item.Parameters)
		slots := []**spec.Operation{
			&item.Get, &item.Put, &item.Post, &item.Delete, &item.Options, &item.Head, &item.Patch,
		}
		for _, slot := range slots {
			if *slot != nil {
				operation := **slot
				operation.Parameters = inline(operation.Parameters)
				*slot = &operation
			}
		}
		inlined.Paths.Paths[path] = item
	}
	return &inlined
}

// staticDocument returns the source of the server's OpenAPI v2 document. The field's type changes in v0.38.
func staticDocument(server *genericapiserver.GenericAPIServer) cached.Value[*spec.Swagger] {
	switch field := any(server.StaticOpenAPISpec).(type) {
	case *spec.Swagger:
		if field != nil {
			return cached.Static(field, "static")
		}
	case cached.Value[*spec.Swagger]:
		return field
	}
	return nil
}
