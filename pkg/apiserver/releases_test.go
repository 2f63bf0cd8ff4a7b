package apiserver

import (
	"testing"

	"k8s.io/component-base/compatibility"

	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe"
	"github.com/skewsafe/skewsafe/pkg/generated/openapi"
	"github.com/skewsafe/skewsafe/pkg/storageversion/storageversiontest"
)

func TestSchemaHistory(t *testing.T) {
	release := compatibility.NewEffectiveVersionFromString(binaryRelease, firstRelease, firstRelease)
	storageversiontest.CheckHistory(t, storedAPI(release), storageversiontest.Options{
		File:      "schema-history.txt",
		Groups:    []string{skewsafe.GroupName},
		NotStored: []string{"ServerReplica", "StorageRecord"},
		OpenAPI:   openapi.GetOpenAPIDefinitions,
	})
}
