package negotiate

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/request/anonymous"
	genericapiserver "k8s.io/apiserver/pkg/server"
	genericoptions "k8s.io/apiserver/pkg/server/options"
	"k8s.io/apiserver/pkg/util/compatibility"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// bareHost serves the resources that every host has, all empty, and nothing else. It returns a kubeconfig.
func bareHost(t *testing.T) (*httptest.Server, string) {
	mux := http.NewServeMux()
	for path, kind := range map[string]string{
		"/api/v1/namespaces": "Namespace",
		"/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations":   "MutatingWebhookConfiguration",
		"/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations": "ValidatingWebhookConfiguration",
	} {
		mux.HandleFunc(path, func(w http.ResponseWriter, req *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			switch query := req.URL.Query(); {
			case query.Has("sendInitialEvents"):
				w.WriteHeader(http.StatusUnprocessableEntity)
			case query.Has("watch"):
				w.(http.Flusher).Flush()
				<-req.Context().Done()
			default:
				_, _ = fmt.Fprintf(w, `{"kind":"%sList","metadata":{"resourceVersion":"1"}}`, kind)
			}
		})
	}
	server, file := httptest.NewServer(mux), filepath.Join(t.TempDir(), "kubeconfig")
	must(t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"host": {Server: server.URL}},
		Contexts:       map[string]*clientcmdapi.Context{"host": {Cluster: "host"}},
		CurrentContext: "host",
	}, file))
	return server, file
}

// With the next k8s.io/apiserver, this fails if its default plugins have an informer that the table lacks.
func TestDefaultServerRunsOnABareHostAndLeavesNothingBehind(t *testing.T) {
	before := goleak.IgnoreCurrent()
	host, kubeconfig := bareHost(t)
	options := genericoptions.NewRecommendedOptions("", nil)
	options.Etcd, options.Authentication, options.Authorization = nil, nil, nil
	options.CoreAPI.CoreAPIKubeconfigPath = kubeconfig
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	options.SecureServing.Listener, options.SecureServing.ServerCert.CertDirectory = listener, ""
	must(t, options.SecureServing.MaybeDefaultWithSelfSignedCerts("localhost", nil, nil))
	config := genericapiserver.NewRecommendedConfig(scheme.Codecs)
	config.EffectiveVersion = compatibility.DefaultBuildEffectiveVersion()

	n := New()
	must(t, n.ApplyTo(options, config))
	config.Authentication.Authenticator = anonymous.NewAuthenticator(nil)
	server, err := config.Complete().New("test", genericapiserver.NewEmptyDelegate())
	must(t, err)
	must(t, n.Install(server))
	prepared := server.PrepareRun()
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error, 1)
	go func() { stopped <- prepared.RunWithContext(ctx) }()

	awaitPage(t, server, "/readyz/informer-sync", "ok", 1)
	awaitPage(t, server, "/readyz?verbose", "check passed", 1)
	awaitPage(t, server, "/skewz", `"state": "Absent"`, len(KnownAPIs()))
	if code := request(server, http.MethodPost, "/skewz").Code; code != http.StatusMethodNotAllowed {
		t.Errorf("a POST to /skewz got %d", code)
	}
	version := corev1.SchemeGroupVersion
	write := admission.NewAttributesRecord(&corev1.Node{}, nil, version.WithKind("Node"), "", "a", version.WithResource("nodes"), "", admission.Create, nil, false, nil)
	must(t, config.AdmissionControl.(admission.MutationInterface).Admit(ctx, write, nil))
	must(t, config.AdmissionControl.(admission.ValidationInterface).Validate(ctx, write, nil))

	stop()
	must(t, <-stopped)
	host.Close()
	// Upstream's "log" health check runs for the life of the process.
	goleak.VerifyNone(t, before, goleak.IgnoreAnyFunction("k8s.io/apimachinery/pkg/util/wait.Forever"))
}

func TestPackageHasTimeZones(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", ".").Output()
	must(t, err)
	if !slices.Contains(strings.Fields(string(out)), "time/tzdata") {
		t.Error("in an image without a time zone database, a policy that names a zone would fail")
	}
}

func TestPackageAddsNoModule(t *testing.T) {
	modules := func(pattern string) sets.Set[string] {
		// A package of this module outside pkg/negotiate counts as a module of its own.
		const format = `{{with .Module}}{{if .Main}}{{$.ImportPath}}{{else}}{{.Path}}{{end}}{{end}}`
		out, err := exec.Command("go", "list", "-deps", "-f", format, pattern).Output()
		must(t, err)
		own := func(path string) bool { return strings.Contains(path, "/pkg/negotiate") }
		return sets.New(slices.DeleteFunc(strings.Fields(string(out)), own)...)
	}
	if added := modules(".").Difference(modules("k8s.io/apiserver/pkg/server/options")); added.Len() > 0 {
		t.Errorf("adopters would have to compile %v", sets.List(added))
	}
}
