package install

import (
	"encoding/base64"
	"net/http"
	"testing"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

// routeFaults are servers that the host cannot use.
func routeFaults(t *testing.T) []diagnosis {
	other := controlplane.NewCA(t, "other")
	options := cert.SelfSignedCertKeyOptions{Host: "expiring", MaxAge: 61 * time.Minute}
	expiring, _, err := cert.GenerateSelfSignedCertKeyWithOptions(options)
	if err != nil {
		t.Fatal(err)
	}
	answers := func(name string, code int) fake {
		return fake{name: name, faults: faults{"discovery": text(code, "")}}
	}
	return []diagnosis{{
		fake: fake{name: "no-service", edits: []string{"service: {name: server", "service: {name: gone"}},
		args: "--service-account=no-service/server", want: []string{"Problem NoService"},
		says: []string{"service/gone"},
	}, {
		fake: fake{name: "service-port", edits: []string{"port: 443", "port: 444"}},
		want: []string{"Problem NoService"}, says: []string{"not listening on port 443"},
	}, {
		fake: fake{name: "firewall", addr: silentPort(t), extra: networkPolicies}, args: "--request-timeout=5s",
		want: []string{"Problem Timeout"}, says: []string{"firewall", "no-ingress"}, never: []string{"egress"},
	}, {
		fake: fake{name: "refused", addr: closedPort(t)}, want: []string{"Problem ConnectionRefused"},
	}, {
		fake: fake{name: "tunnel", addr: noRoute}, want: []string{"Problem NoTunnel"},
	}, {
		fake: fake{name: "not-allowed", addr: notAllowed}, want: []string{"Problem NoRoute"},
		says: []string{"hostNetwork"}, never: []string{"server's log"},
	}, {
		fake: fake{name: "wrong-ca", edits: []string{"BUNDLE", base64.StdEncoding.EncodeToString(other.Cert)}},
		want: []string{"Problem Certificate"},
	}, {
		fake: fake{name: "expiring", edits: []string{"BUNDLE", base64.StdEncoding.EncodeToString(expiring)}},
		want: []string{"Warning CAExpiring", "Problem Certificate"},
	}, {
		fake: answers("answers-401", http.StatusUnauthorized), want: []string{"Problem Unauthorized"},
	}, {
		fake: answers("answers-403", http.StatusForbidden), want: []string{"Problem Forbidden"},
	}, {
		fake: answers("answers-404", http.StatusNotFound), want: []string{"Problem NotServed"},
	}, {
		fake: answers("answers-500", http.StatusInternalServerError), want: []string{"Problem RequestFailed"},
	}, {
		fake: answers("answers-nothing", http.StatusOK), want: []string{"Problem BadDiscovery"},
	}}
}
