package install

import (
	"net/http"
	"strings"
)

func reviewError(cause string) http.HandlerFunc {
	return text(http.StatusInternalServerError, `Internal Server Error: "/apis/example.com/v1": `+cause)
}

const (
	reviewTimeout = `Post "https://10.96.0.1:443/apis/authorization.k8s.io/v1/subjectaccessreviews?timeout=10s": ` +
		`dial tcp 10.96.0.1:443: i/o timeout`
	networkPolicies = `
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: no-egress, namespace: NAME},
  spec: {podSelector: {}, policyTypes: [Egress]}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: no-ingress, namespace: NAME},
  spec: {podSelector: {}, policyTypes: [Ingress]}}`
)

// clientFaults are servers that are Available, and fail some of their clients.
func clientFaults() []diagnosis {
	broken := status(http.StatusInternalServerError, "the backend is on fire")
	const policies = `"group": "admissionregistration.k8s.io", "resource": "validatingadmissionpolicies", `
	return []diagnosis{{
		fake: fake{name: "adapter", faults: faults{
			"discovery": resourceList("adapter",
				`{"name": "pods", "kind": "PodMetrics", "namespaced": true, "verbs": ["get", "list"]}`),
			"watch": broken, "POST": broken, "DELETE": broken,
		}},
		never: []string{"kind:"},
	}, {
		fake: fake{name: "old-style", faults: faults{
			"watchlist": status(http.StatusUnprocessableEntity, "resourceVersionMatch is forbidden for watch"),
			"DELETE":    status(http.StatusMethodNotAllowed, "not supported"),
		}},
	}, {
		fake: fake{name: "own-authorizer", edits: []string{`"system:auth-delegator"`, "view"}},
	}, {
		fake: fake{name: "lists", faults: faults{"list": broken, "metadata list": broken, "namespace list": broken}},
		want: []string{"Problem ListFailed", "Problem NamespaceDeletionBlocked", "Skipped"},
		says: []string{"500 the backend is on fire", "Namespace deletion is blocked"},
	}, {
		fake: fake{name: "not-a-list", faults: faults{"list": text(http.StatusOK, "<html>")}},
		want: []string{"Problem ListFailed", "Skipped"}, says: []string{"is not a list"},
	}, {
		fake: fake{name: "denied-behind", faults: faults{"list": status(http.StatusForbidden,
			`secrets is forbidden: User "system:serviceaccount:a:b" cannot list resource "secrets" in API group ""`)}},
		want: []string{"Problem ListFailed", "Skipped"}, says: []string{"a request that the server makes"},
	}, {
		fake: fake{name: "no-cache", faults: faults{
			"list": status(http.StatusTooManyRequests, "storage is (re)initializing"),
		}},
		want: []string{"Problem ListFailed", "Skipped"}, says: []string{"watch cache"},
	}, {
		fake: fake{name: "busy", faults: faults{"list": text(http.StatusTooManyRequests, "Too many requests")}},
		want: []string{"Warning Throttled", "Skipped"},
	}, {
		fake: fake{name: "huge", faults: faults{"list": text(http.StatusOK, strings.Repeat(" ", 17<<20)+widgetList)}},
		want: []string{"Skipped"}, says: []string{"too large"},
	}, {
		fake: fake{name: "tables", faults: faults{"table": broken}},
		want: []string{"Problem ListFailed"}, says: []string{"kubectl get fails unless"},
	}, {
		fake: fake{name: "watch-refused", faults: faults{
			"watch": status(http.StatusMethodNotAllowed, "watch is not supported"),
		}},
		want: []string{"Problem WatchFailed"},
	}, {
		fake: fake{name: "watch-error", faults: faults{
			"watch": stream(`{"type": "ERROR", "object": ` +
				statusJSON(http.StatusInternalServerError, "no leader") + `}`),
		}},
		want: []string{"Problem WatchFailed"}, says: []string{"no leader"},
	}, {
		fake: fake{name: "watch-is-list", faults: faults{"watch": text(http.StatusOK, widgetList)}},
		want: []string{"Problem WatchFailed"}, says: []string{"not a watch event"},
	}, {
		fake: fake{name: "watch-ends", faults: faults{"watch": text(http.StatusOK, "")}},
		want: []string{"Warning WatchEnds"},
	}, {
		fake: fake{name: "no-bookmark", faults: faults{
			"watchlist": stream(`{"type": "ADDED", "object": ` + widget + `}`),
		}},
		want: []string{"Problem WatchListHangs"},
	}, {
		fake: fake{name: "no-metadata", faults: faults{"metadata list": status(http.StatusNotAcceptable, "only JSON")}},
		want: []string{"Problem MetadataFailed"}, says: []string{"garbage collector"},
	}, {
		fake: fake{name: "no-metadata-watch", faults: faults{"metadata watch": broken}},
		want: []string{"Problem MetadataFailed"},
	}, {
		fake: fake{name: "owner-missing", faults: faults{"get": status(http.StatusNotFound, "not found")}},
		want: []string{"Problem OwnerLookupFailed"}, says: []string{"deletes what it owns"},
	}, {
		fake: fake{name: "owner-uid", faults: faults{
			"get": text(http.StatusOK, strings.Replace(widget, `"1"`, `"2"`, 1)),
		}},
		want: []string{"Problem OwnerLookupFailed"}, says: []string{`the UID is "2"`},
	}, {
		fake: fake{name: "protobuf", faults: faults{
			"DELETE": status(http.StatusNotAcceptable,
				"object *v1.WidgetList does not implement the protobuf marshalling interface"),
		}},
		want: []string{"Problem NamespaceDeletionBlocked"}, says: []string{"Generate protobuf code"},
	}, {
		// The delete would fail, which shows that it is not sent while there is something to lose.
		fake: fake{name: "any-namespace", faults: faults{
			"namespace list": text(http.StatusOK, widgetList), "DELETE": broken,
		}},
		want: []string{"Problem NamespaceDeletionBlocked"}, says: []string{"returns objects"},
		never: []string{"DELETE"},
	}, {
		fake: fake{name: "empty-object", faults: faults{"POST": broken}},
		want: []string{"Warning WriteFailed"},
	}, {
		fake: fake{name: "read-only", faults: faults{"PATCH": broken}},
		want: []string{"Problem WriteRefused"},
	}, {
		fake: fake{name: "no-apply", faults: faults{
			"apply": status(http.StatusNotFound, `widgets.no-apply.example.com "a" not found`),
		}},
		want: []string{"Problem ApplyFailed"}, says: []string{"Helm 4", "forceAllowCreate"},
	}, {
		fake: fake{name: "apply-needs-more", faults: faults{"apply": status(http.StatusNotFound, `tiers "a" not found`)}},
		want: []string{"Skipped"},
	}, {
		fake: fake{name: "full", faults: faults{
			"POST": status(http.StatusInternalServerError, "etcdserver: mvcc: database space exceeded"),
		}},
		want: []string{"Problem StorageFull"}, says: []string{"quota"},
	}, {
		fake: fake{name: "egress", faults: faults{"user": reviewError(reviewTimeout)}, extra: networkPolicies},
		want: []string{"Problem HostUnreachable"}, says: []string{"no-egress"}, never: []string{"no-ingress"},
	}, {
		fake: fake{name: "egress-hangs", faults: faults{"user": hang}}, args: "--request-timeout=5s",
		want: []string{"Problem HostUnreachable"},
	}, {
		fake: fake{name: "egress-of-one", faults: faults{"/version": reviewError(reviewTimeout)}},
		want: []string{"Problem HostUnreachable"}, says: []string{"server-0: "},
	}, {
		fake: fake{name: "admins-only", faults: faults{"user": status(http.StatusForbidden, "forbidden")}},
		want: []string{"Problem UsersRefused"},
	}, {
		fake: fake{name: "no-token-reviews", edits: []string{`"system:auth-delegator"`, "NAME"}, extra: `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: NAME}
rules: [{apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}]`},
		want: []string{"Warning NoTokenReviews"}, says: []string{"system:auth-delegator"},
	}, {
		fake: fake{name: "no-resources", faults: faults{"discovery": resourceList("no-resources")}},
		want: []string{"Warning NoResources"},
	}, {
		fake: fake{name: "stale", faults: faults{"discovery": func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("X-Remote-User") == "system:kube-aggregator" && r.Header.Get("Accept") != "" {
				broken(w, r) // the request for the host's index, and not the probe
				return
			}
			resourceList("stale", widgets)(w, r)
		}}},
		want: []string{"Warning StaleDiscovery"},
	}, {
		fake: withReplica("replica-unknown", policies+`"state": "Unknown", "reason": "not loaded"`),
		want: []string{"Problem HostAPIUnknown"},
	}, {
		fake: withReplica("replica-stale", policies+`"state": "Native", "staleSince": "2026-01-02T03:04:05Z"`),
		want: []string{"Warning HostAPIStale"}, says: []string{"since 2026-01-02T03:04:05Z"},
	}, {
		fake: withReplica("replica-warns", policies+`"state": "Native", "warnings": "the policy p never matches"`),
		want: []string{"Warning HostAPIWarning"}, says: []string{"never matches"},
	}}
}

// withReplica returns a server with one ServerReplica, whose status has a host API with these JSON fields.
func withReplica(name, hostAPI string) fake {
	return fake{name: name, faults: faults{
		"discovery": resourceList(name, `{"name": "serverreplicas", "kind": "ServerReplica", "verbs": ["list"]}`),
		"list": text(http.StatusOK, `{"kind": "ServerReplicaList", "items": [{"metadata": {"name": "a"},
			"status": {"hostAPIs": [{`+hostAPI+`}]}}]}`),
	}}
}
