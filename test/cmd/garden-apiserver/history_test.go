package main

import (
	"testing"

	"github.com/skewsafe/skewsafe/pkg/storageversion"
	"github.com/skewsafe/skewsafe/pkg/storageversion/storageversiontest"
	"github.com/skewsafe/skewsafe/test/minimal"
)

func TestSchemaHistory(t *testing.T) {
	storageversiontest.CheckHistory(t, storageversion.API{Scheme: scheme, Release: release}, storageversiontest.Options{
		File:    "history-" + thisRelease + ".txt",
		Groups:  []string{"core.garden.example.com", "ops.garden.example.com"},
		OpenAPI: minimal.Definitions(scheme),
	})
}
