//go:build matrix

package install

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

func TestDoctorOnAHostBehindAnHTTPProxy(t *testing.T) {
	controlplane.Binary(t, "1.34", "kube-apiserver")
	controlplane.Build(t, controlplane.EtcdProgram)
	proxy := httptest.NewServer(text(http.StatusForbidden, ""))
	t.Cleanup(proxy.Close)
	t.Setenv("HTTPS_PROXY", proxy.URL)
	t.Setenv("NO_PROXY", "localhost")
	c := &cluster{Host: controlplane.StartHost(t, "1.34")}
	c.checkAll(t, "proxied", []diagnosis{{
		fake: fake{name: "proxied", pods: []string{}, edits: []string{"selector: {app: server}, ", ""}},
		args: "--service-account=proxied/server", want: []string{"Problem NoRoute"},
		says: []string{"NO_PROXY"}, never: []string{"server's log"},
	}})
}

func TestDoctorOnAHostThatLacksOnlyMutatingPolicies(t *testing.T) {
	testSampleAndOurs(t, map[string]sampleFinding{"1.34": {
		reason: "VersionNotServed",
		names:  []string{"mutatingadmissionpolicies (not served)"},
		not:    []string{"flowschemas", "validating"},
	}})
}
