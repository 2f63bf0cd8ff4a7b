package negotiate

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/pflag"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/request/anonymous"
	genericapiserver "k8s.io/apiserver/pkg/server"
	genericoptions "k8s.io/apiserver/pkg/server/options"
	flowcontrolapply "k8s.io/client-go/applyconfigurations/flowcontrol/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/component-base/metrics/legacyregistry"
)

func TestModeOffAsksForNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newFakeHost(serving{policies: {"v1"}})
		h.put(policies, "a")
		f := newFixture(t, h, New(), "--negotiate-validating-policy=off")
		informer := f.inform(policies)
		after(30 * time.Minute)
		f.wantState(policies, Off, "")
		f.wantCached(informer)
		must(t, f.n.tracker.Ready())
		must(t, f.usable(policies))
		if h.count("admission") > 0 {
			t.Errorf("the host got %q", h.requests)
		}
	})
}

func TestModeRequired(t *testing.T) {
	const flag = "--negotiate-validating-policy=required"
	both := serving{policies: {"v1beta1"}, bindings: {"v1beta1"}}
	for name, tc := range map[string]struct {
		host *fakeHost
		want string
	}{
		"absent":      {newFakeHost(serving{policies: {"v1"}}), "serves none of v1, v1beta1, v1alpha1 of " + bindings},
		"unreachable": {newFakeHost(), "connection refused"},
		"forbidden":   {&fakeHost{backends: []serving{both}, token: "t", fault: answering(bindings, http.StatusForbidden, "")}, "resources: [" + bindings + "]"},
	} {
		t.Run(name+" stops the start", func(t *testing.T) {
			wantError(t, parseFlags(t, New(), flag).Wrap(tc.host.config()), tc.want)
		})
	}
}

func TestMisuseIsNamed(t *testing.T) {
	h := newFakeHost(serving{})
	wantError(t, New(API{Resource: "things"}).Wrap(h.config()), "things", "needs a Feature")
	wantError(t, New(widgets, widgets).Wrap(h.config()), "registered twice")
	wantError(t, New().Wrap(nil), "CoreAPI")

	n := parseFlags(t, New())
	must(t, n.Wrap(h.config()))
	wantError(t, n.Wrap(h.config()), "already connected")

	fs := pflag.NewFlagSet("", pflag.ContinueOnError)
	fs.SetOutput(io.Discard)
	New().AddFlags(fs)
	wantError(t, fs.Parse([]string{"--negotiate-flowcontrol=on"}), "auto, required or off")

	wantError(t, RunAdapter(t.Context(), New(), notAnAdapter{}), "call WrapAdapter")
	wantError(t, RunAdapter(t.Context(), n, notAnAdapter{}), "no GenericAPIServer field")
}

type notAnAdapter struct{}

func (notAnAdapter) Server() (*rest.Config, error) { return &rest.Config{}, nil }
func (notAnAdapter) Run(context.Context) error     { return nil }

func TestOwnAPI(t *testing.T) {
	resource := schema.GroupVersionResource{Group: widgets.Group, Version: "v2", Resource: widgets.Resource}
	renaming := widgets
	renaming.Convert = func(object *unstructured.Unstructured) error {
		if object.GetAPIVersion() == "example.com/v1" {
			spec := object.Object["spec"].(map[string]any)
			spec["replicas"] = spec["size"]
		}
		return nil
	}
	for field, api := range map[string]API{"size": widgets, "replicas": renaming} {
		bubble(t, field, func(t *testing.T) {
			h := newFakeHost(serving{widgets.Resource: {"v1"}})
			h.put(widgets.Resource, "a")
			f := newFixture(t, h, New(api))
			client := dynamic.NewForConfigOrDie(f.config)
			informer := dynamicinformer.NewFilteredDynamicInformer(client, resource, "", 0, nil, func(o *metav1.ListOptions) { o.LabelSelector = "x=y" })
			go informer.Informer().RunWithContext(t.Context())
			after(0)
			f.wantState(widgets.Resource, Converted, "v1")
			if h.count("watch=true", "labelSelector=x%3Dy") == 0 {
				t.Error("the selector was lost")
			}

			cached, err := informer.Lister().Get("a")
			must(t, err)
			got, err := client.Resource(resource).Get(t.Context(), "a", metav1.GetOptions{})
			must(t, err)
			list, err := client.Resource(resource).List(t.Context(), metav1.ListOptions{})
			must(t, err)
			for _, object := range []*unstructured.Unstructured{cached.(*unstructured.Unstructured), got, &list.Items[0]} {
				if value, _, _ := unstructured.NestedInt64(object.Object, "spec", field); value != 1 || object.GetAPIVersion() != "example.com/v2" {
					t.Errorf("got %v, want v2 with spec.%s", object, field)
				}
			}
			_, err = client.Resource(resource).Update(t.Context(), got, metav1.UpdateOptions{})
			wantError(t, err, "kube-apiserver serves v1", "only reads")
		})
	}
	bubble(t, "absent", func(t *testing.T) {
		client := dynamic.NewForConfigOrDie(newFixture(t, newFakeHost(serving{}), New(widgets)).config).Resource(resource)
		if list, err := client.List(t.Context(), metav1.ListOptions{}); err != nil || len(list.Items) > 0 {
			t.Errorf("got %v, %v; want an empty list", list, err)
		}
		if _, err := client.Get(t.Context(), "a", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			t.Errorf("got %v, want NotFound", err)
		}
	})
}

func TestFlowSchemaStatusPatchStaysLocal(t *testing.T) {
	h := newFakeHost(serving{flowSchemas: {"v1"}})
	client := newFixture(t, h, New()).client.FlowcontrolV1().FlowSchemas()
	_, err := client.ApplyStatus(t.Context(), flowcontrolapply.FlowSchema("a"), metav1.ApplyOptions{FieldManager: "test"})
	if !apierrors.IsNotFound(err) || h.count("PATCH") > 0 {
		t.Errorf("got %v after %d patches, want NotFound after none", err, h.count("PATCH"))
	}
}

func TestWatchFromAnUnknownPositionExpiresWhenTheHostChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newFakeHost(serving{flowSchemas: {"v1"}})
		f := newFixture(t, h, New())
		w, err := f.client.FlowcontrolV1().FlowSchemas().Watch(t.Context(), metav1.ListOptions{ResourceVersion: "1"})
		must(t, err)
		defer w.Stop()
		h.restart(serving{flowSchemas: {"v1beta3"}})
		if err := apierrors.FromObject((<-w.ResultChan()).Object); !apierrors.IsResourceExpired(err) {
			t.Errorf("got %v, want a 410", err)
		}
	})
}

func TestOtherInformersAreHeldWhileTheHostIsUnreachable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newFakeHost()
		h.fault = answering("/namespaces", http.StatusOK, `{"apiVersion":"v1","kind":"NamespaceList"}`)
		client := newFixture(t, h, New()).client.CoreV1().Namespaces()
		_, err := client.List(t.Context(), metav1.ListOptions{})
		wantError(t, err, "connection refused")

		time.AfterFunc(time.Minute, func() { h.restart(serving{}) })
		start := time.Now()
		_, err = client.List(t.Context(), metav1.ListOptions{ResourceVersion: "0"})
		if late := time.Since(start) - time.Minute; err != nil || late > quickly {
			t.Errorf("got %v, %s after the host came back", err, late)
		}
	})
}

// lookupOptions returns authentication options that read their configuration from the cluster.
func lookupOptions() *genericoptions.DelegatingAuthenticationOptions {
	lookup := genericoptions.NewDelegatingAuthenticationOptions()
	lookup.RemoteKubeConfigFile = "kubeconfig"
	return lookup
}

func TestWrongOrderOfCallsIsNamed(t *testing.T) {
	h := newFakeHost(serving{})
	lookup := lookupOptions()
	for want, tooEarly := range map[string]func(*genericapiserver.RecommendedConfig){
		"after CoreAPIOptions.ApplyTo": func(c *genericapiserver.RecommendedConfig) { c.ClientConfig = nil },
		"before admission":             func(c *genericapiserver.RecommendedConfig) { c.AdmissionControl = admission.NewHandler() },
		"before the authentication": func(c *genericapiserver.RecommendedConfig) {
			c.Authentication.Authenticator = anonymous.NewAuthenticator(nil)
		},
		"before FeatureOptions.ApplyTo": func(c *genericapiserver.RecommendedConfig) {
			client := kubernetes.NewForConfigOrDie(c.ClientConfig)
			must(t, genericoptions.NewFeatureOptions().ApplyTo(&c.Config, client, informers.NewSharedInformerFactory(client, 0)))
		},
	} {
		config := newConfig(h)
		tooEarly(config)
		wantError(t, New().Connect(config, lookup), "wrong order of calls", want)
	}
	wantError(t, New().ApplyAdmission(nil, newConfig(h), nil), "call Connect before ApplyAdmission")

	n := parseFlags(t, New())
	wantError(t, n.SetMode("flow-control", "off"), "no feature")
	must(t, n.Connect(newConfig(h), nil))
	wantError(t, n.SetMode("flowcontrol", "off"), "call SetMode before")
}

func TestConnectWaitsOnlyIfTheServerWouldExit(t *testing.T) {
	lookup := lookupOptions()
	skip := *lookup
	skip.SkipInClusterLookup = true
	const outage = 90*time.Second + time.Millisecond
	for name, tc := range map[string]struct {
		authentication *genericoptions.DelegatingAuthenticationOptions
		flags          []string
		waits          bool
	}{
		"a lookup":           {authentication: lookup, waits: true},
		"a required feature": {flags: []string{"--negotiate-validating-policy=required"}, waits: true},
		"no lookup":          {authentication: &skip},
	} {
		inBubble(t, name, func(t *testing.T) {
			h := newFakeHost()
			comeBack := time.AfterFunc(outage, func() { h.restart(withPolicies) })
			defer comeBack.Stop()
			start := time.Now()
			must(t, parseFlags(t, New(), tc.flags...).Connect(newConfig(h), tc.authentication))
			if waited := time.Since(start); tc.waits != (waited > 0) || waited > outage+time.Second {
				t.Errorf("it waited for %s", waited)
			}
		})
	}
	inBubble(t, "until Stop", func(t *testing.T) {
		n := New()
		time.AfterFunc(time.Minute, n.Stop)
		wantError(t, n.Connect(newConfig(newFakeHost()), lookup), "stopped while waiting", "connection refused")
	})
}

func TestNegotiatorsOfOneProcessShareFlagsAndMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fs := pflag.NewFlagSet("", pflag.ContinueOnError)
		first, second := New(), New()
		first.AddFlags(fs)
		second.AddFlags(fs)
		must(t, fs.Parse([]string{"--negotiate-validating-policy=off"}))
		for version, n := range map[string]*Negotiator{"v1": first, "v1beta2": second} {
			f := newFixture(t, newFakeHost(serving{flowSchemas: {version}}), n)
			f.inform(flowSchemas)
			f.inform(policies)
			after(quickly)
			f.wantState(policies, Off, "")
		}
		shown := func(version string) bool {
			w := httptest.NewRecorder()
			legacyregistry.Handler().ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
			return regexp.MustCompile(`resource="flowschemas",state="\w+",version="` + version + `"} 1`).Match(w.Body.Bytes())
		}
		if !shown("v1") || !shown("v1beta2") {
			t.Error("the metrics lack the state of one server")
		}
		second.Stop()
		after(0)
		if !shown("v1") || shown("v1beta2") {
			t.Error("the metrics do not show just the server that runs")
		}
	})
}
