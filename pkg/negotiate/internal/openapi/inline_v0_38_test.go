//go:build k8s_v0_38

package openapi

import (
	"errors"
	"net/http"
	"testing"

	"k8s.io/kube-openapi/pkg/validation/spec"
)

func TestDocumentThatDoesNotBuildOnlyFailsItsRequests(t *testing.T) {
	buildCount := 0
	server := prepareServer(t, func(*spec.Swagger) (*spec.Swagger, error) {
		buildCount++
		return nil, errors.New("a definition is missing")
	})
	InlineParameters(server)
	if buildCount != 0 {
		t.Error("the document was built before the first request")
	}
	if code := getDocument(server).Code; code != http.StatusServiceUnavailable || buildCount != 1 {
		t.Errorf("got %d after %d builds, want 503 after 1", code, buildCount)
	}
}
