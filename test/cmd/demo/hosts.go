package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/skewsafe/skewsafe/internal/tools/harness"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

func lacksV1(minor string) bool {
	return version.MustParse(minor).LessThan(version.MustParse(firstV1Host))
}

func (d *tour) stockServerFails() {
	heading("1. A stock server on Kubernetes %s", d.host.Minor)
	explain("stock-apiserver is wired like k8s.io/sample-apiserver, with none of our libraries.")
	stock := d.host.StartServer(d.t, controlplane.ServerOptions{
		Program: controlplane.StockAPIServer,
		Flags:   []string{"--etcd-prefix=/stock"},
		NoWait:  true,
	})
	defer stock.Kill()

	// On a host that lacks several APIs, show the one that the next steps are about.
	missing := "failed to list *v1."
	if lacksV1(d.host.Minor) {
		missing += "FlowSchema"
	}
	var notReady error
	controlplane.Eventually(d.t, "the stock server's /readyz", func() error {
		notReady = stock.Ready(d.t)
		stuck := strings.Contains(fmt.Sprint(notReady), "[-]informer-sync") && strings.Contains(stock.Logs(), missing)
		if stuck {
			return nil
		}
		return notReady
	})
	if notReady == nil {
		fmt.Println("It is ready: this Kubernetes is new enough. Try KUBE_VERSION=1.28.")
		return
	}
	fmt.Printf("GET /readyz\n%s\n", lineWith(notReady.Error(), "[-]informer-sync"))
	explain("It never becomes ready, because it waits for an API version that this cluster lacks. Its log says:")
	fmt.Println(lineWith(stock.Logs(), missing))
}

func (d *tour) ourServerWorks() {
	heading("2. skewsafe on the same cluster")
	d.server = d.host.StartServer(d.t, controlplane.ServerOptions{Flags: []string{minimum("1.0")}})
	d.host.Register(d.t, d.server)
	explain("It is ready, as process %d. /skewz shows what it negotiated:", d.server.Pid())
	d.showNegotiation()
	d.classify("alice")
}

func (d *tour) hostIsUpgraded() {
	heading("3. The cluster is upgraded under the running server")
	if !lacksV1(d.host.Minor) {
		fmt.Printf("Skipped: Kubernetes %s already serves flowcontrol v1.\n", d.host.Minor)
		return
	}
	explain("Replacing kube-apiserver %s with %s", d.host.Minor, firstV1Host)
	d.host.Swap(d.t, firstV1Host)
	controlplane.Eventually(d.t, "the switch to flowcontrol v1", func() error {
		for _, api := range d.negotiated() {
			if api.Group == flowcontrolv1.GroupName && api.Version != "v1" {
				return fmt.Errorf("%s is at %q", api.Resource, api.Version)
			}
		}
		return nil
	})
	explain("Process %d has switched to v1, with no restart:", d.server.Pid())
	d.showNegotiation()
	d.classify("bob")
	d.host.Register(d.t, d.server) // Waits until the new kube-apiserver routes to it.
}

type hostAPI struct{ Group, Resource, State, Version, Reason string }

func (d *tour) negotiated() []hostAPI {
	response, err := controlplane.Get(d.t, d.server.Config(), "/skewz")
	harness.Must(d.t, err)
	var skewz struct{ APIs []hostAPI }
	harness.Must(d.t, json.Unmarshal([]byte(response.Body), &skewz))
	return skewz.APIs
}

func (d *tour) showNegotiation() {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	_, _ = fmt.Fprintln(table, "RESOURCE\tSTATE\tVERSION\tREASON")
	for _, api := range d.negotiated() {
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", api.Resource, api.State, api.Version, api.Reason)
	}
	_ = table.Flush()
}

const flowSchema = `
apiVersion: flowcontrol.apiserver.k8s.io/%s
kind: FlowSchema
metadata: {name: %[2]s}
spec:
  matchingPrecedence: 500
  priorityLevelConfiguration: {name: workload-low}
  rules:
  - subjects: [{kind: User, user: {name: %[2]s}}]
    nonResourceRules: [{verbs: ["*"], nonResourceURLs: ["*"]}]
`

// classify creates a FlowSchema for a user, and shows that our server applies it to that user's request.
func (d *tour) classify(user string) {
	apis := d.negotiated()
	served := apis[slices.IndexFunc(apis, func(api hostAPI) bool { return api.Resource == "flowschemas" })].Version
	explain("A FlowSchema for the user %s, created as %s, classifies a request sent straight to the server:",
		user, served)
	d.host.Apply(d.t, fmt.Sprintf(flowSchema, served, user))
	get := fmt.Sprintf("get flowschemas.%s.%s %s -o jsonpath={.metadata.uid}", served, flowcontrolv1.GroupName, user)
	uid := d.host.Kubectl(d.t, strings.Fields(get)...)
	fmt.Printf("$ kubectl %s\n%s\n", get, uid)

	const header = flowcontrolv1.ResponseHeaderMatchedFlowSchemaUID
	config := controlplane.WithCert(d.server.Config(), d.host.CA.Client(d.t, user))
	var matched string
	controlplane.Eventually(d.t, "the FlowSchema to classify a request", func() error {
		response, err := controlplane.Get(d.t, config, "/version")
		if matched = response.Header.Get(header); matched != uid {
			return errors.Join(err, fmt.Errorf("it matched %q", matched))
		}
		return nil
	})
	fmt.Printf("GET /version as %s\n%s: %s\n", user, header, matched)
}
