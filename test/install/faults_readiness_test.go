package install

import (
	"net/http"
	"strings"
)

// readinessFaults are servers whose pod is Ready, because it has no probe, and whose /readyz or log shows a fault.
func readinessFaults() []diagnosis {
	waiting := func(name, minor, log string) fake {
		return fake{name: name, faults: faults{
			"/readyz":  text(http.StatusInternalServerError, "[+]ping ok\n[-]informer-sync failed: reason withheld\n"),
			"/version": text(http.StatusOK, `{"major": "1", "minor": "`+minor+`"}`),
			"log":      text(http.StatusOK, log),
		}}
	}
	version := []string{"Problem NotReady", "Problem VersionNotServed"}
	return []diagnosis{{
		fake: fake{name: "etcd-down", faults: faults{
			"/readyz": text(http.StatusInternalServerError, "[-]etcd failed: reason withheld\n"),
		}},
		want: []string{"Problem NotReady"}, says: []string{"/readyz fails: etcd"}, never: []string{"kind:"},
	}, {
		fake: waiting("old-release", "28", ""), want: version,
		says: []string{
			"needs flowcontrol v1beta3, and this host serves v1", "APIPriorityAndFairness=false", "v0.29 to v0.35",
		},
		never: []string{"mutating", "Mutating", "kind:"},
	}, {
		fake: waiting("old-log", "2",
			"failed to list *v1beta2.FlowSchema: the server could not find the requested resource\n"),
		want: version, says: []string{"needs flowcontrol v1beta2"}, never: []string{"v1beta3", "mutating", "kind:"},
	}, {
		fake: waiting("unknown-release", "2", ""), want: append([]string{"Problem NotPermitted"}, version...),
		says: []string{"does not show which", "v1beta3 of flowschemas"}, never: []string{"mutatingadmissionpolicies"},
	}, {
		// The connection explains the wait, so no version and no permission is blamed.
		fake: fake{name: "cut-off", faults: faults{
			"/readyz": text(http.StatusInternalServerError, "[-]informer-sync failed: reason withheld\n"),
			"user":    reviewError(reviewTimeout),
		}},
		want: []string{"Problem NotReady", "Problem HostUnreachable"}, never: []string{"kind:"},
	}, {
		fake: waiting("own-informer", "34", `"Failed to watch" err="failed to list *v1.Node: nodes is forbidden: `+
			`User \"system:serviceaccount:a:b\" cannot list resource \"nodes\" `+
			`in API group \"\" at the cluster scope"`),
		want: []string{"Problem NotReady", "Problem NotPermitted"},
		says: []string{"may not read nodes", "Only the server says"}, never: []string{"flowschemas", "kind:"},
	}, {
		fake: fake{name: "own-check", faults: faults{
			"/readyz": text(http.StatusInternalServerError, "[-]metric-storage-ready failed: reason withheld\n"),
			"log": text(http.StatusOK, strings.Repeat(`E0102 03:04:05 1 scraper.go:140] "Failed to scrape node" `+
				`err="x509: cannot validate certificate for 10.0.0.7 because it doesn't contain any IP SANs"`+"\n", 3)+
				"I0102 03:04:06 1 server.go:187] Failed probe\n"),
		}},
		want: []string{"Problem NotReady"}, says: []string{"metric-storage-ready", "3 times", "any IP SANs"},
	}, {
		// This one's /readyz passes, because its informer synced before the permission was revoked.
		fake: fake{name: "revoked", faults: faults{"log": text(http.StatusOK, `failed to list *v1.FlowSchema: `+
			`cannot list resource "flowschemas" in API group "flowcontrol.apiserver.k8s.io" at the cluster scope`)}},
		want: []string{"Problem NotPermitted"}, says: []string{"- flowschemas"},
	}, {
		fake: fake{name: "recovered", faults: faults{"/version": http.NotFound, "log": text(http.StatusOK, crashLog)}},
	}}
}
