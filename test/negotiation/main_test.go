// Package negotiation tests pkg/negotiate on real hosts that change, disagree and forbid.
package negotiation

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/rest"

	"github.com/skewsafe/skewsafe/internal/tools/harness"
	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/negotiation/behavior"
)

const (
	flowSchemas        = "flowschemas"
	validatingPolicies = "validatingadmissionpolicies"
	mutatingPolicies   = "mutatingadmissionpolicies"
)

var (
	pools    = behavior.WorkerPools
	must     = controlplane.Must
	wantText = controlplane.WantText

	policyHosts harness.OnceMap[*controlplane.Host]
)

func TestMain(m *testing.M) { controlplane.Main(m) }

// newestMinor returns the newest host that this tier of tests uses.
func newestMinor() string {
	minors := controlplane.Hosts("1.34", controlplane.Current)
	return minors[len(minors)-1]
}

// policyHost returns a shared host that serves both policy APIs. Tests must not restart it.
func policyHost(t *testing.T) *controlplane.Host {
	t.Helper()
	minor := newestMinor()
	return policyHosts.Get(minor, func() *controlplane.Host {
		return controlplane.StartHost(controlplane.Shared(t), minor, behavior.OptIn(minor)...)
	})
}

// ownStore is the flag that keeps a server's data apart from that of others on the same host.
func ownStore() string { return "--etcd-prefix=/" + behavior.Name() }

// wantUnaffected checks, with no waiting, that the server is ready and writable and that the checks hold.
func wantUnaffected(t *testing.T, s *controlplane.Server, checks ...behavior.Check) {
	t.Helper()
	must(t, s.Ready(t))
	must(t, pools.Write(t, s.Config()))
	for _, check := range checks {
		must(t, check(s.Config()))
	}
}

func page(t *testing.T, s *controlplane.Server, path string) string {
	t.Helper()
	resp, err := controlplane.Get(t, s.Config(), path)
	must(t, err)
	return resp.Body
}

// awaitPage waits until a page of the server has the given text.
func awaitPage(t *testing.T, s *controlplane.Server, path, text string) {
	t.Helper()
	awaitText(t, s.Config(), path, text)
}

func awaitText(t *testing.T, config *rest.Config, path, text string) {
	t.Helper()
	controlplane.Eventually(t, fmt.Sprintf("%s to say %q", path, text), func() error {
		resp, err := controlplane.Get(t, config, path)
		if err == nil && !strings.Contains(resp.Body, text) {
			return fmt.Errorf("it says: %s", resp.Body)
		}
		return err
	})
}

// recorder is an HTTPS proxy that sends each request to the next of its hosts, and remembers it.
type recorder struct {
	*httptest.Server
	mu       sync.Mutex
	requests []*request.RequestInfo
}

func startRecorder(t *testing.T, hosts ...*controlplane.Host) *recorder {
	r := &recorder{}
	parser := request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}
	r.Server = controlplane.StartHTTPProxy(t, func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		info, err := parser.NewRequestInfo(req)
		if err != nil {
			t.Errorf("the server sent %s: %v", req.URL, err)
		}
		r.mu.Lock()
		r.requests = append(r.requests, info)
		r.mu.Unlock()
		next.ServeHTTP(w, req)
	}, hosts...)
	return r
}

// matching returns the requests so far whose path contains part.
func (r *recorder) matching(part string) []*request.RequestInfo {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.requests), func(info *request.RequestInfo) bool { return !strings.Contains(info.Path, part) })
}

func (r *recorder) wantNone(t *testing.T, part string) {
	t.Helper()
	if sent := r.matching(part); len(sent) > 0 {
		t.Errorf("the server sent %s %s", sent[0].Verb, sent[0].Path)
	}
}
