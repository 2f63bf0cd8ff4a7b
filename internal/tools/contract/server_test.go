package contract

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/request/anonymous"
	"k8s.io/apiserver/pkg/authorization/authorizerfactory"
	"k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/util/compatibility"
	clientrest "k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

var things = schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "things"}

type Thing struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Color             string `json:"color,omitempty"`
}

func (t *Thing) clone() *Thing                  { return &Thing{t.TypeMeta, *t.DeepCopy(), t.Color} }
func (t *Thing) DeepCopyObject() runtime.Object { return t.clone() }
func (Thing) OpenAPIModelName() string          { return "com.example.v1.Thing" }

type ThingList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Thing `json:"items"`
}

func (l *ThingList) DeepCopyObject() runtime.Object {
	return &ThingList{l.TypeMeta, l.ListMeta, l.Items}
}

func TestMain(m *testing.M) {
	klog.SetLogger(klog.Logger{}) // the mutants cause many errors
	m.Run()
}

func thingScheme(versions ...string) *runtime.Scheme {
	scheme := runtime.NewScheme()
	for _, version := range versions {
		scheme.AddKnownTypes(schema.GroupVersion{Group: things.Group, Version: version}, &Thing{}, &ThingList{})
	}
	metav1.AddToGroupVersion(scheme, things.GroupVersion())
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})
	return scheme
}

// webhooks stands in for the webhooks that a run registers. The tests on real hosts use the real plugins.
type webhooks struct{ removed *atomic.Bool }

func (webhooks) Handles(admission.Operation) bool { return true }

func (w webhooks) Admit(_ context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	return w.call(mutate, a)
}

func (w webhooks) Validate(_ context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	return w.call(strings.ToLower(string(a.GetOperation())), a)
}

func (w webhooks) call(name string, a admission.Attributes) error {
	for _, object := range []runtime.Object{a.GetObject(), a.GetOldObject()} {
		if thing, ok := object.(*Thing); ok && !w.removed.Load() {
			for key, value := range thing.Labels {
				if strings.HasPrefix(key, "skewcheck-deny-") && value == name {
					return admission.NewForbidden(a, errors.New("failed calling webhook "+name+webhookDomain))
				}
			}
		}
	}
	return nil
}

// serve runs the handlers of k8s.io/apiserver over the storage, and returns the options to check it.
func serve(t *testing.T, s *storage) Options {
	t.Helper()
	scheme := thingScheme(things.Version, runtime.APIVersionInternal)
	codecs := serializer.NewCodecFactory(scheme)
	config := server.NewConfig(codecs)
	config.EffectiveVersion = compatibility.DefaultBuildEffectiveVersion()
	config.ExternalAddress = "localhost:443"
	config.LoopbackClientConfig = &clientrest.Config{}
	config.Authentication.Authenticator = anonymous.NewAuthenticator(nil)
	config.Authorization.Authorizer = authorizerfactory.NewAlwaysAllowAuthorizer()
	hooks := webhooks{removed: &atomic.Bool{}}
	config.AdmissionControl = hooks
	if s.has("runs no admission") {
		config.AdmissionControl = admission.NewChainHandler()
	}
	definitions := func(common.ReferenceCallback) map[string]common.OpenAPIDefinition {
		return map[string]common.OpenAPIDefinition{Thing{}.OpenAPIModelName(): {Schema: *spec.MapProperty(nil)}}
	}
	namer := openapi.NewDefinitionNamer(thingScheme(things.Version))
	config.OpenAPIV3Config = server.DefaultOpenAPIV3Config(definitions, namer)
	generic, err := config.Complete(nil).New("things", server.NewEmptyDelegate())
	if err != nil {
		t.Fatal(err)
	}
	group := server.NewDefaultAPIGroupInfo(things.Group, scheme, metav1.ParameterCodec, codecs)
	group.VersionedResourcesStorageMap[things.Version] = map[string]rest.Storage{
		"things": s, "things/status": statusStorage{s},
	}
	if err := generic.InstallAPIGroup(&group); err != nil {
		t.Fatal(err)
	}
	listener := httptest.NewServer(s.front(generic.Handler, hooks))
	t.Cleanup(func() {
		listener.CloseClientConnections()
		listener.Close()
	})

	verbs := strings.Fields("create delete deletecollection get list patch update watch")
	if s.has("is read-only") {
		verbs = []string{"get", "list"}
		s.seed("default", "existing")
	}
	return Options{
		Config: &clientrest.Config{Host: listener.URL},
		APIs: []metav1.APIResourceList{{GroupVersion: "example.com/v1", APIResources: []metav1.APIResource{
			{Name: "things", Kind: "Thing", Namespaced: s.NamespaceScoped(), Verbs: verbs},
			{Name: "things/status", Kind: "Thing", Verbs: []string{"get", "update"}},
		}}},
		ChangeTimeout: 5 * time.Second,
		Disposable:    true,
		Restart:       s.restart,
		Logf:          func(string, ...any) {},
	}
}

// front plays the host, which accepts everything, and has the faults that are not the storage's.
func (s *storage) front(next http.Handler, hooks webhooks) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.onRequest != nil {
			s.onRequest(r)
		}
		if !strings.HasPrefix(r.URL.Path, "/apis/"+things.Group) {
			if r.Method == http.MethodDelete && strings.Contains(r.URL.Path, "/validatingwebhookconfigurations/") {
				hooks.removed.Store(true)
			}
			_, _ = io.WriteString(w, `{"metadata": {"uid": "of-the-namespace"}}`)
			return
		}
		collection := strings.HasSuffix(r.URL.Path, things.Resource)
		if !s.has("offers protobuf") && (collection || !s.has("offers protobuf, and can encode an empty list")) {
			r.Header.Set("Accept", strings.TrimPrefix(r.Header.Get("Accept"), runtime.ContentTypeProtobuf+","))
		}
		if s.has("Watch ignores the timeout") {
			r.URL.RawQuery = strings.Replace(r.URL.RawQuery, "timeoutSeconds", "ignored", 1)
		}
		next.ServeHTTP(w, r)
	})
}
