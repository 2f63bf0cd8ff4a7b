// Package matrix runs the server on every supported host, beside upstream's sample-apiserver.
package matrix

import (
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applymetav1 "k8s.io/client-go/applyconfigurations/meta/v1"

	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/negotiation/behavior"
)

var update = flag.Bool("update", false, "write the results into docs/compatibility.md")

// quick has a host for each flowcontrol conversion, each policy API at v1beta1, and 1.30, whose empty lists differ.
var quick = controlplane.Hosts("1.25", "1.28", "1.30", "1.34", controlplane.Current)

func TestMatrix(t *testing.T) {
	minors := quick
	if controlplane.Matrix {
		minors = controlplane.Minors()
	}
	rows := make([]string, len(minors))
	t.Run("host", func(t *testing.T) {
		for i, minor := range minors {
			t.Run(minor, func(t *testing.T) {
				t.Parallel()
				h := controlplane.StartHost(t, minor, behavior.OptIn(minor)...)
				version, err := h.Client.Discovery().ServerVersion()
				controlplane.Must(t, err)
				cells := append([]string{version.GitVersion}, judgeOurs(t, h)...)
				if controlplane.Matrix {
					cells = append(cells, judgeUpstream(t, h))
				}
				rows[i] = "| " + strings.Join(cells, " | ") + " |\n"
				t.Log(rows[i])
			})
		}
	})
	if controlplane.Matrix && !slices.Contains(rows, "") {
		checkTable(t, rows)
	}
}

// judgeOurs fails the test unless everything that the host has works. It returns the table's cells.
func judgeOurs(t *testing.T, h *controlplane.Host) []string {
	pools, served := behavior.WorkerPools, behavior.Serves(h.Minor)
	s := h.StartServer(t, controlplane.ServerOptions{})
	behavior.AwaitVersions(t, s, served)
	controlplane.Must(t, pools.Write(t, s.Config()))
	h.Register(t, s)
	controlplane.Must(t, pools.Write(t, h.Config()))

	behavior.Classification(t, h).Await(t, "a FlowSchema to classify", s.Config())
	if served.Validating != "" {
		pools.Denial(t, h).Await(t, "a policy to deny", h.Config())
		checkParameters(t, h)
	}
	if served.Mutating != "" {
		pools.Mutation(t, h).Await(t, "a policy to mutate", h.Config())
	}
	controlplane.Must(t, pools.Write(t, h.Config()))
	controlplane.Must(t, s.Ready(t))
	if logs := s.Logs(); strings.Contains(logs, "is broken") || strings.Contains(logs, "Failed to watch") {
		t.Errorf("the server discarded a priority level, or an informer failed:\n%s", logs)
	}
	checkOpenAPI(t, h)
	for _, want := range behavior.OnEveryHost {
		list, err := h.Client.Discovery().ServerResourcesForGroupVersion(want.GroupVersion().String())
		if err != nil || !slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == want.Resource }) {
			t.Errorf("the host does not serve %s (%v)", want, err)
		}
	}
	const none = "not on this host"
	return []string{"yes", served.FlowControl, cmp.Or(served.Validating, none), cmp.Or(served.Mutating, none)}
}

func checkParameters(t *testing.T, h *controlplane.Host) {
	pools := behavior.WorkerPools
	h.Apply(t, behavior.ParameterRole)
	name := pools.DenialByParameter(t, h)
	controlplane.Eventually(t, "a missing parameter to deny", func() error { return pools.Refused(t, h.Config(), name, "no params found") })
	const parameter = "{apiVersion: v1, kind: ConfigMap, metadata: {namespace: default, name: %s}, data: {%s: x}}"
	h.Apply(t, fmt.Sprintf(parameter, name, "deny"))
	controlplane.Eventually(t, "the parameter to deny", func() error { return pools.Refused(t, h.Config(), name, "denied by parameter") })
	h.Apply(t, fmt.Sprintf(parameter, name, "allow"))
	controlplane.Eventually(t, "the parameter to allow", func() error {
		_, err := pools.Create(t, h.Config(), name)
		return err
	})
}

// checkOpenAPI checks that the server has not spoiled the whole cluster's document (kubernetes-sigs/kueue#8873).
func checkOpenAPI(t *testing.T, h *controlplane.Host) {
	var body string
	controlplane.Eventually(t, "the host to merge the server's OpenAPI document", func() error {
		resp, err := controlplane.Get(t, h.Config(), "/openapi/v2")
		if body = resp.Body; err == nil && !strings.Contains(body, "/apis/skewsafe.example.com/v1/workerpools") {
			return errors.New("it has no WorkerPools")
		}
		return err
	})
	var document struct{ Definitions, Parameters map[string]json.RawMessage }
	controlplane.Must(t, json.Unmarshal([]byte(body), &document))
	targets := map[string]map[string]json.RawMessage{"definitions": document.Definitions, "parameters": document.Parameters}
	for _, ref := range regexp.MustCompile(`"\$ref":"#/(\w+)/([^"]+)"`).FindAllStringSubmatch(body, -1) {
		if targets[ref[1]][ref[2]] == nil {
			t.Fatalf("the merged document has the dangling reference %s", ref[0])
		}
	}
	for name := range document.Definitions {
		if strings.Contains(name, "/") {
			t.Errorf("the definition %q has a slash in its name", name)
		}
	}
	// This parses the document, and fails if it defines a kind twice (kubernetes/kubernetes#103597).
	_, err := applymetav1.NewUnstructuredExtractor(h.Client.Discovery())
	controlplane.Must(t, err)
}

// judgeUpstream reports how upstream's sample does with our ServiceAccount, which lacks no permission.
func judgeUpstream(t *testing.T, h *controlplane.Host) string {
	s := h.StartServer(t, controlplane.ServerOptions{Program: controlplane.SampleAPIServer, NoWait: true})
	controlplane.Eventually(t, "upstream's sample to be live", func() error {
		resp, err := controlplane.Get(t, s.Config(), "/livez")
		if err == nil && resp.Code != http.StatusOK {
			return errors.New(resp.Body)
		}
		return err
	})
	// A write waits ten seconds for the server's informers, so it is also a fair wait for readiness.
	err := behavior.Flunders.Write(t, s.Config())
	if err == nil {
		s.WaitReady(t)
		return "ready and writable"
	}
	if !strings.Contains(err.Error(), "not yet ready to handle request") || s.Ready(t) == nil ||
		!strings.Contains(s.Logs(), "the server could not find the requested resource") {
		t.Fatalf("upstream's sample failed for another reason than a missing API: %v", err)
	}
	return "not ready, writes refused"
}

// checkTable compares the rows with the table in the docs, or writes them there.
func checkTable(t *testing.T, rows []string) {
	file := filepath.Join(controlplane.Root(t), "docs", "compatibility.md")
	doc, err := os.ReadFile(file)
	controlplane.Must(t, err)
	table, got := regexp.MustCompile(`(?m)(^\| v1\.\d+\..*\n)+`), strings.Join(rows, "")
	// Hosts may come at other patch releases than the ones in the docs.
	patch := regexp.MustCompile(`(v1\.\d+)\.\S+`)
	switch {
	case *update:
		controlplane.Must(t, os.WriteFile(file, table.ReplaceAllLiteral(doc, []byte(got)), 0o644))
	case patch.ReplaceAllString(string(table.Find(doc)), "$1") != patch.ReplaceAllString(got, "$1"):
		t.Errorf("docs/compatibility.md differs from this run. Run go -C test test -tags=matrix ./matrix -update, to write:\n%s", got)
	}
}
