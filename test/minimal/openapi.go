package minimal

import (
	"encoding/json"
	"maps"
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/util"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// NewConfig returns the configuration of a server that supports server-side apply, and serves no OpenAPI document.
func NewConfig(scheme *runtime.Scheme) *server.RecommendedConfig {
	config := server.NewRecommendedConfig(serializer.NewCodecFactory(scheme))
	config.SkipOpenAPIInstallation = true
	config.OpenAPIV3Config = server.DefaultOpenAPIV3Config(Definitions(scheme), openapi.NewDefinitionNamer(scheme))
	return config
}

// Definitions describes the scheme's kinds that have metadata. Each needs an OpenAPIModelName of its own.
func Definitions(scheme *runtime.Scheme) common.GetOpenAPIDefinitions {
	return func(common.ReferenceCallback) map[string]common.OpenAPIDefinition {
		definitions := map[string]common.OpenAPIDefinition{}
		for _, goType := range scheme.AllKnownTypes() {
			if object, ok := reflect.New(goType).Interface().(metav1.Object); ok {
				definitions[util.GetCanonicalTypeName(object)] = common.OpenAPIDefinition{Schema: *schemaOf(goType)}
			}
		}
		return definitions
	}
}

func schemaOf(t reflect.Type) *spec.Schema {
	hasOwnEncoding := reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]())
	if hasOwnEncoding || t == reflect.TypeFor[metav1.ObjectMeta]() {
		anything := &spec.Schema{}
		anything.AddExtension("x-kubernetes-preserve-unknown-fields", true)
		return anything
	}
	switch t.Kind() {
	case reflect.Pointer:
		return schemaOf(t.Elem())
	case reflect.Slice:
		return spec.ArrayProperty(schemaOf(t.Elem()))
	case reflect.Map:
		return spec.MapProperty(schemaOf(t.Elem()))
	case reflect.Struct:
		return new(spec.Schema).Typed("object", "").WithProperties(propertiesOf(t))
	case reflect.String:
		return spec.StringProperty()
	case reflect.Bool:
		return spec.BooleanProperty()
	default:
		return spec.Int64Property()
	}
}

func propertiesOf(t reflect.Type) map[string]spec.Schema {
	properties := map[string]spec.Schema{}
	for f := range t.Fields() {
		property := schemaOf(f.Type)
		for _, value := range enumValues(f) {
			property.Enum = append(property.Enum, value)
		}
		if name := jsonName(f); name != "" {
			properties[name] = *property
		} else {
			maps.Copy(properties, property.Properties)
		}
	}
	return properties
}

// jsonName is empty for an inlined struct.
func jsonName(f reflect.StructField) string {
	name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
	return name
}

func enumValues(f reflect.StructField) []string {
	return strings.FieldsFunc(f.Tag.Get("enum"), func(r rune) bool { return r == ',' })
}
