// Package fallback tests examples/flowcontrol-fallback and the pod metric of examples/custom-metrics-adapter, which
// docs/metrics-adapters.md describes, on real hosts.
package fallback

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/negotiation/behavior"
)

// startExample starts the example under its own RBAC. An empty hostURL connects it directly to host.
func startExample(t *testing.T, host *controlplane.Host, hostURL string) *controlplane.Server {
	t.Helper()
	host.ApplyFiles(t, "examples/flowcontrol-fallback/rbac.yaml")
	return host.StartServer(t, controlplane.ServerOptions{
		Program:        "./examples/flowcontrol-fallback",
		ServiceAccount: "flowcontrol-fallback/apiserver",
		HostURL:        hostURL,
		NoEtcd:         true,
	})
}

func TestOneProcessClassifiesRequestsAcrossUpgrades(t *testing.T) {
	t.Parallel()
	host := controlplane.StartHost(t, "1.28")
	server := startExample(t, host, "")
	stock := host.StartServer(t, controlplane.ServerOptions{Program: controlplane.StockAPIServer, NoWait: true})

	checks := []behavior.Check{behavior.Classification(t, host)}
	checks[0].Await(t, "a FlowSchema to classify a request on 1.28", server.Config())
	stock.AwaitLog(t, "failed to list *v1.FlowSchema: the server could not find the requested resource")
	controlplane.Eventually(t, "the stock server to classify the request with another FlowSchema", func() error {
		if err := checks[0](stock.Config()); err == nil || !strings.Contains(err.Error(), "was classified by") {
			return fmt.Errorf("the classification check returned %w", err)
		}
		return nil
	})
	stock.Kill()

	upgrades := []string{"1.29"}
	if controlplane.Matrix {
		upgrades = append(upgrades, "1.30", "1.31", "1.32") // 1.32 no longer serves v1beta3.
	}
	for _, minor := range upgrades {
		host.Kill()
		controlplane.Must(t, server.Ready(t))
		host.Swap(t, minor)
		checks = append(checks, behavior.Classification(t, host))
		for _, check := range checks {
			check.Await(t, "each FlowSchema to classify a request on "+minor, server.Config())
		}
	}
	if logs := server.Logs(); strings.Contains(logs, "failed to set a status.condition") {
		t.Errorf("the server sent a status write that its RBAC forbids:\n%s", logs)
	}
}

const priorityLevelFormat = `
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: %s}
spec: {type: Limited, limited: {nominalConcurrencyShares: 0, limitResponse: {type: Reject}}}
`

// Zero shares can be stored from 1.30, so a proxy hides v1 of such a host. The host also accepts streaming lists.
func TestZeroSharesArePreserved(t *testing.T) {
	t.Parallel()
	host := controlplane.StartHost(t, "1.30", "--feature-gates=WatchList=true")
	proxy := controlplane.StartHTTPProxy(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasPrefix(r.URL.Path+"/", "/apis/flowcontrol.apiserver.k8s.io/v1/") {
			http.NotFound(w, r)
			return
		}
		next.ServeHTTP(w, r)
	}, host)
	host.Apply(t, fmt.Sprintf(priorityLevelFormat, "listed"))
	server := startExample(t, host, proxy.URL)
	host.Apply(t, fmt.Sprintf(priorityLevelFormat, "watched"))

	for _, name := range []string{"listed", "watched"} {
		sample := fmt.Sprintf("apiserver_flowcontrol_nominal_limit_seats{priority_level=%q} 0\n", name)
		controlplane.Eventually(t, "the priority level "+name+" to have no seats", func() error {
			response, err := controlplane.Get(t, server.Config(), "/metrics")
			if err == nil && !strings.Contains(response.Body, sample) {
				return fmt.Errorf("/metrics lacks %q", sample)
			}
			return err
		})
	}
}
