package clientcompat

import (
	"bytes"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/emicklei/go-restful/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/server"
)

// restrictProtobuf takes protobuf out of the installed routes of each kind that lacks it. Removing it from the
// group's serializer would take it from the other kinds too, and from DeleteOptions and PartialObjectMetadata.
func restrictProtobuf(container *restful.Container, group *server.APIGroupInfo) {
	offered := group.NegotiatedSerializer.SupportedMediaTypes()
	protobuf, ok := runtime.SerializerInfoForMediaType(offered, runtime.ContentTypeProtobuf)
	if !ok {
		return
	}
	for _, service := range container.RegisteredWebServices() {
		servedHere := func(version schema.GroupVersion) bool {
			return service.RootPath() == path.Join(server.APIGroupPrefix, version.String())
		}
		if !slices.ContainsFunc(group.PrioritizedVersions, servedHere) {
			continue
		}
		routes := service.Routes() // These are the routes in use, not a copy.
		for i := range routes {
			route := &routes[i]
			kind, ok := route.Metadata[endpoints.RouteMetaGVK].(metav1.GroupVersionKind)
			if ok && slices.ContainsFunc(route.Produces, isProtobuf) &&
				!kindHasProtobuf(schema.GroupVersionKind(kind), group.Scheme, protobuf.Serializer) {
				// The OpenAPI documents list these, and the router answers 406 to a client that accepts none of them.
				route.Produces = slices.DeleteFunc(slices.Clone(route.Produces), isProtobuf)
				route.Function = withoutProtobuf(route.Function, group.NegotiatedSerializer)
			}
		}
	}
}

// kindHasProtobuf reports whether protobuf can encode a kind, and its list if it has one.
func kindHasProtobuf(kind schema.GroupVersionKind, scheme *runtime.Scheme, protobuf runtime.Encoder) bool {
	for _, name := range []string{kind.Kind, kind.Kind + "List"} {
		object, err := scheme.New(kind.GroupVersion().WithKind(name))
		if err != nil {
			continue
		}
		object.GetObjectKind().SetGroupVersionKind(kind)
		if protobuf.Encode(object, io.Discard) != nil || marshalsOnlyTypeMeta(object) {
			return false
		}
	}
	return true
}

// marshalsOnlyTypeMeta recognizes a type that has inherited the Marshal method of its embedded TypeMeta, as one does
// that embeds nothing else. Protobuf would encode it without an error, and without any of its fields.
func marshalsOnlyTypeMeta(object runtime.Object) bool {
	marshaler, canMarshal := object.(interface{ Marshal() ([]byte, error) })
	typeMeta, hasTypeMeta := object.GetObjectKind().(*metav1.TypeMeta)
	if !canMarshal || !hasTypeMeta {
		return false
	}
	whole, _ := marshaler.Marshal()
	part, _ := typeMeta.Marshal()
	return bytes.Equal(whole, part)
}

// withoutProtobuf makes a route answer as a custom resource does: in the client's next choice of format, and with 415
// to an object that is sent as protobuf.
func withoutProtobuf(next restful.RouteFunction, serializer runtime.NegotiatedSerializer) restful.RouteFunction {
	readable, _ := negotiation.MediaTypesForSerializer(serializer)
	errUnsupported := negotiation.NewUnsupportedMediaTypeError(slices.DeleteFunc(readable, isProtobuf))
	return func(request *restful.Request, response *restful.Response) {
		r := request.Request
		if (r.Method == http.MethodPost || r.Method == http.MethodPut) && isProtobuf(r.Header.Get("Content-Type")) {
			responsewriters.ErrorNegotiated(errUnsupported, serializer, schema.GroupVersion{}, response, r)
			return
		}
		if accept := r.Header.Get("Accept"); acceptsObjectAsProtobuf(accept) {
			others := slices.DeleteFunc(strings.Split(accept, ","), isObjectAsProtobuf)
			request.Request = r.Clone(r.Context())
			request.Request.Header.Set("Accept", strings.Join(others, ","))
		}
		next(request, response)
	}
}

// withMetadataRouted serves a client that accepts only metadata as protobuf, on a route that no longer lists protobuf.
// The router ignores the parameters of a media type, and so takes the added one for JSON. The handler skips it.
func withMetadataRouted(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		accept := r.Header.Get("Accept")
		if isProtobuf(accept) && !acceptsObjectAsProtobuf(accept) && !strings.Contains(accept, runtime.ContentTypeJSON) {
			r = r.Clone(r.Context())
			r.Header.Set("Accept", accept+","+runtime.ContentTypeJSON+";as=Nothing")
		}
		next.ServeHTTP(w, r)
	})
}

func acceptsObjectAsProtobuf(accept string) bool {
	for mediaType := range strings.SplitSeq(accept, ",") {
		if isObjectAsProtobuf(mediaType) {
			return true
		}
	}
	return false
}

// isObjectAsProtobuf is false for a request for metadata only, which protobuf can encode for any kind.
func isObjectAsProtobuf(mediaType string) bool {
	return isProtobuf(mediaType) && !strings.Contains(mediaType, "as=PartialObjectMetadata")
}

func isProtobuf(mediaType string) bool {
	name, _, _ := strings.Cut(mediaType, ";")
	return strings.TrimSpace(name) == runtime.ContentTypeProtobuf
}
