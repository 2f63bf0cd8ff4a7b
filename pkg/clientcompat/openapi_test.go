package clientcompat

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/kube-openapi/pkg/aggregator"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/handler3"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/util"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// getUnfollowed sends a request without following a redirect. The response's body is closed.
func (s testServer) getUnfollowed(path, etag string) *http.Response {
	request, err := http.NewRequestWithContext(s.t.Context(), http.MethodGet, s.url+path, nil)
	must(s.t, err)
	request.Header.Set("If-None-Match", etag)
	response, err := http.DefaultTransport.RoundTrip(request)
	must(s.t, err)
	must(s.t, response.Body.Close())
	return response
}

func TestDocumentIsServedUnderAnOutdatedHash(t *testing.T) {
	const outdated = openAPIV3 + "?hash=OUTDATED"
	control := start(t, stock, resources{"gadgets": gadgets()})
	if code := control.getUnfollowed(outdated, "").StatusCode; code != http.StatusMovedPermanently {
		t.Fatalf("the control answered %d", code)
	}

	s := start(t, withLibrary, resources{"gadgets": gadgets()})
	if got, want := s.get(outdated), s.get(openAPIV3); got != want {
		t.Errorf("got  %.500v\nwant %.500v", got, want)
	}
	response := s.getUnfollowed(outdated, `"OUTDATED"`)
	if header := response.Header; response.StatusCode != http.StatusOK || header.Get("Cache-Control") != "no-store" ||
		header.Get("Expires") != "" || header.Get("Location") != "" {
		t.Errorf("an outdated hash got %d with %v", response.StatusCode, header)
	}

	var root handler3.OpenAPIV3Discovery
	must(t, json.Unmarshal([]byte(s.get("/openapi/v3").body), &root))
	current := root.Paths["apis/example.com/v1"].ServerRelativeURL
	response = s.getUnfollowed(current, "")
	if response.StatusCode != http.StatusOK || !strings.Contains(response.Header.Get("Cache-Control"), "immutable") {
		t.Errorf("the current hash got %d with %v", response.StatusCode, response.Header)
	}
	if code := s.getUnfollowed(current, response.Header.Get("Etag")).StatusCode; code != http.StatusNotModified {
		t.Errorf("a conditional request got %d", code)
	}
}

func (s testServer) getDeclaredKinds() []string {
	var document spec.Swagger
	must(s.t, json.Unmarshal([]byte(s.get("/openapi/v2").body), &document))
	var names []string
	for _, model := range document.Definitions {
		for _, kind := range kindsOf(&model) {
			names = append(names, kindName(kind))
		}
	}
	slices.Sort(names)
	return names
}

func TestOnlyTheServersOwnKindsAreDeclared(t *testing.T) {
	// With client-go's scheme, the model of a Gadget is also that of a ConfigMap.
	withBuiltInKinds := func(config *server.Config) {
		namer := openapi.NewDefinitionNamer(newScheme("v1"), scheme.Scheme)
		config.OpenAPIConfig = server.DefaultOpenAPIConfig(definitions, namer)
	}
	control := start(t, stock, resources{"gadgets": gadgets()}, withBuiltInKinds).getDeclaredKinds()
	for _, foreign := range []string{"ConfigMap.v1.", "APIResourceList.v1.", "WatchEvent.v1.example.com"} {
		if !slices.Contains(control, foreign) {
			t.Errorf("the control does not declare %s", foreign)
		}
	}
	logs.take()
	got := start(t, withLibrary, resources{"gadgets": gadgets()}, withBuiltInKinds).getDeclaredKinds()
	if want := []string{"Gadget.v1.example.com", "GadgetList.v1.example.com"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if logged := logs.take(); strings.Contains(logged, "OpenAPI document") {
		t.Errorf("the library logged:\n%s", logged)
	}
}

// withFixedPrefix returns definitions that ignore the builder's callback.
func withFixedPrefix(prefix string) common.GetOpenAPIDefinitions {
	return func(common.ReferenceCallback) definitionMap {
		return definitions(func(model string) spec.Ref {
			return spec.MustCreateRef(prefix + util.ToRESTFriendlyName(model))
		})
	}
}

func TestReferencesOfTheOtherVersionAreRepaired(t *testing.T) {
	widget := util.ToRESTFriendlyName(widgetModel)
	for name, c := range map[string]struct {
		path, wrongPrefix, prefix string
		change                    func(*server.Config)
	}{
		"cached v3": {openAPIV3, v2ReferencePrefix, v3ReferencePrefix, func(config *server.Config) {
			config.OpenAPIV3Config.Definitions = withFixedPrefix(v2ReferencePrefix)(nil)
		}},
		"generated v3": {openAPIV3, v2ReferencePrefix, v3ReferencePrefix, func(config *server.Config) {
			config.OpenAPIV3Config.Definitions = nil
			config.OpenAPIV3Config.GetDefinitions = withFixedPrefix(v2ReferencePrefix)
		}},
		"v2": {"/openapi/v2", v3ReferencePrefix, v2ReferencePrefix, func(config *server.Config) {
			config.OpenAPIConfig.GetDefinitions = withFixedPrefix(v3ReferencePrefix)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			control := start(t, stock, resources{"widgets": widgets(silent)}, c.change)
			control.get(c.path).want(t, http.StatusOK, c.wrongPrefix)
			logs.take()
			document := start(t, withLibrary, resources{"widgets": widgets(silent)}, c.change).get(c.path)
			document.want(t, http.StatusOK, `"items":{"$ref":"`+c.prefix+widget+`"}`)
			if strings.Contains(document.body, c.wrongPrefix) {
				t.Errorf("the document still has %s", c.wrongPrefix)
			}
			if logged := logs.take(); strings.Contains(logged, "OpenAPI document") {
				t.Errorf("the library logged:\n%s", logged)
			}
		})
	}
}

func TestReferenceOfTheOtherVersionFromPostProcessingIsLogged(t *testing.T) {
	reference := v2ReferencePrefix + util.ToRESTFriendlyName(widgetModel)
	logs.take()
	start(t, withLibrary, resources{"widgets": widgets(silent)}, func(config *server.Config) {
		config.OpenAPIV3Config.PostProcessSpec = func(document *spec3.OpenAPI) (*spec3.OpenAPI, error) {
			document.Components.Schemas["Added"] = spec.ArrayProperty(spec.RefSchema(reference))
			return document, nil
		}
	})
	if logged := logs.take(); !strings.Contains(logged, `openAPI="v3" references=["`+reference+`"]`) {
		t.Errorf("the library logged:\n%s", logged)
	}
}

// kube-apiserver runs this merge in a goroutine, so a panic there stops it.
func TestDocumentMergesWithThatOfAStockServer(t *testing.T) {
	for _, libraryFirst := range []bool{true, false} {
		merged := &spec.Swagger{}
		for i, library := range []bool{libraryFirst, !libraryFirst} {
			body := start(t, library, resources{"gadgets": gadgets()}).get("/openapi/v2").body
			var document spec.Swagger
			// Each server gets its own paths, or the second document would be skipped.
			must(t, json.Unmarshal([]byte(strings.ReplaceAll(body, `"/apis`, fmt.Sprintf(`"/%d/apis`, i))), &document))
			must(t, aggregator.MergeSpecsIgnorePathConflictRenamingDefinitionsAndParameters(merged, &document))
		}
		model := merged.Definitions[util.ToRESTFriendlyName("k8s.io/apimachinery/pkg/apis/meta/v1.WatchEvent")]
		if len(kindsOf(&model)) == 0 {
			t.Errorf("with libraryFirst=%t, the stock server's kinds were not merged", libraryFirst)
		}
	}
}
