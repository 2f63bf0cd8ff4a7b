package storageversion

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"
)

// routes reports which resources this replica serves, by calling its own discovery handler in process. The schema
// history cannot show that, since flags and registries decide it. A nil *routes reports nothing as served or missing.
type routes struct {
	handler http.Handler
	scheme  *runtime.Scheme
	// known caches the discovery result of each GroupVersion in the scheme.
	known sync.Map
}

type discovered struct {
	code      int
	resources []metav1.APIResource
}

func (d discovered) has(resource string) bool {
	return slices.ContainsFunc(d.resources, func(r metav1.APIResource) bool { return r.Name == resource })
}

// lacks reports whether this replica definitely does not serve a resource or a subresource such as "pods/status", or
// the whole version if Resource is empty.
func (r *routes) lacks(gvr schema.GroupVersionResource) bool {
	d := r.discover(gvr.GroupVersion())
	return d.code == http.StatusNotFound || (d.code == http.StatusOK && gvr.Resource != "" && !d.has(gvr.Resource))
}

// served returns those of apiVersions in which a resource may be served, and its subresources in each, such as
// "v1/status".
func (r *routes) served(id schema.GroupResource, apiVersions []string) (versions, subresources []string) {
	for _, apiVersion := range apiVersions {
		version := schema.FromAPIVersionAndKind(apiVersion, "").GroupVersion()
		if r.lacks(version.WithResource(id.Resource)) {
			continue
		}
		versions = append(versions, apiVersion)
		for _, resource := range r.discover(version).resources {
			if name, ok := strings.CutPrefix(resource.Name, id.Resource+"/"); ok {
				subresources = append(subresources, version.Version+"/"+name)
			}
		}
	}
	return versions, subresources
}

func (r *routes) discover(version schema.GroupVersion) discovered {
	if r == nil {
		return discovered{}
	}
	if d, ok := r.known.Load(version); ok {
		return d.(discovered)
	}
	path := "/apis/" + version.String()
	ctx := request.WithRequestInfo(context.Background(), &request.RequestInfo{Path: path, Verb: "get"})
	get := &http.Request{Method: http.MethodGet, URL: &url.URL{Path: path}, Header: http.Header{}, Body: http.NoBody}
	response := httptest.NewRecorder()
	r.handler.ServeHTTP(response, get.WithContext(ctx))

	d := discovered{code: response.Code}
	var list metav1.APIResourceList
	if json.Unmarshal(response.Body.Bytes(), &list) == nil {
		d.resources = list.APIResources
	}
	if r.scheme.IsVersionRegistered(version) {
		r.known.Store(version, d)
	}
	return d
}
