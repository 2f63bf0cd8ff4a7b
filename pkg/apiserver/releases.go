package apiserver

import (
	_ "embed"

	"k8s.io/component-base/compatibility"

	"github.com/skewsafe/skewsafe/internal/api"
	"github.com/skewsafe/skewsafe/pkg/storageversion"
)

// The server's release is a separate component in --emulated-version and --min-compatibility-version. If it were mapped
// to the "kube" component, or linked in as component-base's version, it would change the defaults of k8s.io/apiserver's
// feature gates, and could disable admission policies.
const (
	component     = "skewsafe"
	firstRelease  = "1.0"
	binaryRelease = "1.3"
)

// schemaHistory lists what each release added to the stored types. "make update" generates it, in releases_test.go.
//
//go:embed schema-history.txt
var schemaHistory string

func storedAPI(release compatibility.EffectiveVersion) storageversion.API {
	return storageversion.API{History: schemaHistory, Scheme: api.Scheme, Component: component, Release: release}
}
