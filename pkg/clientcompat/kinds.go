package clientcompat

import (
	"maps"
	"path"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// sharedModelPrefix begins the names of models that every API group has, such as Status and DeleteOptions.
const sharedModelPrefix = "io.k8s.apimachinery."

// removeForeignKinds makes an OpenAPI v2 document declare only the kinds that its server owns.
//
// kube-apiserver merges every server's document into its own. It keeps both of two models that have one name and differ
// in any detail, as Scale and Status do between many releases of k8s.io. If both declare a kind, client-go's apply
// helpers reject the merged document, whichever group they are used for.
func removeForeignKinds(document *spec.Swagger) {
	served := sets.New[string]()
	if document.Paths != nil {
		for route := range document.Paths.Paths {
			for ; len(route) > 1; route = path.Dir(route) {
				served.Insert(route) // The parents of a route include the path of its group version.
			}
		}
	}
	for name, model := range document.Definitions {
		declared := kindsOf(&model)
		owned := slices.DeleteFunc(slices.Clone(declared), func(kind metav1.GroupVersionKind) bool {
			return strings.HasPrefix(name, sharedModelPrefix) || !served.Has(groupVersionPath(kind))
		})
		if len(owned) == len(declared) {
			continue
		}
		model.Extensions = maps.Clone(model.Extensions) // The server's cached definitions may share the map.
		// An empty list stays. kube-apiserver panics if it merges another server's kinds into a model with no extension.
		model.Extensions[kindExtension] = toExtension(owned)
		document.Definitions[name] = model
	}
}

// kindsOf returns the kinds that a model declares.
func kindsOf(model *spec.Schema) []metav1.GroupVersionKind {
	var kinds []metav1.GroupVersionKind
	if model.Extensions.GetObject(kindExtension, &kinds) != nil {
		return nil
	}
	return kinds
}

// toExtension returns the untyped form that kube-openapi requires when it merges documents in a process.
func toExtension(kinds []metav1.GroupVersionKind) []any {
	extension := []any{}
	for _, kind := range kinds {
		extension = append(extension, map[string]any{"group": kind.Group, "version": kind.Version, "kind": kind.Kind})
	}
	return extension
}

func groupVersionPath(kind metav1.GroupVersionKind) string {
	if kind.Group == "" {
		return path.Join(server.DefaultLegacyAPIPrefix, kind.Version)
	}
	return path.Join(server.APIGroupPrefix, kind.Group, kind.Version)
}
