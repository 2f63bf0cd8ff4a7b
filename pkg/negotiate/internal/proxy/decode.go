package proxy

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/apis"
)

// errMalformed marks a complete response whose content is not what was requested.
var errMalformed = errors.New("malformed response from kube-apiserver")

// Object is an object that has been converted to the version that clients ask for.
type Object struct {
	Name            cache.ObjectName
	ResourceVersion string
	JSON            json.RawMessage

	// A Store's list has these in place of JSON.
	digest  digest
	decoded runtime.Object
}

// decodeObject converts an object that kube-apiserver served at version.
func decodeObject(api apis.API, version string, data []byte) (Object, error) {
	object := &unstructured.Unstructured{}
	if err := utiljson.Unmarshal(data, &object.Object); err != nil {
		return Object{}, fmt.Errorf("%w: %w", errMalformed, err)
	}
	return convert(api, version, object)
}

func convert(api apis.API, version string, object *unstructured.Unstructured) (Object, error) {
	if object.GetName() == "" || object.GetResourceVersion() == "" {
		return Object{}, fmt.Errorf("%w: a %s has no name or no resourceVersion", errMalformed, api.Kind)
	}
	if api.Convert != nil {
		object.SetGroupVersionKind(api.GroupVersion(version).WithKind(api.Kind))
		if err := api.Convert(object); err != nil {
			const format = "%w: cannot convert %s %q from %s: %w"
			return Object{}, fmt.Errorf(format, errMalformed, api.Kind, object.GetName(), version, err)
		}
	}
	return encodeObject(api, object)
}

func encodeObject(api apis.API, object *unstructured.Unstructured) (Object, error) {
	object.SetGroupVersionKind(api.GroupVersion(api.Versions[0]).WithKind(api.Kind))
	data, err := json.Marshal(object.Object)
	return Object{Name: cache.MetaObjectToName(object), ResourceVersion: object.GetResourceVersion(), JSON: data}, err
}

// eventReader reads and converts the events of a watch.
type eventReader struct {
	api     apis.API
	version string
	limit   io.LimitedReader // of the next event
	decoder *json.Decoder
}

func newEventReader(api apis.API, version string, body io.Reader) *eventReader {
	r := &eventReader{api: api, version: version, limit: io.LimitedReader{R: body}}
	r.decoder = json.NewDecoder(&r.limit)
	return r
}

// next returns the next event. An error event is returned as an error.
func (r *eventReader) next() (watch.EventType, Object, error) {
	var raw json.RawMessage
	r.limit.N = apis.MaxAnswer
	err := r.decoder.Decode(&raw)
	if r.limit.N == 0 {
		return "", Object{}, apis.ErrTooLarge
	}
	if err != nil {
		return "", Object{}, err
	}
	var event metav1.WatchEvent
	object := &unstructured.Unstructured{}
	if utiljson.Unmarshal(raw, &event) != nil || utiljson.Unmarshal(event.Object.Raw, &object.Object) != nil {
		return "", Object{}, fmt.Errorf("%w: it is not a watch event", errMalformed)
	}
	switch kind := watch.EventType(event.Type); {
	case kind == watch.Error:
		return "", Object{}, apierrors.FromObject(object)
	case object.GetKind() != r.api.Kind || object.GetResourceVersion() == "":
		return "", Object{}, fmt.Errorf("%w: the event is not about a %s", errMalformed, r.api.Kind)
	case kind == watch.Bookmark:
		bookmark, err := encodeObject(r.api, object)
		return kind, bookmark, err
	case kind == watch.Added, kind == watch.Modified, kind == watch.Deleted:
		converted, err := convert(r.api, r.version, object)
		return kind, converted, err
	}
	return "", Object{}, fmt.Errorf("%w: unknown event type", errMalformed)
}
