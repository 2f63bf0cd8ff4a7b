package install

import (
	"fmt"
	"net/http"
	"strings"
	"time"
)

const crashLog = "starting\n" +
	`unable to load configmap based request-header-client-ca-file: ` +
	`Get "https://10.96.0.1:443/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication": ` +
	"dial tcp 10.96.0.1:443: i/o timeout\n"

var noEndpoints = []string{"ready: true", "ready: false"}

func workload(kind string, replicas int) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: %s, metadata: {name: server, namespace: NAME}, spec: {replicas: %d,
  selector: {matchLabels: {app: server}}, template: {metadata: {labels: {app: server}}, spec: %s}}}`,
		kind, replicas, podSpec)
}

func event(kind, name, reason, message string) string {
	return fmt.Sprintf("\n---\n{apiVersion: v1, kind: Event, metadata: {name: event, namespace: NAME}, type: Warning, "+
		"involvedObject: {kind: %s, name: %s, namespace: NAME}, reason: %s, message: %q}", kind, name, reason, message)
}

func container(status string) string {
	return `{phase: Running, containerStatuses: [{name: server, image: none, imageID: "", ` + status + `}]}`
}

var quota = faultyDeployment(`{type: ReplicaFailure, status: "True", reason: FailedCreate, message: exceeded quota}`)

// workloadFaults are servers that are unavailable for a reason that the cluster reports.
func workloadFaults() []diagnosis {
	down := func(reason string) []string { return []string{"Problem NoEndpoints", reason} }
	return []diagnosis{{
		fake: fake{name: "selector",
			edits: append([]string{"selector: {app: server}", "selector: {app: typo}"}, noEndpoints...)},
		args: "--service-account=selector/server", want: down("Problem NoPods"), says: []string{"app=typo"},
	}, {
		fake: fake{name: "scaled-down", edits: noEndpoints, pods: []string{}, extra: workload("Deployment", 0)},
		want: down("Problem ScaledToZero"),
	}, {
		fake: fake{name: "pod-quota", edits: noEndpoints, pods: []string{},
			extra: workload("Deployment", 1), statuses: quota},
		want: down("Problem PodsNotCreated"), says: []string{"exceeded quota"},
	}, {
		fake: fake{name: "pod-security", edits: noEndpoints, pods: []string{},
			extra: workload("StatefulSet", 1) + event("StatefulSet", "server", "FailedCreate", "violates PodSecurity")},
		want: down("Problem PodsNotCreated"), says: []string{"violates PodSecurity"},
	}, {
		fake: fake{name: "evicted", edits: noEndpoints, extra: workload("Deployment", 1),
			pods: []string{`{phase: Failed, reason: Evicted, message: low on memory}`}},
		want: down("Problem PodsNotCreated"), says: []string{"Evicted: low on memory"},
	}, {
		fake: fake{name: "unschedulable", edits: noEndpoints, pods: []string{
			`{phase: Pending,
  conditions: [{type: PodScheduled, status: "False", reason: Unschedulable, message: Insufficient cpu}]}`}},
		want: down("Problem NotReady"), says: []string{"Unschedulable: Insufficient cpu"},
	}, {
		fake: fake{name: "image", edits: noEndpoints, pods: []string{
			container(`ready: false, restartCount: 0,
  state: {waiting: {reason: ImagePullBackOff, message: no such image}}`)}},
		want: down("Problem NotReady"), says: []string{"ImagePullBackOff: no such image"},
	}, {
		fake: fake{name: "volume", edits: noEndpoints, pods: []string{`{phase: Pending}`},
			extra: event("Pod", "server-0", "FailedMount", `secret "tls" not found`)},
		want: down("Problem NotReady"), says: []string{`FailedMount: secret "tls" not found`},
	}, {
		fake: fake{name: "crash", edits: noEndpoints,
			pods: []string{container(`ready: false, restartCount: 4, state: {waiting: {reason: CrashLoopBackOff}},
  lastState: {terminated: {exitCode: 1, reason: Error}}`)},
			faults: faults{"/readyz": http.NotFound, "/version": http.NotFound, "log": text(http.StatusOK, crashLog)}},
		want: append(down("Problem NotReady"), "Problem HostUnreachable"),
		says: []string{"CrashLoopBackOff", "exited with 1", "its log ends with: unable to load"},
	}, {
		fake: fake{name: "target-port",
			edits: append([]string{"targetPort: https", "targetPort: tls"}, noEndpoints...)},
		want: down("Problem NoTargetPort"),
	}, {
		fake: fake{name: "endpoints", edits: noEndpoints}, want: down("Problem StaleEndpoints"),
	}}
}

// degradedFaults are servers that are Available, with a fault that the cluster reports.
func degradedFaults() []diagnosis {
	oomKilled := fmt.Sprintf(`ready: true, restartCount: 1, state: {running: {}},
  lastState: {terminated: {exitCode: 137, reason: OOMKilled, finishedAt: %q}}`, time.Now().UTC().Format(time.RFC3339))
	return []diagnosis{{
		fake: fake{name: "pod-quota-later", extra: workload("Deployment", 2), statuses: quota},
		want: []string{"Warning PodsNotCreated"},
	}, {
		fake: fake{name: "rollout", pods: []string{readyPod, unreadyPod}, extra: workload("Deployment", 1),
			statuses: faultyDeployment(`{type: Progressing, status: "False", reason: ProgressDeadlineExceeded}`)},
		want: []string{"Warning RolloutStuck", "Warning NotReady"}, says: []string{"1 of 2 ready; server-1"},
	}, {
		fake: fake{name: "out-of-memory", pods: []string{
			strings.Replace(container(oomKilled), "{", `{conditions: [{type: Ready, status: "True"}], `, 1)}},
		want: []string{"Warning Restarting"}, says: []string{"137 (OOMKilled)"},
	}, {
		fake: fake{name: "stray-pod", pods: []string{readyPod, readyPod}},
		want: []string{"Problem ConnectionRefused"}, says: []string{"server-1 is Ready"},
	}, {
		fake: fake{name: "insecure", edits: []string{"caBundle: BUNDLE", "insecureSkipTLSVerify: true"}},
		want: []string{"Warning Unverified"},
	}}
}

func faultyDeployment(condition string) map[string]string {
	return map[string]string{"deployments/server": "{conditions: [" + condition + "]}"}
}
