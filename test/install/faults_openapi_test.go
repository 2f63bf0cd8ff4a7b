package install

import (
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

// testOpenAPIFaults also checks what the findings say about kubectl.
func testOpenAPIFaults(t *testing.T, c *cluster) {
	wantExplain := func(kubectlMinor string, works bool) {
		t.Helper()
		kubectl := controlplane.Binary(t, kubectlMinor, "kubectl")
		cmd := exec.Command(kubectl, "explain", "pods", "--kubeconfig="+c.Kubeconfig, "--cache-dir="+t.TempDir())
		if out, err := cmd.CombinedOutput(); (err == nil) != works {
			t.Errorf("kubectl %s explain: want success to be %t, got %v: %.300s", kubectlMinor, works, err, out)
		}
	}
	c.checkAll(t, "OpenAPI that kubectl tolerates", []diagnosis{{
		fake: fake{name: "parameter", faults: faults{"/openapi/v2": text(http.StatusOK, unresolvedParameter)}},
		want: []string{"Problem BrokenOpenAPI"},
		says: []string{"parameters/pretty", "kubectl can still parse it", "Inline them"},
	}})
	wantExplain("1.25", true)
	c.checkAll(t, "OpenAPI", openAPIFaults())
	// The host's structured log escapes the quotes.
	controlplane.WantText(t, strings.ReplaceAll(c.Logs(), `\"`, `"`), missingSpecLog)
	wantExplain("1.25", false)
	wantExplain("1.34", true) // it uses OpenAPI v3
}

const missingSpecLog = `loading OpenAPI spec for "v1.read-only-api.example.com" failed`

const unresolvedParameter = `{"swagger": "2.0", "info": {"title": "fake", "version": "1"},
	"paths": {"/apis/parameter.example.com/v1/widgets": {
		"parameters": [{"$ref": "#/parameters/pretty"}],
		"get": {"responses": {"200": {"description": "OK"}}}}}}`

func openAPIFaults() []diagnosis {
	v3Index := text(http.StatusOK, `{"paths": {"apis/v3-reference.example.com/v1": {"serverRelativeURL": "/"}}}`)
	return []diagnosis{{
		fake: fake{name: "any-of", faults: faults{
			"/openapi/v2": openAPIV2("any-of",
				`{"properties": {"port": {"anyOf": [{"type": "integer"}, {"type": "string"}]}}}`),
		}},
		want: []string{"Problem BrokenOpenAPI"},
		says: []string{"invalid property: anyOf", "as protobuf, GET /openapi/v2: 503", "kubectl explain before 1.27"},
	}, {
		fake: fake{name: "reference", faults: faults{
			"/openapi/v2": openAPIV2("reference", `{"properties": {"spec": {"$ref": "#/definitions/Missing"}}}`),
		}},
		want: []string{"Problem BrokenOpenAPI"}, says: []string{"definitions/Missing", "Define every schema"},
	}, {
		fake: fake{name: "v3-reference", faults: faults{
			"/openapi/v3": v3Index,
			"v3 document": text(http.StatusOK,
				`{"openapi": "3.0.0", "components": {"schemas": {"A": {"$ref": "#/components/schemas/B"}}}}`),
		}},
		want: []string{"Problem BrokenOpenAPI"}, says: []string{"/openapi/v3/", "the reference to B"},
	}, {
		fake: fake{name: "v3-prefix", faults: faults{
			"/openapi/v3": text(http.StatusOK, `{"paths": {"apis/v3-prefix.example.com/v1": {"serverRelativeURL": "/"}}}`),
			"v3 document": text(http.StatusOK,
				`{"openapi": "3.0.0", "components": {"schemas": {"A": {"$ref": "#/definitions/B"}, "B": {}}}}`),
		}},
		want: []string{"Problem BrokenOpenAPI"}, says: []string{"begins with #/definitions/"},
	}, {
		fake: fake{name: "no-openapi", faults: faults{"/openapi/v2": http.NotFound}},
		want: []string{"Warning NoOpenAPI"},
	}, {
		fake: fake{name: "read-only-api", faults: faults{
			"discovery": resourceList("read-only-api",
				`{"name": "pods/requests", "kind": "MetricValueList", "verbs": ["get"]}`),
			"/openapi/v2": http.NotFound,
		}},
		want: []string{"Warning NoOpenAPI"}, says: []string{missingSpecLog, "No request fails"},
	}}
}
