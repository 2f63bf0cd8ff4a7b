package harness

import (
	"errors"
	"net/http"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
)

// Host is a kube-apiserver with RBAC and aggregation.
type Host struct {
	*Process
	// Minor is the running version, such as "1.28".
	Minor string
	// CA signs the serving certificates of the host and its servers, and the certificates of users.
	CA *CA
	// Client and Kubeconfig, a path, are an administrator's.
	Client     kubernetes.Interface
	Kubeconfig string

	port  int
	dir   string
	admin KeyPair
	proxy KeyPair
	// clusterFlags are the same for every kube-apiserver of the cluster.
	clusterFlags []string
	flags        []string
	// version is the minor or exact version that Swap was last given.
	version string
}

// StartHost starts a kube-apiserver of that minor or exact version, with extra flags, and waits until it is ready.
func StartHost(t T, version string, etcdURLs []string, flags ...string) *Host {
	t.Helper()
	ca := NewCA(t, "cluster")
	proxyCA := NewCA(t, "front-proxy")
	serving := ca.Serving(t)
	proxy := proxyCA.Client(t, FrontProxyUser)
	tokens := ca.Client(t, "tokens")
	admin := ca.Client(t, "admin", "system:masters")
	cluster := &Host{CA: ca, admin: admin, proxy: proxy, clusterFlags: []string{
		"--etcd-servers=" + strings.Join(etcdURLs, ","),
		"--bind-address=127.0.0.1",
		"--advertise-address=127.0.0.1",
		"--endpoint-reconciler-type=none",
		"--service-cluster-ip-range=10.0.0.0/24",
		"--authorization-mode=RBAC",
		"--tls-cert-file=" + serving.CertFile,
		"--tls-private-key-file=" + serving.KeyFile,
		"--client-ca-file=" + ca.CertFile,
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + tokens.CertFile,
		"--service-account-signing-key-file=" + tokens.KeyFile,
		"--requestheader-client-ca-file=" + proxyCA.CertFile,
		"--requestheader-allowed-names=" + FrontProxyUser,
		"--requestheader-username-headers=X-Remote-User",
		"--requestheader-group-headers=X-Remote-Group",
		"--requestheader-extra-headers-prefix=X-Remote-Extra-",
		"--proxy-client-cert-file=" + proxy.CertFile,
		"--proxy-client-key-file=" + proxy.KeyFile,
	}}
	h := cluster.StartPeer(t, version, flags...)
	// An aggregated server exits at start if this is not yet published.
	h.WaitUntil(t, "publishing its front-proxy CA", func() error {
		return GetOK(t, h.Config(), "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication")
	})
	return h
}

// FrontProxyUser is the name in the client certificate of the host's aggregator.
const FrontProxyUser = "front-proxy-client"

// StartPeer adds a kube-apiserver to h's cluster, on a port of its own, as in a control plane in mid-upgrade.
func (h *Host) StartPeer(t T, version string, flags ...string) *Host {
	t.Helper()
	peer := &Host{
		CA:           h.CA,
		admin:        h.admin,
		proxy:        h.proxy,
		clusterFlags: h.clusterFlags,
		port:         FreePort(t),
		dir:          TempDir(t),
	}
	peer.Kubeconfig = WriteKubeconfig(t, peer.Config())
	var err error
	peer.Client, err = kubernetes.NewForConfig(peer.Config())
	Must(t, err)
	t.Cleanup(func() { peer.End(t) })
	peer.Swap(t, version, flags...)
	return peer
}

// Swap kills the kube-apiserver if it runs, starts one of that version and with those flags on the same etcd and
// port, and waits until it is ready. That is an upgrade, a rollback or a change of flags.
func (h *Host) Swap(t T, version string, flags ...string) {
	t.Helper()
	binary := Binary(t, version, "kube-apiserver")
	if h.Process != nil {
		h.Kill()
	}
	h.Minor = releaseOf(t, version).minor()
	h.version, h.flags = version, flags
	args := slices.Concat(h.clusterFlags, []string{"--secure-port=" + strconv.Itoa(h.port)}, flags)
	spawn := func() *Process { return Spawn(t, "kube-apiserver "+h.Minor, h.dir, exec.Command(binary, args...)) }
	h.Process = spawn()
	restarted := false
	Eventually(t, h.name+" to be ready", func() error {
		t.Helper()
		if h.Running() {
			return GetOK(t, h.Config(), "/readyz")
		}
		// kube-apiserver exits if a post-start hook takes over 30 seconds, as it can on a busy machine. In a cluster,
		// the kubelet would restart it.
		if restarted || !strings.Contains(h.Tail(), "PostStartHook") {
			t.Fatalf("%s ended (%s) before it was ready:\n%s", h.name, h.cmd.ProcessState, h.Tail())
		}
		restarted = true
		h.Process = spawn()
		return errors.New("a post-start hook failed")
	})
}

// Restart is Swap with the same version and flags.
func (h *Host) Restart(t T) {
	t.Helper()
	h.Swap(t, h.version, h.flags...)
}

// Addr returns the host:port of the kube-apiserver.
func (h *Host) Addr() string { return Loopback(h.port) }

// Config returns a new client configuration of an administrator, with no rate limit.
func (h *Host) Config() *rest.Config {
	config := &rest.Config{Host: "https://" + h.Addr(), QPS: -1}
	config.CAData = h.CA.Cert
	return WithCert(config, h.admin)
}

// AggregatorConfig returns a configuration that calls an aggregated server at a host:port as the host's aggregator
// does, on behalf of an administrator. It does not verify the server's certificate.
func (h *Host) AggregatorConfig(addr string) *rest.Config {
	config := WithCert(&rest.Config{Host: "https://" + addr, QPS: -1}, h.proxy)
	config.Insecure = true
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return transport.NewAuthProxyRoundTripper("admin", "", []string{"system:masters"}, nil, next)
	})
	return config
}
