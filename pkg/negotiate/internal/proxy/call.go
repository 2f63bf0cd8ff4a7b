package proxy

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
)

// holdLimit is the longest that a request without timeoutSeconds is held.
const holdLimit = 10 * time.Minute

var requestParser = request.RequestInfoFactory{
	APIPrefixes:          sets.NewString("api", "apis"),
	GrouplessAPIPrefixes: sets.NewString("api"),
}

// call is a request of one of the server's clients.
type call struct {
	*http.Request
	info *request.RequestInfo
}

func (c call) resource() schema.GroupResource {
	return schema.GroupResource{Group: c.info.APIGroup, Resource: c.info.Resource}
}

// fromInformer reports whether the request is a watch, or a reflector's initial list. A reflector backs off for up to a
// minute after errors, so these requests are held until they can succeed.
func (c call) fromInformer() bool {
	query := c.URL.Query()
	initialList := c.info.Verb == "list" && query.Get("resourceVersion") != "" && !query.Has("resourceVersionMatch")
	return initialList || c.info.Verb == "watch"
}

// wantsView reports whether the client asks for a Table or PartialObjectMetadata, which need no conversion.
func (c call) wantsView() bool { return strings.Contains(c.Header.Get("Accept"), ";as=") }

// timeout is how long the client wants the request to last.
func (c call) timeout() time.Duration {
	if seconds, err := strconv.ParseInt(c.URL.Query().Get("timeoutSeconds"), 10, 32); err == nil && seconds > 0 {
		return time.Duration(seconds) * time.Second
	}
	return holdLimit
}

// at returns a copy of the request for another version of its API.
func (c call) at(ctx context.Context, version string) *http.Request {
	req := c.Clone(ctx)
	group := "/apis/" + c.info.APIGroup + "/"
	req.URL.Path = strings.Replace(req.URL.Path, group+c.info.APIVersion, group+version, 1)
	req.URL.RawPath = ""
	return req
}

// parse reads a request to kube-apiserver, whose address may have a path of its own.
func parse(req *http.Request, host *url.URL) call {
	target := *req.URL
	target.Path = strings.TrimPrefix(target.Path, strings.TrimSuffix(host.Path, "/"))
	info, err := requestParser.NewRequestInfo(&http.Request{Method: req.Method, URL: &target})
	if err != nil {
		info = &request.RequestInfo{}
	}
	return call{Request: req, info: info}
}

func refuse(req *http.Request, err *apierrors.StatusError) (*http.Response, error) {
	if req.Body != nil {
		_ = req.Body.Close()
	}
	return Respond(req, int(err.ErrStatus.Code), statusObject(err))
}

func statusObject(err *apierrors.StatusError) *metav1.Status {
	status := err.ErrStatus
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	return &status
}

// Respond returns a response whose body is a value in JSON.
func Respond[T any](req *http.Request, code int, value T) (*http.Response, error) {
	body, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	return Response(req, code, io.NopCloser(bytes.NewReader(body))), nil
}

// Response returns a JSON response, even to a client that prefers protobuf: clients decode by Content-Type.
func Response(req *http.Request, code int, body io.ReadCloser) *http.Response {
	return &http.Response{
		StatusCode:    code,
		Status:        fmt.Sprintf("%d %s", code, http.StatusText(code)),
		Header:        http.Header{"Content-Type": {runtime.ContentTypeJSON}},
		Body:          body,
		ContentLength: -1,
		Request:       req,
	}
}
