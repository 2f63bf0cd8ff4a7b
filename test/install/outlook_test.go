package install

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/kubernetes"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

// endpoints are what kube-apiserver up to 1.33 reads in place of the EndpointSlice.
const endpoints = `{apiVersion: v1, kind: Endpoints, metadata: {name: server, namespace: NAME},
  subsets: [{addresses: [{ip: 10.1.NUMBER.10}], ports: [{port: 8443}]}]}`

// testHostUpgrade has ready servers on a host that serves flowcontrol v1beta3, and then on one that does not. That host
// routes requests to endpoints by itself.
func testHostUpgrade(t *testing.T) {
	t.Parallel()
	c := startCluster(t, "1.29", "--enable-aggregator-routing=true")
	ready := func(name, minor, readyz, log string) fake {
		return fake{name: name, extra: endpoints, faults: faults{
			"/readyz":  text(http.StatusOK, readyz),
			"/version": text(http.StatusOK, `{"major": "1", "minor": "`+minor+`"}`),
			"log":      text(http.StatusOK, log),
		}}
	}
	const (
		withFlowControl    = "[+]poststarthook/priority-and-fairness-config-consumer ok\n"
		withoutFlowControl = "[+]poststarthook/max-in-flight-filter ok\n"
	)
	byVersion := ready("by-version", "28", withFlowControl, "")
	byLog := ready("by-log", "1", withFlowControl, "W0102 03:04:05 1 warnings.go:70] "+deprecationWarning(t, c)+"\n")
	ownVersion := ready("own-version", "28", withFlowControl, "I0102 03:04:05 1 main.go:1] started\n")
	unaffected := []diagnosis{
		{fake: ready("switched-off", "28", withoutFlowControl, "")},
		{fake: ready("current", "29", withFlowControl, "")},
	}

	before := func(f fake) diagnosis {
		return diagnosis{
			fake: f, want: []string{"Warning RemovedInUpgrade"},
			says: []string{"flowcontrol v1beta3, which Kubernetes 1.32 removes", "k8s.io/apiserver v0.29."},
		}
	}
	c.checkAll(t, "before", unaffected, []diagnosis{before(byVersion), before(byLog), before(ownVersion)})

	c.Swap(t, "1.34", c.flags...)
	after := func(f fake, want, says string) diagnosis {
		return diagnosis{fake: f, want: []string{want}, says: []string{"needs flowcontrol v1beta3", says}}
	}
	c.check(t, "after", slices.Concat(unaffected, []diagnosis{
		after(byVersion, "Problem VersionNotServed", "its next start"),
		after(byLog, "Problem VersionNotServed", "its next start"),
		after(ownVersion, "Warning VersionNotServed", "the server's own version"),
	}))

	c.checkAll(t, "routing to endpoints", []diagnosis{{
		fake: fake{name: "external-name", edits: []string{
			"clusterIP: 10.0.0.NUMBER, selector: {app: server}", "type: ExternalName, externalName: localhost",
		}},
		args: "--service-account=external-name/server", want: []string{"Problem NoRoute"},
		says: []string{"--enable-aggregator-routing"}, never: []string{"server's log"},
	}})
	c.wantCertificateEveryTime(t, fake{
		name: "two-endpoints", pods: []string{readyPod, readyPod},
		second: c.serve(t, fake{name: "two-endpoints", certifiedAs: "localhost"}),
		edits:  []string{"endpoints: [", "endpoints: [{addresses: [10.1.NUMBER.11], conditions: {ready: true}}, "},
	})
}

type warningHandler func(text string)

func (h warningHandler) HandleWarningHeaderWithContext(_ context.Context, _ int, _, text string) {
	h(text)
}

// deprecationWarning returns what client-go logs when it asks this host for flowcontrol v1beta3.
func deprecationWarning(t *testing.T, c *cluster) (warning string) {
	t.Helper()
	config := c.Config()
	config.WarningHandlerWithContext = warningHandler(func(text string) { warning = text })
	request := kubernetes.NewForConfigOrDie(config).FlowcontrolV1beta3().RESTClient().Get().Resource("flowschemas")
	controlplane.Must(t, request.Do(t.Context()).Error())
	return warning
}

// wantCertificateEveryTime adds a fake of which one replica has the wrong certificate.
func (c *cluster) wantCertificateEveryTime(t *testing.T, f fake) {
	t.Helper()
	c.add(t, f)
	waitForAnswer(t, c.Host, "/apis/"+f.name+".example.com/v1")
	for run := range 5 {
		out, _, code := skewsafe(c.Host, "doctor", f.apiService(), "-o=json")
		server, err := onlyServer(out)
		controlplane.Must(t, err)
		// A check that needs the list is skipped when the list meets that replica.
		got := slices.DeleteFunc(findingsOf(server), func(finding string) bool { return finding == "Skipped" })
		if code != 1 || strings.Join(got, ", ") != "Problem Certificate" {
			t.Fatalf("run %d: exit code %d: %s", run, code, out)
		}
	}
}
