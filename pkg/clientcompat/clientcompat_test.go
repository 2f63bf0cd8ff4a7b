package clientcompat

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/emicklei/go-restful/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/server"
)

var codecs = serializer.NewCodecFactory(newScheme("v1"))

func TestHealthyServerIsUnchanged(t *testing.T) {
	before := start(t, stock, resources{"gadgets": gadgets()})
	logs.take()
	after := start(t, withLibrary, resources{"gadgets": gadgets()})
	for _, r := range []struct{ path, accept string }{
		{openAPIV3, "application/json"},
		{"/apis/example.com/v1", protobufFirst},
		{root + "gadgets", protobufFirst},
		{root + "gadgets" + streamingList, protobufFirst},
		{root + "gadgets" + streamingList, "application/json"},
		{root + "unknown" + streamingList, "application/json"},
	} {
		want := before.get(r.path, "Accept", r.accept)
		if got := after.get(r.path, "Accept", r.accept); got != want {
			t.Errorf("GET %s as %s:\ngot  %.500v\nwant %.500v", r.path, r.accept, got, want)
		}
	}
	if logged := logs.take(); strings.Contains(logged, "OpenAPI document") || strings.Contains(logged, "Refusing") {
		t.Errorf("the library logged:\n%s", logged)
	}
}

func TestApplyToBeforeTheOptions(t *testing.T) {
	if err := ApplyTo(server.NewConfig(codecs)); err == nil || !strings.Contains(err.Error(), "options first") {
		t.Errorf("got %v", err)
	}
}

// unchangedRequests returns, by name, functions that each send a request through all that the library adds to its path.
func unchangedRequests(t testing.TB) map[string]func() {
	recorder := httptest.NewRecorder()
	response := restful.NewResponse(recorder)
	var passed bool
	route := withoutProtobuf(func(*restful.Request, *restful.Response) { passed = true }, codecs)
	var routed restful.Request
	router := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		routed.Request = r
		route(&routed, response)
	})
	filter := withFilters(router, codecs, func(context.Context, schema.GroupVersionResource, string) error {
		return nil
	})
	send := func(method, path, accept string) func() {
		r := newRequest(t, method, path)
		r.Header.Set("Accept", accept)
		r.Header.Set("Content-Type", "application/json")
		return func() {
			passed = false
			if filter.ServeHTTP(recorder, r); !passed {
				t.Fatalf("%s %s was refused", method, path)
			}
		}
	}
	return map[string]func(){
		"get":            send(http.MethodGet, root+"widgets/a", "application/json, */*"),
		"create":         send(http.MethodPost, root+"widgets", "application/json, */*"),
		"delete":         send(http.MethodDelete, root+"widgets/a", "application/json"),
		"metadata":       send(http.MethodGet, root+"widgets?limit=500", metadataFirst),
		"watch":          send(http.MethodGet, root+"widgets?watch=true&resourceVersion=7", "application/json"),
		"streaming list": send(http.MethodGet, root+"widgets"+streamingList, "application/json"),
	}
}

// newRequest returns a request as the handler chain passes it on.
func newRequest(t testing.TB, method, path string) *http.Request {
	r := httptest.NewRequest(method, path, nil)
	info, err := server.NewRequestInfoResolver(&server.Config{}).NewRequestInfo(r)
	must(t, err)
	return r.WithContext(request.WithRequestInfo(r.Context(), info))
}

func TestUnchangedRequestAllocatesNothing(t *testing.T) {
	for name, send := range unchangedRequests(t) {
		if allocations := testing.AllocsPerRun(1000, send); allocations != 0 {
			t.Errorf("%s: %v allocations", name, allocations)
		}
	}
}

func BenchmarkUnchangedRequest(b *testing.B) {
	for name, send := range unchangedRequests(b) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			send() // The first streaming list starts the probe.
			for b.Loop() {
				send()
			}
		})
	}
}
