package negotiate

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	genericoptions "k8s.io/apiserver/pkg/server/options"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/proxy"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/state"
)

// member is what a balancer sends a connection to.
type member func(*http.Request) (*http.Response, error)

func dead(*http.Request) (*http.Response, error) { return nil, io.EOF }

// badGateway is a dead member behind a balancer that speaks HTTP.
func badGateway(req *http.Request) (*http.Response, error) {
	return proxy.Response(req, http.StatusBadGateway, http.NoBody), nil
}

// hanging never finishes its TLS handshake.
func hanging(req *http.Request) (*http.Response, error) { return slow(dead, 10*time.Second)(req) }

// slow takes that long to connect.
func slow(next member, delay time.Duration) member {
	return func(req *http.Request) (*http.Response, error) {
		trace := httptrace.ContextClientTrace(req.Context())
		if trace != nil {
			trace.GetConn("host.test")
		}
		select {
		case <-time.After(delay):
		case <-req.Context().Done():
			return nil, req.Context().Err()
		}
		resp, err := next(req)
		if err == nil && trace != nil {
			trace.GotConn(httptrace.GotConnInfo{})
		}
		return resp, err
	}
}

// balancer gives each new connection to the next member, with no health checks. As with HTTP/2, requests that do not
// ask to close their connection share one, until it fails or its member lacks something.
type balancer struct {
	mu      sync.Mutex
	members []member
	turn    int
	shared  member
}

func (b *balancer) RoundTrip(req *http.Request) (*http.Response, error) {
	b.mu.Lock()
	next := b.shared
	if next == nil || req.Close {
		next = b.members[b.turn%len(b.members)]
		b.turn++
	}
	b.mu.Unlock()
	resp, err := next(req)
	if !req.Close && req.Context().Err() == nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.shared = nil
		if err == nil && resp.StatusCode == http.StatusOK {
			b.shared = next
		}
	}
	return resp, err
}

// behind returns a fixture whose Negotiator has waited for the members. The rotation begins at the given one.
func behind(t *testing.T, first int, members ...member) *fixture {
	h := newFakeHost()
	config := newConfig(h)
	config.ClientConfig.Transport = bearer{h, &balancer{members: members, turn: first}}
	f := &fixture{T: t, n: parseFlags(t, New()), config: config.ClientConfig}
	must(t, f.n.Connect(config, lookupOptions()))
	f.client = kubernetes.NewForConfigOrDie(f.config)
	f.factory = informers.NewSharedInformerFactory(f.client, 0)
	t.Cleanup(f.factory.Shutdown)
	return f
}

// faultyMembers returns each way in which a member that stands for h can fail.
func faultyMembers(h *fakeHost) map[string]member {
	return map[string]member{
		"dead":        dead,
		"bad gateway": badGateway,
		"hanging":     hanging,
		"slow":        slow(h.RoundTrip, 8*time.Second),
	}
}

// forEachFault runs a test with one and with two faulty members of three, and with each member first in the rotation.
func forEachFault(t *testing.T, backend serving, test func(*testing.T, *fakeHost, *fixture)) {
	for name := range faultyMembers(nil) {
		for faulty := 1; faulty <= 2; faulty++ {
			for first := range 3 {
				inBubble(t, fmt.Sprintf("%d %s, from member %d", faulty, name, first), func(t *testing.T) {
					h := newFakeHost(backend)
					h.put(policies, "a")
					h.put(flowSchemas, "a")
					members := []member{faultyMembers(h)[name], h.RoundTrip, h.RoundTrip}
					members[faulty-1] = members[0]
					start := time.Now()
					f := behind(t, first, members...)
					if waited := time.Since(start); waited >= time.Second {
						t.Errorf("Connect waited for %s", waited)
					}
					test(t, h, f)
				})
			}
		}
	}
}

func TestFaultyMembersDoNotDelayReadiness(t *testing.T) {
	forEachFault(t, serving{flowSchemas: {"v1beta3"}}, func(t *testing.T, _ *fakeHost, f *fixture) {
		present, absent := f.inform(flowSchemas), f.inform(policies)
		// A stock server would wait 10 seconds for a hanging connection.
		after(quickly)
		must(t, f.n.tracker.Ready())
		f.wantCached(present, "a")
		f.wantCached(absent)
		f.wantState(flowSchemas, Converted, "v1beta3")
		f.wantState(policies, Absent, "")

		after(10 * time.Minute)
		for _, status := range f.n.Status() {
			if !status.StaleSince.IsZero() {
				t.Errorf("got %+v, although a kube-apiserver answers", status)
			}
		}
	})
}

func TestFaultyMembersHideNoUpgrade(t *testing.T) {
	forEachFault(t, serving{flowSchemas: {"v1"}}, func(_ *testing.T, h *fakeHost, f *fixture) {
		f.inform(flowSchemas)
		informer := f.inform(policies)
		after(time.Minute)
		h.restart()
		after(time.Minute)
		h.restart(serving{flowSchemas: {"v1"}, policies: {"v1"}})
		after(time.Minute)
		f.wantCached(informer, "a")
	})
}

func TestSlowMemberThatAloneServesAnAPI(t *testing.T) {
	for _, delay := range []time.Duration{time.Second, 4 * time.Second} {
		inBubble(t, delay.String(), func(t *testing.T) {
			old, upgraded := newFakeHost(serving{}), newFakeHost(serving{policies: {"v1"}})
			upgraded.put(policies, "a")
			f := behind(t, 0, old.RoundTrip, hanging, slow(upgraded.RoundTrip, delay))
			f.n.prober.Use("validating-policy")
			after(500 * time.Millisecond)
			must(t, f.n.tracker.Ready())
			f.wantState(policies, Unknown, "") // Writes wait, because the answers so far prove nothing.
			after(10 * time.Second)
			f.wantState(policies, Native, "v1")
			states := f.states(policies)
			after(3 * state.AbsenceGrace)
			if seen := states(); len(seen) != 1 {
				t.Errorf("the state flapped between %q", seen)
			}
		})
	}
}

func TestPolicyOfTheOnlyUpgradedMemberIsEnforcedFromTheFirstWrite(t *testing.T) {
	inBubble(t, "beside an old and a hanging one", func(t *testing.T) {
		old, upgraded := newFakeHost(serving{}), newPolicyHost()
		old.apply(namespaces, "default", "")
		upgraded.deny("deny", gadgets.Group)
		config := newConfig(old)
		members := []member{old.RoundTrip, hanging, slow(upgraded.RoundTrip, 100*time.Millisecond)}
		config.ClientConfig.Transport = bearer{old, &balancer{members: members}}
		n := parseFlags(t, New())
		must(t, n.Connect(config, nil))
		must(t, n.ApplyAdmission(genericoptions.NewAdmissionOptions(), config, utilfeature.DefaultFeatureGate))
		n.schemas.Serve(http.HandlerFunc(serveEmptySchemas))
		c := &chain{fixture: &fixture{T: t, n: n}, control: config.AdmissionControl}
		for start := time.Now(); ; {
			err := c.writeTo(gadgets)
			if err == nil {
				t.Fatal("the write was admitted")
			}
			if strings.Contains(err.Error(), "denied request") {
				break
			}
			if after(100 * time.Millisecond); time.Since(start) > time.Minute {
				t.Fatal(err)
			}
		}
		n.Stop()
		after(time.Minute)
	})
}

func TestRequiredAPIOfASlowMemberIsFound(t *testing.T) {
	inBubble(t, "at startup", func(t *testing.T) {
		old, upgraded := newFakeHost(serving{}), newFakeHost(withPolicies)
		config := old.config()
		members := []member{old.RoundTrip, slow(upgraded.RoundTrip, 4*time.Second)}
		config.Transport = bearer{old, &balancer{members: members}}
		must(t, parseFlags(t, New(), "--negotiate-validating-policy=required").Wrap(config))
	})
}

func TestHostThatIsSlowThroughoutIsAskedForAllVersionsAtOnce(t *testing.T) {
	inBubble(t, "for longer than a usual timeout", func(t *testing.T) {
		const delay = 8 * time.Second
		h := newFakeHost(serving{flowSchemas: {"v1beta1"}, levels: {"v1beta1"}})
		f := behind(t, 0, slow(h.RoundTrip, delay))
		f.n.prober.Use("flowcontrol")
		after(delay + time.Second)
		f.wantState(flowSchemas, Converted, "v1beta1")
	})
}

func TestServerThatMayNotReadDiscovery(t *testing.T) {
	bubble(t, "lists to find the version", func(t *testing.T) {
		h := newFakeHost(serving{policies: {"v1beta1"}})
		h.put(policies, "a")
		h.fail(func(req *http.Request) (code int, _ string) {
			if len(splitPath(req)) <= 2 {
				code = http.StatusForbidden
			}
			return code, ""
		})
		f := newFixture(t, h, New())
		present, absent := f.inform(policies), f.inform(flowSchemas)
		after(0)
		f.wantCached(present, "a")
		f.wantCached(absent)
		f.wantState(policies, Converted, "v1beta1")

		after(time.Minute)
		before := h.count()
		if after(10 * time.Minute); h.count()-before > 60 {
			t.Errorf("the idle server sent %d requests in 10 minutes", h.count()-before)
		}
	})
}

func TestOnlyARestartTriggersProbes(t *testing.T) {
	for name, tc := range map[string]struct {
		resource, from string
		// rootReads is whether the watch's end may cause a request for /apis.
		rootReads bool
	}{
		"the server stops a watch":            {resource: namespaces, from: "1000"},
		"the server stops a negotiated watch": {resource: flowSchemas, from: "1000"},
		"a watch expires":                     {resource: namespaces, from: "1", rootReads: true},
		"a negotiated watch expires":          {resource: flowSchemas, from: "1"},
	} {
		inBubble(t, name, func(t *testing.T) {
			h := newFakeHost(serving{flowSchemas: {"v1beta3"}})
			h.put(flowSchemas, "a")
			f := newFixture(t, h, New())
			f.inform(flowSchemas)
			after(quickly)
			open := f.client.CoreV1().Namespaces().Watch
			if tc.resource == flowSchemas {
				open = f.client.FlowcontrolV1().FlowSchemas().Watch
			}
			probes := func() int { return h.count("GET /apis/") - h.count("/"+flowSchemas) }
			rootReads := func() int { return h.count("GET /apis") - h.count("GET /apis/") }
			probed, read := probes(), rootReads()
			for range 60 {
				w, err := open(t.Context(), metav1.ListOptions{ResourceVersion: tc.from})
				must(t, err)
				for ended := tc.from != "1"; !ended; {
					_, more := <-w.ResultChan()
					ended = !more
				}
				after(time.Second)
				w.Stop()
			}
			if probes() > probed || !tc.rootReads && rootReads()-read > 5 {
				t.Errorf("got %d requests for probes and %d for /apis", probes()-probed, rootReads()-read)
			}
		})
	}
}
