//go:build matrix

package negotiation

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

// oracleUsers are all administrators, so that only admission refuses their writes. The first has only a certificate.
var oracleUsers = []rest.ImpersonationConfig{
	{},
	{UserName: "alice", UID: "alice-1", Groups: []string{"system:masters"}},
	{UserName: "bob", UID: "bob-1", Groups: []string{"system:masters", "team a"}},
	{UserName: "carol", Groups: []string{"system:masters"},
		Extra: map[string][]string{"example.com/scope": {"a", "b"}}},
}

// write creates an object, or updates the one named "existing". The host's custom resource has only v1.
type write struct {
	namespace, name, tier, version string
	tenant                         string
	replicas                       int
	user                           rest.ImpersonationConfig
	toOld                          bool
}

// markerWrite matches the marker policies and none of the random ones.
var markerWrite = write{namespace: "default", name: "marker", tier: "a", replicas: 1, version: "v1"}

// outcome is the answer to a write.
type outcome struct {
	// problem is any answer that is neither an object nor a policy's denial.
	problem string
	denial  string
	// warnedBy names the policies that warned, and object has the fields that a policy may change.
	warnedBy, object string
}

// same ignores which policy is named in a denial, since upstream orders them at random.
func (o outcome) same(other outcome) bool {
	if o.denial != "" && other.denial != "" {
		return o.warnedBy == other.warnedBy
	}
	return o == other
}

var warningPolicy = regexp.MustCompile(`ValidatingAdmissionPolicy '([^']+)' with binding '[^']+': (round-\d+\.)?`)

func (w write) send(t *testing.T, config *rest.Config, group, query string) outcome {
	config = rest.CopyConfig(config)
	config.Impersonate = w.user
	version, spec := "v1", `{"replicas":%d,"template":{"image":"worker"}}`
	if group == pools.Group && w.version == "v1beta1" {
		version, spec = "v1beta1", `{"size":%d,"image":"worker"}`
	}
	const format = `{"apiVersion":"%s/%s","kind":"WorkerPool",` +
		`"metadata":{"name":%q,"labels":{"tier":%q,"test":%q},"annotations":{"a":"b"}},"spec":%s}`
	body := fmt.Sprintf(format, group, version, w.name, w.tier, w.tenant, fmt.Sprintf(spec, w.replicas))
	path := fmt.Sprintf("/apis/%s/%s/namespaces/%s/workerpools", group, version, w.namespace)
	method, contentType := http.MethodPost, "application/json"
	if w.name == "existing" && query != "" {
		method, contentType = http.MethodPatch, "application/merge-patch+json"
		path += "/existing"
	}
	resp, err := controlplane.Do(t, config, method, path+query,
		http.Header{"Content-Type": {contentType}}, strings.NewReader(body))
	if err != nil {
		return outcome{problem: err.Error()}
	}
	warnedBy := sets.New[string]()
	for _, match := range warningPolicy.FindAllStringSubmatch(strings.Join(resp.Header.Values("Warning"), "\n"), -1) {
		warnedBy.Insert(match[1] + match[2])
	}
	got := outcome{warnedBy: strings.Join(sets.List(warnedBy), ",")}
	var object struct {
		Metadata struct{ Annotations map[string]string }
		Spec     struct{ Replicas, Size int }
	}
	switch {
	case strings.Contains(resp.Body, "denied request"):
		got.denial = resp.Body
	case resp.Code >= http.StatusMultipleChoices || json.Unmarshal([]byte(resp.Body), &object) != nil:
		got.problem = resp.Body
	default:
		got.object = fmt.Sprint(object.Spec.Replicas+object.Spec.Size, object.Metadata.Annotations)
	}
	return got
}
