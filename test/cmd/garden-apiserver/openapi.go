package main

import (
	"maps"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	endpointsopenapi "k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/util"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/skewsafe/skewsafe/pkg/clientcompat"
	"github.com/skewsafe/skewsafe/pkg/generated/openapi"
	"github.com/skewsafe/skewsafe/test/minimal"
)

// Flags for the tests of OpenAPI during a rollout.
var servesOpenAPI, usesClientcompat bool

func (list[Spec]) OpenAPIModelName() string {
	return "garden." + reflect.TypeFor[Spec]().Name() + "List"
}

func applyOpenAPIFlags(config *server.Config) error {
	if servesOpenAPI {
		namer := endpointsopenapi.NewDefinitionNamer(scheme)
		config.SkipOpenAPIInstallation = false
		config.OpenAPIConfig = server.DefaultOpenAPIConfig(getDefinitions, namer)
		config.OpenAPIV3Config = server.DefaultOpenAPIV3Config(getDefinitions, namer)
	}
	if usesClientcompat {
		return clientcompat.ApplyTo(config)
	}
	return nil
}

// getDefinitions adds what a whole document needs besides the kinds: their lists, and apimachinery's types.
func getDefinitions(ref common.ReferenceCallback) map[string]common.OpenAPIDefinition {
	definitions := minimal.Definitions(scheme)(ref)
	for _, goType := range scheme.AllKnownTypes() {
		if list, ok := reflect.New(goType).Interface().(metav1.ListInterface); ok {
			definitions[util.GetCanonicalTypeName(list)] = common.OpenAPIDefinition{Schema: *spec.MapProperty(nil)}
		}
	}
	maps.Copy(definitions, openapi.GetOpenAPIDefinitions(ref))
	return definitions
}
