package openapi

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating/patch"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/util/responsewriter"
	"k8s.io/klog/v2"
	"k8s.io/kube-openapi/pkg/builder3"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/apis"
)

// Local gives mutating policies the server's schemas, in process. Upstream polls kube-apiserver every 5 seconds for
// those same schemas, logs errors if kube-apiserver does not serve them, and cannot mutate until it has fetched them.
type Local struct {
	ctx     context.Context
	started chan struct{}
	handler http.Handler
}

// NewLocal returns a Local, which makes its callers wait until Serve is called or ctx ends.
func NewLocal(ctx context.Context) *Local {
	return &Local{ctx: ctx, started: make(chan struct{})}
}

// Serve starts to read documents from the handler, which must have them installed.
func (l *Local) Serve(handler http.Handler) {
	l.handler = handler
	close(l.started)
}

// TypeConverters returns what upstream's dispatcher of mutating policies needs.
func (l *Local) TypeConverters(config *genericapiserver.Config) patch.TypeConverterManager {
	return &converters{local: l, config: config, byKind: map[schema.GroupVersionKind]managedfields.TypeConverter{}}
}

type converters struct {
	local  *Local
	config *genericapiserver.Config

	mu     sync.Mutex
	byKind map[schema.GroupVersionKind]managedfields.TypeConverter
}

// Run does nothing, because the schemas never change.
func (*converters) Run(context.Context) {}

func (c *converters) GetTypeConverter(kind schema.GroupVersionKind) managedfields.TypeConverter {
	select {
	case <-c.local.started:
	case <-c.local.ctx.Done():
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byKind[kind] == nil {
		converter, err := c.build(kind)
		if err != nil {
			klog.ErrorS(err, "Cannot apply a mutating policy without the OpenAPI v3 schema", "kind", kind)
			return nil
		}
		c.byKind[kind] = converter
	}
	return c.byKind[kind]
}

// build prefers the published document, which the server may have edited. A version that is not served has none, and
// neither has the kind of a subresource such as /scale.
func (c *converters) build(kind schema.GroupVersionKind) (managedfields.TypeConverter, error) {
	if document := c.local.published(kind.GroupVersion()); document.Components != nil {
		return managedfields.NewTypeConverter(document.Components.Schemas, false)
	}
	if c.config.OpenAPIV3Config == nil || c.config.OpenAPIV3Config.GetDefinitionName == nil {
		return nil, errors.New("the server has no OpenAPIV3Config")
	}
	config := *c.config.OpenAPIV3Config // The builder sets defaults in it.
	definitions := config.Definitions
	if definitions == nil {
		definitions = config.GetDefinitions(func(string) spec.Ref { return spec.Ref{} })
	}
	for name := range definitions {
		_, extensions := config.GetDefinitionName(name)
		var kinds []schema.GroupVersionKind
		if extensions.GetObject("x-kubernetes-group-version-kind", &kinds) == nil && slices.Contains(kinds, kind) {
			schemas, err := builder3.BuildOpenAPIDefinitionsForResources(&config, name)
			if err != nil {
				return nil, err
			}
			return managedfields.NewTypeConverter(schemas, false)
		}
	}
	return nil, errors.New("the server's OpenAPIV3Config has no definition of that kind")
}

// published returns the server's document of a group version, which is empty if it has none.
func (l *Local) published(gv schema.GroupVersion) spec3.OpenAPI {
	w := responsewriter.NewInMemoryResponseWriter()
	l.handler.ServeHTTP(w, &http.Request{
		Method: http.MethodGet,
		URL:    &url.URL{Path: "/openapi/v3" + apis.GroupVersionPath(gv)},
		Header: http.Header{"Accept": {runtime.ContentTypeJSON}},
	})
	var document spec3.OpenAPI
	if w.RespCode() != http.StatusOK || json.Unmarshal(w.Data(), &document) != nil {
		return spec3.OpenAPI{}
	}
	return document
}
