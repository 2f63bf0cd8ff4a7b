// Package integration tests the server's API and generic features behind real hosts.
package integration

import (
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1"
	"github.com/skewsafe/skewsafe/pkg/generated/clientset/versioned"
	clientv1 "github.com/skewsafe/skewsafe/pkg/generated/clientset/versioned/typed/skewsafe/v1"
	clientv1beta1 "github.com/skewsafe/skewsafe/pkg/generated/clientset/versioned/typed/skewsafe/v1beta1"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

func TestMain(m *testing.M) { controlplane.Main(m) }

// minors are a host without flowcontrol v1, one without mutating policies, and one that serves every API.
var minors = controlplane.Hosts("1.28", "1.34", controlplane.Current)

var must = controlplane.Must

// cluster is a test's view of a host with the server registered: shared processes, and a namespace of its own.
type cluster struct {
	*controlplane.Host
	server    *controlplane.Server
	namespace string
	// These clients go through the aggregator.
	client    versioned.Interface
	pools     clientv1.WorkerPoolInterface
	betaPools clientv1beta1.WorkerPoolInterface
}

var (
	serversMu sync.Mutex
	servers   = map[string]*controlplane.Server{}
)

func onEachHost(t *testing.T, test func(*testing.T, *cluster)) {
	t.Parallel()
	for _, minor := range minors {
		t.Run(minor, func(t *testing.T) { test(t, newCluster(t, minor)) })
	}
}

func newCluster(t *testing.T, minor string) *cluster {
	c := &cluster{Host: controlplane.SharedHost(t, minor)}
	c.server = registeredServer(t, c.Host)
	namespace, err := c.Client.CoreV1().Namespaces().Create(t.Context(),
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}, metav1.CreateOptions{})
	must(t, err)
	c.namespace = namespace.Name
	c.client = versioned.NewForConfigOrDie(c.Config())
	c.pools = c.client.SkewsafeV1().WorkerPools(c.namespace)
	c.betaPools = c.client.SkewsafeV1beta1().WorkerPools(c.namespace)
	return c
}

func registeredServer(t *testing.T, host *controlplane.Host) *controlplane.Server {
	serversMu.Lock()
	defer serversMu.Unlock()
	if servers[host.Minor] == nil {
		server := host.StartServer(controlplane.Shared(t), controlplane.ServerOptions{})
		host.Register(t, server)
		servers[host.Minor] = server
	}
	return servers[host.Minor]
}

// startOwnServer starts an unregistered server with a store of its own, and returns a direct client of it too.
func (c *cluster) startOwnServer(t *testing.T, flags ...string) (*controlplane.Server, clientv1.WorkerPoolInterface) {
	server := c.StartServer(t, controlplane.ServerOptions{Flags: append(flags, "--etcd-prefix=/"+c.namespace)})
	return server, versioned.NewForConfigOrDie(server.Config()).SkewsafeV1().WorkerPools(c.namespace)
}

func newPool(name string) *v1.WorkerPool {
	return &v1.WorkerPool{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       v1.WorkerPoolSpec{Replicas: new(int32(2)), Template: v1.WorkerTemplate{Image: "worker:1"}},
	}
}

func (c *cluster) create(t *testing.T, pool *v1.WorkerPool) *v1.WorkerPool {
	t.Helper()
	pool, err := c.pools.Create(t.Context(), pool, metav1.CreateOptions{})
	must(t, err)
	return pool
}

func (c *cluster) get(t *testing.T, name string) *v1.WorkerPool {
	t.Helper()
	pool, err := c.pools.Get(t.Context(), name, metav1.GetOptions{})
	must(t, err)
	return pool
}

// stored returns a pool's raw value in etcd, or "".
func (c *cluster) stored(t *testing.T, name string) string {
	t.Helper()
	return string(c.Etcd.Value(t, controlplane.WorkerPoolKey(controlplane.EtcdPrefix, c.namespace, name)))
}

func (c *cluster) poolsPath() string {
	return "/apis/skewsafe.example.com/v1/namespaces/" + c.namespace + "/workerpools"
}

func equal[V comparable](t *testing.T, what string, got, want V) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func refused(t *testing.T, what string, err error, want metav1.StatusReason) {
	t.Helper()
	if apierrors.ReasonForError(err) != want {
		t.Errorf("%s: got %v, want %s", what, err, want)
	}
}

func contains(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%s lacks %q:\n%.3000s", what, part, text)
		}
	}
}
