package clientcompat

import (
	"maps"
	"strings"

	"k8s.io/kube-openapi/pkg/util"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// A namer is a GetDefinitionName. It returns the name under which a model is published, and extensions for it.
type namer = func(model string) (string, spec.Extensions)

// restFriendly publishes the model example.com/api/v1.Widget as com.example.api.v1.Widget, as k8s.io/apiserver did up
// to v0.34. Its namer still files a type's kinds under the second name, and server-side apply finds a model by kind.
func restFriendly(original namer) namer {
	if original == nil {
		return nil
	}
	return func(model string) (string, spec.Extensions) {
		name, extensions := original(model)
		if strings.Contains(name, "/") {
			name = util.ToRESTFriendlyName(name)
		}
		if !strings.Contains(model, "/") || extensions[kindExtension] != nil {
			return name, extensions
		}
		_, found := original(util.ToRESTFriendlyName(model))
		if found[kindExtension] == nil {
			return name, extensions
		}
		withKinds := spec.Extensions{kindExtension: found[kindExtension]}
		maps.Copy(withKinds, extensions)
		return name, withKinds
	}
}
