package install

import (
	"cmp"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

// A cluster is a real host whose connections to Services, pods and kubelets go through a tunnel, as they do with
// Konnectivity. The tunnel leads the addresses that a test has added to loopback, and refuses all others.
type cluster struct {
	*controlplane.Host
	routes  sync.Map // from an address in the cluster to one on loopback
	lastPod atomic.Int32
	flags   []string
}

func startCluster(t *testing.T, minor string, flags ...string) *cluster {
	t.Helper()
	dir := controlplane.TempDir(t)
	socket := filepath.Join(dir, "tunnel")
	config := filepath.Join(dir, "egress.yaml")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	c := &cluster{}
	tunnel := &http.Server{Handler: http.HandlerFunc(c.connect)}
	go func() { _ = tunnel.Serve(listener) }()
	t.Cleanup(func() { _ = tunnel.Close() })
	err = os.WriteFile(config, fmt.Appendf(nil, `
apiVersion: apiserver.k8s.io/v1beta1
kind: EgressSelectorConfiguration
egressSelections:
- {name: cluster, connection: {proxyProtocol: HTTPConnect, transport: {uds: {udsName: %q}}}}`, socket), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	c.flags = append(flags, "--egress-selector-config-file="+config)
	c.Host = controlplane.StartHost(t, minor, c.flags...)
	return c
}

func (c *cluster) connect(w http.ResponseWriter, r *http.Request) {
	client, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer func() { _ = client.Close() }()
	target, ok := c.routes.Load(r.RequestURI)
	if !ok {
		_, _ = io.WriteString(client, "HTTP/1.1 503 No agent available\r\n\r\n")
		return
	}
	if target == notAllowed {
		_, _ = io.WriteString(client, "HTTP/1.1 503 "+notAllowed+"\r\n\r\n")
		return
	}
	server, err := net.Dial("tcp", target.(string))
	if err != nil {
		_, _ = io.WriteString(client, "HTTP/1.1 503 "+err.Error()+"\r\n\r\n")
		return
	}
	_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	_, _ = io.Copy(client, server)
}

// A fake describes an aggregated server with all its objects. The zero value is healthy. It serves widgets in
// NAME.example.com/v1 from the namespace NAME, and its ServiceAccount has only the two standard bindings.
type fake struct {
	name string
	// faults replace the healthy handlers. The keys are those of fakeHandlers.
	faults map[string]http.HandlerFunc
	// certifiedAs is the name in its certificate. The default is that of its Service.
	certifiedAs string
	// addr is where the Service leads. The default is the server.
	addr string
	// pods are the statuses of its pods, as YAML. The default is one ready pod.
	pods []string
	// second is where the second pod's address leads. By default, nothing serves there.
	second string
	// edits are pairs of old and new text for its manifests, and extra is added to them.
	edits []string
	extra string
	// statuses are applied to the status of objects. The keys are paths below the namespace.
	statuses map[string]string
}

const (
	readyPod   = `{phase: Running, conditions: [{type: Ready, status: "True"}]}`
	unreadyPod = `{phase: Running, conditions: [{type: Ready, status: "False", reason: ContainersNotReady}]}`
	noRoute    = "none"
	notAllowed = "Address is not allowed"
	podSpec    = `{serviceAccountName: server, nodeName: NAME,
  containers: [{name: server, image: none, ports: [{name: https, containerPort: 8443}]}]}`
	fakeManifest = `
{apiVersion: v1, kind: Namespace, metadata: {name: NAME}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: server, namespace: NAME}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: NAME}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
subjects: [{kind: ServiceAccount, name: server, namespace: NAME}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: NAME, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects: [{kind: ServiceAccount, name: server, namespace: NAME}]
---
apiVersion: v1
kind: Node
metadata: {name: NAME}
status: {addresses: [{type: InternalIP, address: 10.1.NUMBER.1}], daemonEndpoints: {kubeletEndpoint: {Port: 10250}}}
---
apiVersion: v1
kind: Service
metadata: {name: server, namespace: NAME}
spec: {clusterIP: 10.0.0.NUMBER, selector: {app: server}, ports: [{port: 443, targetPort: https}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: server, namespace: NAME, labels: {kubernetes.io/service-name: server}}
addressType: IPv4
ports: [{name: "", port: 8443}]
endpoints: [{addresses: [10.1.NUMBER.10], conditions: {ready: true}}]
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.NAME.example.com}
spec: {group: NAME.example.com, version: v1, groupPriorityMinimum: 1000, versionPriority: 10,
  service: {name: server, namespace: NAME}, caBundle: BUNDLE}
`
)

func (f fake) apiService() string { return "v1." + f.name + ".example.com" }

// add starts a fake and creates its objects. The test stands in for the scheduler, the kubelet and the controllers.
func (c *cluster) add(t *testing.T, f fake) {
	t.Helper()
	number := fmt.Sprint(c.lastPod.Add(1) + 10)
	addr := c.serve(t, f)
	c.routes.Store("10.1."+number+".1:10250", addr)
	c.routes.Store("10.1."+number+".10:8443", addr)
	c.routes.Store("10.1."+number+".11:8443", cmp.Or(f.second, closedPort(t)))
	switch f.addr {
	case "":
		c.routes.Store("10.0.0."+number+":443", addr)
	case noRoute:
	default:
		c.routes.Store("10.0.0."+number+":443", f.addr)
	}

	if f.pods == nil {
		f.pods = []string{readyPod}
	}
	manifests := fakeManifest + "---\n" + f.extra
	statuses := map[string]string{}
	for i, status := range f.pods {
		manifests += fmt.Sprintf(`
---
apiVersion: v1
kind: Pod
metadata: {name: server-%d, namespace: NAME, labels: {app: server}}
spec: %s`, i, podSpec)
		path := fmt.Sprintf("/api/v1/namespaces/%s/pods/server-%d", f.name, i)
		statuses[path] = strings.Replace(status, "{", fmt.Sprintf("{podIP: 10.1.%s.1%d, ", number, i), 1)
	}
	for path, status := range f.statuses {
		statuses["/apis/apps/v1/namespaces/"+f.name+"/"+path] = status
	}
	manifests = strings.NewReplacer(f.edits...).Replace(manifests)
	bundle := base64.StdEncoding.EncodeToString(c.CA.Cert)
	c.Apply(t, strings.NewReplacer("NAME", f.name, "NUMBER", number, "BUNDLE", bundle).Replace(manifests))
	for path, status := range statuses {
		patch, err := yaml.YAMLToJSON([]byte("status: " + status))
		if err == nil {
			request := c.Client.Discovery().RESTClient().Patch(types.MergePatchType).AbsPath(path, "status")
			err = request.Body(patch).Do(t.Context()).Error()
		}
		if err != nil {
			t.Fatalf("%s: %v", path, err)
		}
	}
}

func closedPort(t *testing.T) string { return fmt.Sprintf("127.0.0.1:%d", controlplane.FreePort(t)) }

// silentPort accepts connections and never answers, as behind a firewall that drops packets.
func silentPort(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener.Addr().String()
}

func (c *cluster) serve(t *testing.T, f fake) string {
	t.Helper()
	handlers := fakeHandlers(f.name)
	for key, fault := range f.faults {
		if handlers[key] == nil {
			t.Fatalf("%s: there is no handler %q", f.name, key)
		}
		handlers[key] = fault
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet && r.URL.Query().Get("dryRun") != metav1.DryRunAll {
			t.Errorf("%s got %s %s, which is no dry run", f.name, r.Method, r.URL)
		}
		w.Header().Set("Content-Type", "application/json")
		handlers[kindOf(r, "/apis/"+f.name+".example.com/v1")](w, r)
	}))
	pair := c.CA.Serving(t, cmp.Or(f.certifiedAs, "server."+f.name+".svc"))
	certificate, err := tls.X509KeyPair(pair.Cert, pair.Key)
	if err != nil {
		t.Fatal(err)
	}
	server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	server.EnableHTTP2 = true
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server.Listener.Addr().String()
}

// kindOf names the handler for a request.
func kindOf(r *http.Request, root string) string {
	rest, inGroup := strings.CutPrefix(r.URL.Path, root)
	accept := r.Header.Get("Accept")
	switch path := r.URL.Path; {
	case path == "/readyz", path == "/version", path == "/apis", path == "/openapi/v2", path == "/openapi/v3":
		return path
	case path == "/openapi/v3"+root:
		return "v3 document"
	case strings.HasPrefix(path, "/containerLogs/"):
		return "log"
	case !inGroup, rest == "/storagestatus":
		return "other"
	case rest == "" && strings.HasPrefix(r.Header.Get("X-Remote-User"), "skewsafe:check-"):
		return "user"
	case rest == "":
		return "discovery"
	case r.Header.Get("Content-Type") == string(types.ApplyYAMLPatchType):
		return "apply"
	case r.Method != http.MethodGet:
		return r.Method
	case r.URL.Query().Has("sendInitialEvents"):
		return "watchlist"
	case r.URL.Query().Has("watch") && strings.Contains(accept, "as=PartialObjectMetadata"):
		return "metadata watch"
	case r.URL.Query().Has("watch"):
		return "watch"
	case strings.HasSuffix(rest, "/one"):
		return "get"
	case strings.HasPrefix(rest, "/namespaces/"):
		return "namespace list"
	case strings.Contains(accept, "as=Table"):
		return "table"
	case strings.Contains(accept, "as=PartialObjectMetadataList"):
		return "metadata list"
	}
	return "list"
}

const (
	widget     = `{"kind": "Widget", "metadata": {"name": "one", "namespace": "default", "uid": "1"}}`
	widgetList = `{"kind": "WidgetList", "metadata": {"resourceVersion": "1"}, "items": [` + widget + `]}`
	emptyList  = `{"kind": "WidgetList", "metadata": {"resourceVersion": "1"}, "items": []}`
	bookmark   = `{"type": "BOOKMARK", "object": {"metadata": {"annotations": {"k8s.io/initial-events-end": "true"}}}}`
	allVerbs   = `["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"]`
	widgets    = `{"name": "widgets", "kind": "Widget", "namespaced": true, "verbs": ` + allVerbs + `}`
)

func fakeHandlers(name string) map[string]http.HandlerFunc {
	return map[string]http.HandlerFunc{
		"/readyz":        text(http.StatusOK, "ok"),
		"/version":       text(http.StatusOK, `{"major": "1", "minor": "2"}`),
		"/apis":          http.NotFound,
		"/openapi/v2":    openAPIV2(name, `{"type": "object"}`),
		"/openapi/v3":    http.NotFound,
		"v3 document":    http.NotFound,
		"log":            text(http.StatusOK, ""),
		"other":          http.NotFound,
		"discovery":      resourceList(name, widgets),
		"user":           resourceList(name, widgets),
		"list":           text(http.StatusOK, widgetList),
		"table":          text(http.StatusOK, widgetList),
		"metadata list":  text(http.StatusOK, widgetList),
		"namespace list": text(http.StatusOK, emptyList),
		"get":            text(http.StatusOK, widget),
		"watch":          stream(""),
		"metadata watch": stream(""),
		"watchlist":      stream(bookmark),
		"POST":           status(http.StatusUnprocessableEntity, "name or generateName is required"),
		"PATCH":          text(http.StatusOK, widget),
		"apply":          status(http.StatusConflict, "uid mismatch"),
		"DELETE":         text(http.StatusOK, emptyList),
	}
}

func text(code int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(code)
		_, _ = io.WriteString(w, body)
	}
}

func statusJSON(code int, message string) string {
	body, _ := json.Marshal(metav1.Status{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"},
		Status:   metav1.StatusFailure, Code: int32(code), Message: message,
	})
	return string(body)
}

func status(code int, message string) http.HandlerFunc { return text(code, statusJSON(code, message)) }

// stream sends events, and keeps the watch open.
func stream(events string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, events+"\n")
		_ = http.NewResponseController(w).Flush()
		hang(w, r)
	}
}

func hang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func resourceList(name string, resources ...string) http.HandlerFunc {
	return text(http.StatusOK, fmt.Sprintf(
		`{"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": "%s.example.com/v1", "resources": [%s]}`,
		name, strings.Join(resources, ",")))
}

func openAPIV2(name, schema string) http.HandlerFunc {
	return text(http.StatusOK, fmt.Sprintf(`{"swagger": "2.0", "info": {"title": "fake", "version": "1"},
		"paths": {"/apis/%[1]s.example.com/v1/widgets": {"get": {"responses": {
			"200": {"description": "OK", "schema": {"$ref": "#/definitions/%[1]s.Widget"}}}}}},
		"definitions": {"%[1]s.Widget": %[2]s}}`, name, schema))
}
