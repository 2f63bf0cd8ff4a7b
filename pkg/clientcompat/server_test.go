package clientcompat

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/util/compatibility"
	clientrest "k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/util"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

var groupVersion = schema.GroupVersion{Group: "example.com", Version: "v1"}

const root = "/apis/example.com/v1/namespaces/default/"

// Widget has neither a model name nor protobuf. The kind Gadget is a ConfigMap, which has both.
type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
}

func (w *Widget) DeepCopyObject() runtime.Object { return &Widget{w.TypeMeta, *w.DeepCopy()} }

type WidgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Widget `json:"items"`
}

func (l *WidgetList) DeepCopyObject() runtime.Object {
	return &WidgetList{l.TypeMeta, l.ListMeta, l.Items}
}

// Review inherits the protobuf methods of TypeMeta.
type Review struct {
	metav1.TypeMeta `json:",inline"`
	Verdict         string `json:"verdict"`
}

func (r *Review) DeepCopyObject() runtime.Object { return &Review{r.TypeMeta, r.Verdict} }

func newScheme(versions ...string) *runtime.Scheme {
	scheme := runtime.NewScheme()
	for _, version := range versions {
		gv := schema.GroupVersion{Group: groupVersion.Group, Version: version}
		scheme.AddKnownTypes(gv, &Widget{}, &WidgetList{}, &Review{})
		scheme.AddKnownTypeWithName(gv.WithKind("Gadget"), &corev1.ConfigMap{})
		scheme.AddKnownTypeWithName(gv.WithKind("GadgetList"), &corev1.ConfigMapList{})
	}
	metav1.AddToGroupVersion(scheme, groupVersion)
	metav1.AddToGroupVersion(scheme, corev1.SchemeGroupVersion)
	return scheme
}

// definitions names models and refers to them as openapi-gen's output does. Their fields are left open.
func definitions(ref common.ReferenceCallback) map[string]common.OpenAPIDefinition {
	all := map[string]common.OpenAPIDefinition{}
	for _, model := range []any{
		Widget{}, corev1.ConfigMap{}, corev1.ConfigMapList{}, version.Info{}, metav1.APIGroup{}, metav1.APIGroupList{},
		metav1.APIResourceList{}, metav1.DeleteOptions{}, metav1.Patch{}, metav1.Status{}, metav1.WatchEvent{},
	} {
		all[util.GetCanonicalTypeName(model)] = common.OpenAPIDefinition{Schema: *spec.MapProperty(nil)}
	}
	widget := util.GetCanonicalTypeName(Widget{})
	items := spec.ArrayProperty(&spec.Schema{SchemaProps: spec.SchemaProps{Ref: ref(widget)}})
	all[util.GetCanonicalTypeName(WidgetList{})] = common.OpenAPIDefinition{
		Schema:       *spec.MapProperty(nil).SetProperty("items", *items),
		Dependencies: []string{widget},
	}
	return all
}

type watchFunc func(context.Context, *internalversion.ListOptions) (watch.Interface, error)

// storage holds no objects. It answers a write with the object written.
type storage struct {
	rest.TableConvertor
	object, list runtime.Object
	watch        watchFunc
	writes       atomic.Int32
}

func widgets(watch watchFunc) *storage {
	return &storage{object: &Widget{}, list: &WidgetList{}, watch: watch}
}

func gadgets() *storage {
	object := &corev1.ConfigMap{}
	return &storage{object: object, list: &corev1.ConfigMapList{}, watch: streams(object)}
}

func (s *storage) New() runtime.Object     { return s.object.DeepCopyObject() }
func (s *storage) NewList() runtime.Object { return s.list.DeepCopyObject() }
func (s *storage) Destroy()                {}
func (s *storage) NamespaceScoped() bool   { return true }
func (s *storage) GetSingularName() string { return "" }

func (s *storage) Get(context.Context, string, *metav1.GetOptions) (runtime.Object, error) {
	return s.New(), nil
}

func (s *storage) List(context.Context, *internalversion.ListOptions) (runtime.Object, error) {
	return s.NewList(), nil
}

func (s *storage) Watch(ctx context.Context, options *internalversion.ListOptions) (watch.Interface, error) {
	return s.watch(ctx, options)
}

func (s *storage) Create(
	_ context.Context, object runtime.Object, _ rest.ValidateObjectFunc, _ *metav1.CreateOptions,
) (runtime.Object, error) {
	s.writes.Add(1)
	return object, nil
}

func (s *storage) Update(
	ctx context.Context, _ string, update rest.UpdatedObjectInfo,
	_ rest.ValidateObjectFunc, _ rest.ValidateObjectUpdateFunc, _ bool, _ *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	object, err := update.UpdatedObject(ctx, s.New())
	return object, true, err
}

// silent is the Watch of storage that knows nothing of streaming lists.
func silent(context.Context, *internalversion.ListOptions) (watch.Interface, error) {
	return watch.NewFake(), nil
}

// streams returns a Watch that sends the closing bookmark if it is wanted, or else an object, and then ends.
func streams(empty interface {
	runtime.Object
	metav1.Object
}) watchFunc {
	return func(_ context.Context, options *internalversion.ListOptions) (watch.Interface, error) {
		if !options.AllowWatchBookmarks {
			return sends(watch.Event{Type: watch.Added, Object: empty.DeepCopyObject()}), nil
		}
		bookmark := empty.DeepCopyObject()
		bookmark.(metav1.Object).SetAnnotations(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
		return sends(watch.Event{Type: watch.Bookmark, Object: bookmark}), nil
	}
}

// sends returns a watch that ends after one event.
func sends(event watch.Event) watch.Interface {
	events := make(chan watch.Event, 1)
	events <- event
	close(events)
	return watch.NewProxyWatcher(events)
}

const (
	stock       = false
	withLibrary = true
)

type resources = map[string]rest.Storage

type testServer struct {
	t   *testing.T
	url string
}

// start serves resources on loopback, with no authentication. Each change is made to the configuration first.
func start(t *testing.T, library bool, served resources, changes ...func(*server.Config)) testServer {
	t.Helper()
	listener := httptest.NewUnstartedServer(nil)
	t.Cleanup(func() {
		_ = listener.Config.Close() // This ends open watches, for which Close would wait.
		listener.Close()
	})
	scheme := newScheme("v1", runtime.APIVersionInternal)
	codecs := serializer.NewCodecFactory(scheme)
	config := server.NewConfig(codecs)
	config.EffectiveVersion = compatibility.DefaultBuildEffectiveVersion()
	config.ExternalAddress = listener.Listener.Addr().String()
	config.LoopbackClientConfig = &clientrest.Config{Host: "http://" + config.ExternalAddress}
	namer := openapi.NewDefinitionNamer(newScheme("v1"))
	config.OpenAPIConfig = server.DefaultOpenAPIConfig(definitions, namer)
	config.OpenAPIV3Config = server.DefaultOpenAPIV3Config(definitions, namer)
	for _, change := range changes {
		change(config)
	}
	install := (*server.GenericAPIServer).InstallAPIGroup
	if library {
		must(t, ApplyTo(config))
		install = InstallAPIGroup
	}
	s, err := config.Complete(nil).New("test", server.NewEmptyDelegate())
	must(t, err)
	group := server.NewDefaultAPIGroupInfo(groupVersion.Group, scheme, metav1.ParameterCodec, codecs)
	group.VersionedResourcesStorageMap["v1"] = served
	must(t, install(s, &group))
	s.PrepareRun()
	listener.Config.Handler = s.Handler
	listener.Start()
	return testServer{t, listener.URL}
}

type answer struct {
	code              int
	contentType, body string
}

// do sends a request, and reads the whole answer. The headers are pairs of a name and a value.
func (s testServer) do(method, path, body string, headers ...string) answer {
	s.t.Helper()
	request, err := http.NewRequestWithContext(s.t.Context(), method, s.url+path, strings.NewReader(body))
	must(s.t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	must(s.t, err)
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(response.Body)
	must(s.t, err)
	return answer{response.StatusCode, response.Header.Get("Content-Type"), string(data)}
}

func (s testServer) get(path string, headers ...string) answer {
	s.t.Helper()
	return s.do(http.MethodGet, path, "", headers...)
}

func (a answer) want(t *testing.T, code int, text string) {
	t.Helper()
	if a.code != code || !strings.Contains(a.contentType+" "+a.body, text) {
		t.Errorf("want %d with %q, got %d %s %.500q", code, text, a.code, a.contentType, a.body)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// logs holds all that klog prints. The tests share it, so they do not run in parallel.
var logs logBuffer

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(line)
}

// take returns what was logged since the last call.
func (b *logBuffer) take() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	defer b.text.Reset()
	return b.text.String()
}

func TestMain(m *testing.M) {
	klog.SetLogger(textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(&logs))))
	m.Run()
}
