//go:build released || matrix

package released

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/negotiation/behavior"
)

// oldHost is one on which a stock server never becomes ready.
const oldHost = "1.28"

func ownStore() string { return "--etcd-prefix=/" + behavior.Name() }

func TestReleasedProgramsThatNegotiateWorkUnchanged(t *testing.T) {
	t.Parallel()
	c := newCheckout(t, controlplane.ReleasedCommit(t))
	c.addWardle("docs/adopting.md")
	c.bump()
	h := controlplane.StartHost(t, oldHost, behavior.OptIn(oldHost)...)

	for _, program := range []struct {
		dir      string
		resource behavior.Resource
		flags    []string
	}{
		{wardleDir, behavior.Flunders, nil},
		{"examples/options-one-by-one", behavior.WorkerPools, nil},
		{"examples/two-servers", behavior.WorkerPools, []string{fmt.Sprint("--second-secure-port=", controlplane.FreePort(t))}},
	} {
		t.Log(program.dir)
		flags := append(program.flags, ownStore())
		s := h.StartServer(t, controlplane.ServerOptions{Program: c.build(program.dir), Flags: flags})
		controlplane.Must(t, program.resource.Write(t, s.Config()))
		behavior.Classification(t, h).Await(t, "a FlowSchema to classify", s.Config())
		program.resource.Denial(t, h).Await(t, "a policy to deny", s.Config())
		s.Stop(t)
	}

	if controlplane.Matrix { // The adapter's module takes minutes to compile.
		s := h.StartServer(t, controlplane.ServerOptions{Program: c.build("examples/custom-metrics-adapter"), Adapter: true})
		behavior.Classification(t, h).Await(t, "a FlowSchema to classify for the adapter", s.Config())
	}
}

func TestReleasedServerWithAGeneratedHistoryOpensItsData(t *testing.T) {
	t.Parallel()
	const garden = "test/cmd/garden-apiserver"
	c := newCheckout(t, controlplane.ReleasedCommit(t))
	before := c.build(garden)
	c.bump()

	const plants = "/apis/core.garden.example.com/v1beta1/plants"
	s := controlplane.SharedHost(t, "1.34").StartServer(t, controlplane.ServerOptions{
		Program: before, Flags: []string{ownStore()},
	})
	send(t, s, http.MethodPost, plants, `{"metadata":{"name":"fern"},"spec":{"height":1,"nickname":"Fernando"}}`)
	for i, program := range []string{c.build(garden), before} {
		s.Stop(t)
		s.Program = program
		s.Restart(t)
		height := fmt.Sprintf(`"height":%d`, i+2)
		controlplane.WantText(t, send(t, s, http.MethodPatch, plants+"/fern", `{"spec":{`+height+`}}`), height, "Fernando")
	}
}

func TestReleasedCopyOfTheSampleOpensItsData(t *testing.T) {
	t.Parallel()
	c := newCheckout(t, controlplane.ReleasedCommit(t))
	c.bump()

	h := controlplane.StartHost(t, oldHost, behavior.OptIn(oldHost)...)
	s := h.StartServer(t, controlplane.ServerOptions{Program: controlplane.Released(t)})
	pools := behavior.WorkerPools
	pool, err := pools.Create(t, s.Config(), "plain")
	controlplane.Must(t, err)
	s.Stop(t)
	s.Program = c.build("cmd/skewsafe-apiserver")
	s.Restart(t)
	controlplane.WantText(t, send(t, s, http.MethodPatch, pools.Path()+"/"+pool.Name, `{"spec":{"replicas":5}}`),
		string(pool.UID), `"replicas":5`, "example.com/worker:1")
	pools.Denial(t, h).Await(t, "a policy to deny", s.Config())
	controlplane.WantText(t, get(t, s, "/apis/skewsafe.example.com/v1/storagerecords/workerpools"),
		`"oldestCompatibleRelease":"1.3"`)
}

// send makes a request that must succeed, and returns the response. A PATCH is a merge patch.
func send(t *testing.T, s *controlplane.Server, method, path, body string) string {
	t.Helper()
	header := http.Header{"Content-Type": {"application/json"}}
	if method == http.MethodPatch {
		header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := controlplane.Do(t, s.Config(), method, path, header, strings.NewReader(body))
	if err != nil || response.Code >= http.StatusMultipleChoices {
		t.Fatalf("%s %s: %d %s %v", method, path, response.Code, response.Body, err)
	}
	return response.Body
}

func get(t *testing.T, s *controlplane.Server, path string) string {
	t.Helper()
	return send(t, s, http.MethodGet, path, "")
}
