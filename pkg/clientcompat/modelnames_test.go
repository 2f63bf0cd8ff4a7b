package clientcompat

import (
	"net/http"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/util"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

const openAPIV3 = "/openapi/v3/apis/example.com/v1"

var widgetModel = util.GetCanonicalTypeName(Widget{})

func (s testServer) applyWidget() answer {
	return s.do(http.MethodPatch, root+"widgets/a?fieldManager=tester",
		"{apiVersion: example.com/v1, kind: Widget, metadata: {name: a, labels: {color: red}}}",
		"Content-Type", "application/apply-patch+yaml")
}

func TestModelsAreRenamed(t *testing.T) {
	// A server that tries to fix the names by hand, and misses the kinds and the cached definitions.
	halfFixed := func(config *server.Config) {
		original := config.OpenAPIV3Config.GetDefinitionName
		config.OpenAPIV3Config.GetDefinitionName = func(model string) (string, spec.Extensions) {
			name, extensions := original(model)
			if strings.Contains(name, "/") {
				name = util.ToRESTFriendlyName(name)
			}
			return name, extensions
		}
	}
	changes := map[string]func(*server.Config){"default": func(*server.Config) {}, "half fixed": halfFixed}
	for name, change := range changes {
		t.Run(name, func(t *testing.T) {
			control := start(t, stock, resources{"widgets": widgets(silent)}, change)
			control.applyWidget().want(t, http.StatusInternalServerError, "no corresponding type")
			logs.take()
			s := start(t, withLibrary, resources{"widgets": widgets(silent)}, change)
			s.applyWidget().want(t, http.StatusCreated, `"manager":"tester"`)
			for _, path := range []string{"/openapi/v2", openAPIV3} {
				control.get(path).want(t, http.StatusOK, "~1")
				document := s.get(path)
				document.want(t, http.StatusOK, `"`+util.ToRESTFriendlyName(widgetModel)+`":{`)
				document.want(t, http.StatusOK, `[{"group":"example.com","kind":"Widget","version":"v1"}]`)
				if strings.Contains(document.body, "~1") {
					t.Errorf("%s still has an import path", path)
				}
			}
			if logged := logs.take(); strings.Contains(logged, "OpenAPI document") {
				t.Errorf("the library logged:\n%s", logged)
			}
		})
	}
}

func TestServersOwnChangesToTheDocumentsAreKept(t *testing.T) {
	s := start(t, withLibrary, resources{"widgets": widgets(silent)}, func(config *server.Config) {
		cached := config.OpenAPIV3Config.Definitions[widgetModel]
		cached.Schema.Description = "changed in the cache"
		config.OpenAPIV3Config.Definitions[widgetModel] = cached
		config.OpenAPIConfig.PostProcessSpec = func(document *spec.Swagger) (*spec.Swagger, error) {
			document.Host = "changed afterwards"
			return document, nil
		}
	})
	s.get(openAPIV3).want(t, http.StatusOK, "changed in the cache")
	s.get("/openapi/v2").want(t, http.StatusOK, "changed afterwards")
}

func TestRemainingProblemsAreLogged(t *testing.T) {
	for want, change := range map[string]func(*server.Config){
		`openAPI="v2" references=["` + util.ToRESTFriendlyName(widgetModel) + `"] fix=`: func(config *server.Config) {
			config.OpenAPIConfig.PostProcessSpec = func(document *spec.Swagger) (*spec.Swagger, error) {
				delete(document.Definitions, util.ToRESTFriendlyName(widgetModel))
				return document, nil
			}
		},
		`openAPI="v3" references=["` + util.ToRESTFriendlyName(widgetModel) + `"] fix=`: func(config *server.Config) {
			config.OpenAPIV3Config.PostProcessSpec = func(document *spec3.OpenAPI) (*spec3.OpenAPI, error) {
				delete(document.Components.Schemas, util.ToRESTFriendlyName(widgetModel))
				return document, nil
			}
		},
		`openAPI="v3" kinds=["Widget.v1.example.com"] fix=`: func(config *server.Config) {
			config.OpenAPIV3Config.GetDefinitionName = openapi.NewDefinitionNamer(runtime.NewScheme()).GetDefinitionName
		},
	} {
		logs.take()
		s := start(t, withLibrary, resources{"widgets": widgets(silent)}, change)
		s.get("/openapi/v2") // From v0.38, the first request builds this document.
		if logged := logs.take(); !strings.Contains(logged, want) {
			t.Errorf("%s is not in:\n%s", want, logged)
		}
	}
}
