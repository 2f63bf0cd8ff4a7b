package openapi

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/emicklei/go-restful/v3"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/util/compatibility"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// prepareServer returns a server with one route, which has one parameter.
func prepareServer(
	t *testing.T, postProcess func(*spec.Swagger) (*spec.Swagger, error),
) *genericapiserver.GenericAPIServer {
	config := genericapiserver.NewConfig(scheme.Codecs)
	config.EffectiveVersion = compatibility.DefaultBuildEffectiveVersion()
	config.ExternalAddress = "127.0.0.1:443"
	config.LoopbackClientConfig = &rest.Config{}
	config.OpenAPIConfig = &common.Config{
		Info:            &spec.Info{},
		IgnorePrefixes:  []string{"/apis", "/version"},
		GetDefinitions:  func(common.ReferenceCallback) map[string]common.OpenAPIDefinition { return nil },
		PostProcessSpec: postProcess,
	}
	server, err := config.Complete(nil).New("test", genericapiserver.NewEmptyDelegate())
	if err != nil {
		t.Fatal(err)
	}
	service := new(restful.WebService).Path("/widgets")
	service.Route(service.GET("/").To(func(*restful.Request, *restful.Response) {}).
		Operation("listWidgets").Param(service.QueryParameter("color", "")))
	server.Handler.GoRestfulContainer.Add(service)
	server.PrepareRun()
	return server
}

func getDocument(server *genericapiserver.GenericAPIServer) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	server.Handler.NonGoRestfulMux.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/openapi/v2", nil))
	return response
}

func TestParametersAreInlinedAfterAnEarlierRequest(t *testing.T) {
	server := prepareServer(t, nil)
	if body := getDocument(server).Body.String(); !strings.Contains(body, "#/parameters/color") {
		t.Fatalf("the stock document has no shared parameter: %s", body)
	}
	InlineParameters(server)
	if body := getDocument(server).Body.String(); strings.Contains(body, "#/parameters/") ||
		!strings.Contains(body, `"name":"color"`) {
		t.Errorf("the parameter is not inline: %s", body)
	}
}
