package proxy

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/apis"
)

func responseOf(body io.Reader) *http.Response {
	return Response(nil, http.StatusOK, io.NopCloser(body))
}

// spaces is a response that never ends.
type spaces struct{}

func (spaces) Read(p []byte) (int, error) { return copy(p, strings.Repeat(" ", len(p))), nil }

func TestOversizedResponsesAreRefused(t *testing.T) {
	api := apis.Builtin()[0]
	endless := func() io.Reader { return io.MultiReader(strings.NewReader("{"), spaces{}) }
	_, listErr := decodeList(api, "v1", responseOf(endless()), decodeObject)
	_, _, eventErr := newEventReader(api, "v1", endless()).next()
	for _, err := range []error{listErr, eventErr} {
		if !strings.Contains(fmt.Sprint(err), "larger than 64 MiB") {
			t.Errorf("got %v, want the limit named", err)
		}
	}
}

func decodeAs[T any](t *testing.T, object Object) *T {
	decoded := new(T)
	if err := json.Unmarshal(object.JSON, decoded); err != nil {
		t.Fatalf("a client could not decode %s: %v", object.JSON, err)
	}
	return decoded
}

func hasSelectors(match *admissionv1.MatchResources) bool {
	return match == nil || match.NamespaceSelector != nil && match.ObjectSelector != nil
}

func hasNotFoundAction(ref *admissionv1.ParamRef) bool {
	return ref == nil || ref.ParameterNotFoundAction != nil
}

// checkUsable fails unless upstream's code can use the object without crashing or failing open.
func checkUsable(t *testing.T, api apis.API, object Object) {
	meta := decodeAs[metav1.PartialObjectMetadata](t, object)
	usable := meta.Kind == api.Kind && meta.Name == object.Name.Name && meta.Name != "" && meta.ResourceVersion != ""
	switch api.Kind {
	case "FlowSchema":
		decodeAs[flowcontrolv1.FlowSchema](t, object)
	case "PriorityLevelConfiguration":
		spec := decodeAs[flowcontrolv1.PriorityLevelConfiguration](t, object).Spec
		usable = usable && (spec.Limited == nil || spec.Limited.NominalConcurrencyShares != nil)
		if spec.Type == flowcontrolv1.PriorityLevelEnablementExempt {
			usable = usable && spec.Exempt != nil && spec.Exempt.NominalConcurrencyShares != nil
		}
	case "ValidatingAdmissionPolicy":
		usable = usable && hasSelectors(decodeAs[admissionv1.ValidatingAdmissionPolicy](t, object).Spec.MatchConstraints)
	case "MutatingAdmissionPolicy":
		usable = usable && hasSelectors(decodeAs[admissionv1.MutatingAdmissionPolicy](t, object).Spec.MatchConstraints)
	case "ValidatingAdmissionPolicyBinding":
		spec := decodeAs[admissionv1.ValidatingAdmissionPolicyBinding](t, object).Spec
		usable = usable && len(spec.ValidationActions) > 0
		usable = usable && hasSelectors(spec.MatchResources) && hasNotFoundAction(spec.ParamRef)
	case "MutatingAdmissionPolicyBinding":
		spec := decodeAs[admissionv1.MutatingAdmissionPolicyBinding](t, object).Spec
		usable = usable && hasSelectors(spec.MatchResources) && hasNotFoundAction(spec.ParamRef)
	}
	if !usable {
		t.Fatalf("unusable: %s", object.JSON)
	}
}

// fuzz gives check arbitrary text for every API and version. The seeds put an object into the format.
func fuzz(f *testing.F, format string, check func(t *testing.T, api apis.API, version string, body io.Reader)) {
	all := apis.Builtin()
	for i, api := range all {
		for version, shares := range []string{`"nominalConcurrencyShares":4294967296`, `"x":0`, `"assuredConcurrencyShares":5`} {
			object := fmt.Sprintf(`{"kind":%q,"metadata":{"name":"a","resourceVersion":"1"},"spec":{"type":"Exempt",`+
				`"limited":{%s},"paramRef":{},"matchConstraints":{},"matchResources":{}}}`, api.Kind, shares)
			f.Add(uint8(i), uint8(version), fmt.Sprintf(format, api.Kind, object))
		}
	}
	f.Fuzz(func(t *testing.T, apiIndex, versionIndex uint8, text string) {
		api := all[int(apiIndex)%len(all)]
		check(t, api, api.Versions[int(versionIndex)%len(api.Versions)], strings.NewReader(text))
	})
}

// Whatever gets through as a converted list must be usable.
func FuzzConversion(f *testing.F) {
	const format = `{"kind":"%sList","metadata":{"resourceVersion":"1"},"items":[%s]}`
	fuzz(f, format, func(t *testing.T, api apis.API, version string, body io.Reader) {
		page, err := decodeList(api, version, responseOf(body), decodeObject)
		if err != nil {
			return
		}
		for _, object := range page.items {
			checkUsable(t, api, object)
		}
	})
}

// Whatever gets through as a watch event must be usable.
func FuzzWatch(f *testing.F) {
	const format = `{"type":"ADDED","object":%[2]s}
{"type":"BOOKMARK","object":{"kind":%[1]q,"metadata":{"resourceVersion":"2"}}}
{"type":"DELETED","object":%[2]s}{"type":"ERROR","object":{"apiVersion":"v1","kind":"Status","code":410}}`
	fuzz(f, format, func(t *testing.T, api apis.API, version string, body io.Reader) {
		events := newEventReader(api, version, body)
		for {
			kind, object, err := events.next()
			if err != nil {
				return
			}
			if object.ResourceVersion == "" {
				t.Fatalf("the event has no resourceVersion: %s", object.JSON)
			}
			if kind != watch.Bookmark {
				checkUsable(t, api, object)
			}
		}
	})
}
