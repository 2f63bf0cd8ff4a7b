package clientcompat

import (
	"fmt"
	"strings"
	"testing"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

// cluster drives a host with kubectl. No argument may contain a space.
type cluster struct {
	t *testing.T
	*controlplane.Host
}

func (c cluster) try(stdin, args string) (string, error) {
	return c.TryKubectl(c.t, stdin, strings.Fields(args)...)
}

func (c cluster) kubectl(args string) string {
	c.t.Helper()
	return c.Kubectl(c.t, strings.Fields(args)...)
}

// create takes the rest of the metadata in YAML's flow style, and returns an owner reference to the new object.
func (c cluster) create(apiVersion, kind, name, metadata string) string {
	c.t.Helper()
	identity := fmt.Sprintf("apiVersion: %s\nkind: %s\n", apiVersion, kind)
	uid, err := c.try(fmt.Sprintf("%smetadata: {name: %s, %s}", identity, name, metadata),
		"create --validate=false -f - -o jsonpath={.metadata.uid}")
	controlplane.Must(c.t, err)
	return fmt.Sprintf("ownerReferences: [{apiVersion: %s, kind: %s, name: %s, uid: %q}]", apiVersion, kind, name, uid)
}

func (c cluster) exists(object string) bool {
	c.t.Helper()
	return c.kubectl("get --ignore-not-found -o name "+object) != ""
}

func (c cluster) waitUntilGone(object string) {
	c.t.Helper()
	controlplane.Eventually(c.t, "the deletion of "+object, func() error {
		if c.exists(object) {
			return fmt.Errorf("%s exists", object)
		}
		return nil
	})
}

// waitFor waits until what get returns contains part.
func (c cluster) waitFor(part string, get func() string) {
	c.t.Helper()
	controlplane.Eventually(c.t, part, func() error {
		if text := get(); !strings.Contains(text, part) {
			return fmt.Errorf("it is not in %.3000q", text)
		}
		return nil
	})
}

// forEachHost runs a test on a packaged host, and under the build tag "matrix" on the newest one too.
func forEachHost(t *testing.T, test func(c cluster)) {
	t.Parallel()
	minors := []string{"1.34"}
	if controlplane.Matrix {
		minors = append(minors, controlplane.Newest)
	}
	for _, minor := range minors {
		t.Run(minor, func(t *testing.T) {
			t.Parallel()
			test(cluster{t, controlplane.StartHost(t, minor)})
		})
	}
}

// startStockServer starts stock-apiserver without the features that keep it unready on an older host.
func (c cluster) startStockServer() *controlplane.Server {
	return c.StartServer(c.t, controlplane.ServerOptions{Program: controlplane.StockAPIServer, Flags: []string{
		"--enable-priority-and-fairness=false",
		"--disable-admission-plugins=MutatingAdmissionPolicy,ValidatingAdmissionPolicy",
		"--etcd-prefix=/stock",
	}})
}
