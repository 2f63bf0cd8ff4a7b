package negotiate

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/authentication/request/anonymous"
	genericapiserver "k8s.io/apiserver/pkg/server"
	genericoptions "k8s.io/apiserver/pkg/server/options"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// wiring is a server that applies its options one by one, in real time, behind a fakeHost.
type wiring struct {
	*fixture
	host   *fakeHost
	config *genericapiserver.RecommendedConfig
	// early is the factory that CoreAPIOptions.ApplyTo would have built.
	early informers.SharedInformerFactory
}

func newWiring(t *testing.T, flags ...string) *wiring {
	h := newFakeHost(serving{flowSchemas: {"v1"}, levels: {"v1"}, policies: {"v1"}, bindings: {"v1"}})
	h.apply(namespaces, "default", "")
	w := &wiring{fixture: &fixture{T: t, n: parseFlags(t, New(), flags...)}, host: h, config: newConfig(h)}
	w.config.ExternalAddress = "localhost:443"
	w.config.LoopbackClientConfig = &rest.Config{}
	w.config.Authentication.Authenticator = anonymous.NewAuthenticator(nil)
	w.early = w.newFactory()
	w.config.SharedInformerFactory = w.early
	return w
}

func (w *wiring) newFactory() informers.SharedInformerFactory {
	return informers.NewSharedInformerFactory(kubernetes.NewForConfigOrDie(w.config.ClientConfig), 0)
}

func (w *wiring) connect() { must(w.T, w.n.Connect(w.config, nil)) }

func (w *wiring) applyFeatures(factory informers.SharedInformerFactory) {
	client := kubernetes.NewForConfigOrDie(w.config.ClientConfig)
	must(w.T, genericoptions.NewFeatureOptions().ApplyTo(&w.config.Config, client, factory))
}

func (w *wiring) applyAdmission() {
	must(w.T, w.n.ApplyAdmission(genericoptions.NewAdmissionOptions(), w.config, utilfeature.DefaultFeatureGate))
}

func (w *wiring) applyStockAdmission(factory informers.SharedInformerFactory) {
	options := genericoptions.NewAdmissionOptions()
	options.DisablePlugins = []string{"MutatingAdmissionPolicy", "ValidatingAdmissionPolicy"}
	c := w.config
	must(w.T, options.ApplyTo(&c.Config, factory, kubernetes.NewForConfigOrDie(c.ClientConfig),
		dynamic.NewForConfigOrDie(c.ClientConfig), utilfeature.DefaultFeatureGate, c.EffectiveVersion))
}

func (w *wiring) newServer() *genericapiserver.GenericAPIServer {
	server, err := w.config.Complete().New("test", genericapiserver.NewEmptyDelegate())
	must(w.T, err)
	return server
}

// eventually waits in real time until check passes.
func eventually(t *testing.T, check func() error) {
	t.Helper()
	var err error
	passed := func(context.Context) (bool, error) {
		err = check()
		return err == nil, nil
	}
	if wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, time.Minute, true, passed) != nil {
		t.Fatal(err)
	}
}

func request(server *genericapiserver.GenericAPIServer, method, path string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	server.Handler.ServeHTTP(w, httptest.NewRequest(method, path, nil))
	return w
}

// awaitPage waits until a page has a text that many times.
func awaitPage(t *testing.T, server *genericapiserver.GenericAPIServer, path, text string, count int) {
	t.Helper()
	eventually(t, func() error {
		if page := request(server, http.MethodGet, path).Body.String(); strings.Count(page, text) != count {
			return fmt.Errorf("%s does not have %q %d times: %s", path, text, count, page)
		}
		return nil
	})
}

func TestInstallReturnsMisuse(t *testing.T) {
	for name, tc := range map[string]struct {
		flags []string
		wire  func(*wiring)
		want  string
	}{
		"no Connect": {wire: func(*wiring) {}, want: "WrapAdapter before Install"},
		"flow control on the replaced factory": {want: "pass config.SharedInformerFactory to Features.ApplyTo",
			wire: func(w *wiring) {
				w.connect()
				w.applyFeatures(w.early)
			}},
		"admission on the replaced factory": {want: "ApplyAdmission instead of Admission.ApplyTo",
			wire: func(w *wiring) {
				w.connect()
				w.applyStockAdmission(w.early)
			}},
		"admission in another configuration": {want: "the configuration that ApplyAdmission was given",
			wire: func(w *wiring) {
				w.connect()
				w.applyAdmission()
				w.config = newWiring(w.T).config
			}},
		"a required feature that the server lacks": {flags: []string{"--negotiate-flowcontrol=required"},
			wire: (*wiring).connect, want: "--negotiate-flowcontrol is required, but the server has"},
		"a second server": {want: "already installed", wire: func(w *wiring) {
			w.connect()
			must(w.T, w.n.Install(newWiring(w.T).newServer()))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWiring(t, tc.flags...)
			tc.wire(w)
			wantError(t, w.n.Install(w.newServer()), tc.want)
		})
	}
	t.Run("after PrepareRun, and twice", func(t *testing.T) {
		w := newWiring(t)
		w.connect()
		server := w.newServer()
		server.PrepareRun()
		wantError(t, w.n.Install(server), "call Install before PrepareRun")
		wantError(t, w.n.Install(server), "already installed")
		wantError(t, w.n.Install(nil), "create the server")
	})
}

// This fails if a release of k8s.io/apiserver renames a hook.
func TestFeaturesAreDetected(t *testing.T) {
	w := newWiring(t)
	if got := featuresOf(w.newServer()); got != (serverFeatures{}) {
		t.Errorf("a bare server has %+v", got)
	}
	w = newWiring(t)
	w.applyFeatures(w.early)
	w.applyStockAdmission(w.early)
	if got := featuresOf(w.newServer()); got != (serverFeatures{flowControl: true, admission: true}) {
		t.Errorf("a server with both features has %+v", got)
	}
}

// Only a request shows where a factory of the server's own reads from.
func TestOwnInformerFactory(t *testing.T) {
	for name, tc := range map[string]struct {
		enabled serverFeatures
		flags   []string
		inform  func(informers.SharedInformerFactory)
		api     string
		want    string
	}{
		"flow control": {
			enabled: serverFeatures{flowControl: true}, flags: []string{"--negotiate-flowcontrol=required"},
			inform: func(f informers.SharedInformerFactory) { f.Flowcontrol().V1().FlowSchemas().Informer() },
			api:    flowSchemas, want: "Features.ApplyTo",
		},
		"admission": {
			enabled: serverFeatures{admission: true}, flags: []string{"--negotiate-validating-policy=required"},
			inform: func(f informers.SharedInformerFactory) {
				f.Core().V1().Namespaces().Informer()
				f.Admissionregistration().V1().ValidatingAdmissionPolicies().Informer()
			},
			api: policies, want: "ApplyAdmission",
		},
	} {
		for _, built := range []string{"before", "after"} {
			inBubble(t, name+", built "+built+" Connect", func(t *testing.T) {
				w := newWiring(t, tc.flags...)
				factory := w.newFactory()
				w.connect()
				if built == "after" {
					factory = w.newFactory()
				}
				tc.inform(factory)
				consumers, err := w.n.checkWiring(tc.enabled)
				must(t, err)
				factory.Start(t.Context().Done())
				t.Cleanup(factory.Shutdown)
				err = w.n.awaitInformers(consumers)
				if off := w.status(tc.api).State == Off; off != (built == "before") {
					t.Errorf("the status is %+v", w.status(tc.api))
				}
				if built == "before" {
					wantError(t, err, "built too early", tc.want)
				} else {
					must(t, err)
				}
			})
		}
	}
}

func TestPoliciesApplyUntilTheLastRequest(t *testing.T) {
	w := newWiring(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	serving := genericoptions.NewSecureServingOptions()
	serving.Listener, serving.ServerCert.CertDirectory = listener, ""
	must(t, serving.MaybeDefaultWithSelfSignedCerts("localhost", nil, nil))
	must(t, serving.ApplyTo(&w.config.SecureServing))

	ctx, signal := context.WithCancel(t.Context())
	signaled := make(chan struct{})
	context.AfterFunc(ctx, func() {
		w.n.Stop()
		close(signaled)
	})
	must(t, w.n.ConnectWithContext(ctx, w.config, nil))
	w.applyAdmission()
	server := w.newServer()
	must(t, w.n.Install(server))
	inFlight, finish, closing := make(chan struct{}), make(chan struct{}), make(chan struct{})
	server.Handler.NonGoRestfulMux.HandleFunc("/last", func(http.ResponseWriter, *http.Request) {
		close(inFlight)
		<-finish
	})
	server.AddPostStartHookOrDie("test", func(ctx genericapiserver.PostStartHookContext) error {
		context.AfterFunc(ctx, func() { close(closing) })
		return nil
	})
	prepared := server.PrepareRun()
	stopped := make(chan error, 1)
	go func() { stopped <- prepared.RunWithContext(ctx) }()
	awaitPage(t, server, "/readyz?verbose", "check passed", 1)

	go request(server, http.MethodGet, "/last")
	<-inFlight
	signal()
	<-signaled
	<-closing
	c := &chain{fixture: w.fixture, control: w.config.AdmissionControl}
	must(t, c.writeTo(gadgets))
	w.host.deny("late", gadgets.Group)
	eventually(t, func() error {
		if got := fmt.Sprint(c.writeTo(gadgets)); !strings.Contains(got, "denied request") {
			return fmt.Errorf("a policy from during the shutdown does not deny: got %s", got)
		}
		return nil
	})

	close(finish)
	must(t, <-stopped)
	if w.n.ctx.Err() == nil {
		t.Error("the Negotiator outlives its server")
	}
}

func TestStoppedNegotiatorRefusesWritesAndShowsIt(t *testing.T) {
	inBubble(t, "before the server runs", func(t *testing.T) {
		c := newChain(t, newPolicyHost())
		must(t, c.write())
		c.n.Stop()
		wantError(t, c.write(), "the Negotiator was stopped")
		wantError(t, c.n.tracker.Ready(), "the Negotiator was stopped")
		if s := c.status(policies); s.StaleSince.IsZero() || !s.BlocksWrites {
			t.Errorf("the status is %+v", s)
		}
	})
}

func TestContextEndsOnlyTheWait(t *testing.T) {
	lookup := lookupOptions()
	for name, first := range map[string]member{"a dead host": dead, "a hanging host": hanging} {
		inBubble(t, name, func(t *testing.T) {
			config := newConfig(newFakeHost())
			config.ClientConfig.Transport = &balancer{members: []member{first}}
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			start := time.Now()
			err := parseFlags(t, New()).ConnectWithContext(ctx, config, lookup)
			if !errors.Is(err, context.DeadlineExceeded) || time.Since(start) != time.Minute {
				t.Errorf("got %v after %s", err, time.Since(start))
			}
		})
	}
	inBubble(t, "after the call", func(t *testing.T) {
		w := newWiring(t)
		ctx, cancel := context.WithCancel(t.Context())
		must(t, w.n.ConnectWithContext(ctx, w.config, nil))
		cancel()
		w.factory = w.config.SharedInformerFactory
		t.Cleanup(w.factory.Shutdown)
		informer := w.inform(policies)
		w.host.put(policies, "a")
		after(quickly)
		w.wantCached(informer, "a")
	})
}
