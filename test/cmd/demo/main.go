// Command demo starts a real control plane, and shows how version skew breaks a stock server but not skewsafe. It then
// leaves the cluster running.
package main

import (
	"flag"
	"fmt"
	"os"
	"strings"

	"github.com/skewsafe/skewsafe/internal/tools/harness"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

// firstV1Host is the first Kubernetes that serves flowcontrol v1.
const firstV1Host = "1.29"

// tour holds the cluster, and the replica to which its APIServices point.
type tour struct {
	t      controlplane.T
	host   *controlplane.Host
	server *controlplane.Server
}

func main() {
	minor := flag.String("kube-version", "1.28",
		"the Kubernetes version: one of "+strings.Join(controlplane.Minors(), ", "))
	exit := flag.Bool("exit", false, "exit after the tour")
	flag.Parse()

	controlplane.Command(func(t controlplane.T) {
		harness.Must(t, os.Chdir(controlplane.Root(t)))
		prepare(t, *minor)
		t.Logf("Starting etcd and kube-apiserver %s", *minor)
		d := &tour{t: t, host: controlplane.StartHost(t, *minor)}

		d.stockServerFails()
		d.ourServerWorks()
		d.hostIsUpgraded()
		d.releasesShareEtcd()
		d.ownStorageStallsInformer()
		if *exit {
			return
		}
		kubectl := controlplane.Kubectl(t, d.host.Minor)
		fmt.Printf("\nThe cluster runs until Ctrl-C. In another terminal:\n\n")
		fmt.Printf("  export KUBECONFIG=%s\n  %s get workerpools,workerclasses\n", d.host.Kubeconfig, kubectl)
		<-t.Context().Done()
		t.Logf("\nStopping")
	})
}

// prepare fetches and builds every program first, so that the tour has no long pauses.
func prepare(t controlplane.T, minor string) {
	hosts := []string{minor}
	controlplane.Binary(t, minor, "kube-apiserver") // It also rejects an unknown version.
	if lacksV1(minor) {
		hosts = append(hosts, firstV1Host)
	}
	for _, host := range hosts {
		controlplane.Binary(t, host, "kube-apiserver")
		controlplane.Kubectl(t, host)
	}
	for _, program := range []string{
		controlplane.Skewsafe, controlplane.StockAPIServer, controlplane.MemoryAPIServer, controlplane.EtcdProgram,
	} {
		t.Logf("Building %s", program)
		controlplane.Build(t, program)
	}
}

func heading(format string, args ...any) { fmt.Printf("\n=== "+format+"\n", args...) }

func explain(format string, args ...any) { fmt.Printf("\n# "+format+"\n", args...) }

// kubectl shows a command that must succeed, and its output. No argument may contain a space.
func (d *tour) kubectl(args string) {
	output := d.host.Kubectl(d.t, strings.Fields(strings.ReplaceAll(args, "'", ""))...)
	fmt.Printf("$ kubectl %s\n%s\n", args, strings.TrimRight(output, "\n"))
}

// kubectlFails shows a command that must fail, and its error.
func (d *tour) kubectlFails(args string) {
	output, err := d.host.TryKubectl(d.t, "", strings.Fields(strings.ReplaceAll(args, "'", ""))...)
	if err == nil {
		d.t.Fatalf("kubectl %s should have failed, but printed: %s", args, output)
	}
	_, message, _ := strings.Cut(err.Error(), "exit code 1: ")
	fmt.Printf("$ kubectl %s\n%s\n", args, strings.TrimSpace(message))
}

// lineWith returns the first line of text that contains part, or "".
func lineWith(text, part string) string {
	for line := range strings.Lines(text) {
		if strings.Contains(line, part) {
			return strings.TrimSpace(line)
		}
	}
	return ""
}
