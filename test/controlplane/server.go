package controlplane

import (
	"cmp"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/skewsafe/skewsafe/internal/tools/harness"
)

// EtcdPrefix is where the server keeps its data, unless it is given --etcd-prefix.
const EtcdPrefix = "/registry/skewsafe.example.com"

// WorkerPoolKey returns the etcd key of a WorkerPool under a prefix.
func WorkerPoolKey(prefix, namespace, name string) string {
	return path.Join(prefix, "skewsafe.example.com", "workerpools", namespace, name)
}

// ServerOptions describe an aggregated server. The zero value is ours, on the host's etcd.
type ServerOptions struct {
	// Program is an argument of Build, or the absolute path of a binary. The default is Skewsafe.
	Program string
	// Flags are added last. With --etcd-servers or --embedded-etcd-dir the host's etcd is not used.
	Flags []string
	// ServiceAccount is "namespace/name", and must exist. The default is the shipped skewsafe/apiserver.
	ServiceAccount string
	// HostURL is where the server finds its host, to put a proxy in between. The default is the host itself.
	HostURL string
	// Adapter is for a custom metrics adapter, which has no etcd and takes --lister-kubeconfig.
	Adapter bool
	// NoEtcd is for a server with its own storage, which has no --etcd-servers.
	NoEtcd bool
	// OwnCert leaves the serving certificate to the server. Config then verifies none.
	OwnCert bool
	// NoWait returns as soon as the process runs, for a server that may exit or never be ready.
	NoWait bool
}

// Server is one replica of an aggregated server.
type Server struct {
	*Process
	// ServerOptions may be changed before a Restart, which heeds Program, Flags and NoWait.
	ServerOptions

	host *Host
	port int
	dir  string
	args []string
}

// StartServer starts a replica under a ServiceAccount's token, and waits until it is ready. The host does not send it
// requests before Register. Replicas share data when they share an etcd and a prefix, as they do by default.
func (h *Host) StartServer(t T, options ServerOptions) *Server {
	t.Helper()
	s := &Server{ServerOptions: options, host: h, port: FreePort(t), dir: TempDir(t)}
	namespace, name, _ := strings.Cut(cmp.Or(s.ServiceAccount, "skewsafe/apiserver"), "/")
	config := h.TokenConfig(t, namespace, name)
	config.Host = cmp.Or(s.HostURL, config.Host)
	kubeconfig, kubeconfigFlag := WriteKubeconfig(t, config), "--kubeconfig="
	if s.Adapter {
		kubeconfigFlag = "--lister-kubeconfig="
	}
	s.args = []string{
		kubeconfigFlag + kubeconfig,
		"--authentication-kubeconfig=" + kubeconfig,
		"--authorization-kubeconfig=" + kubeconfig,
		"--bind-address=127.0.0.1",
		"--secure-port=" + strconv.Itoa(s.port),
		"--cert-dir=" + s.dir,
		// A server listens before it has read this CA from the host, and a connection made then stays anonymous.
		"--client-ca-file=" + h.CA.CertFile,
	}
	if !s.OwnCert {
		serving := h.CA.Serving(t, "apiserver.skewsafe.svc", name+"."+namespace+".svc")
		s.args = append(s.args, "--tls-cert-file="+serving.CertFile, "--tls-private-key-file="+serving.KeyFile)
	}
	t.Cleanup(func() { s.End(t) })
	s.Restart(t)
	return s
}

// Restart kills the replica if it runs, and starts it on the same port. Call Stop first for a graceful end.
func (s *Server) Restart(t T) {
	t.Helper()
	binary := cmp.Or(s.Program, Skewsafe)
	if !path.IsAbs(binary) {
		binary = Build(t, binary)
	}
	if s.Process != nil {
		s.Kill()
	}
	args := slices.Concat(s.args, s.Flags)
	if !s.Adapter && !s.NoEtcd && !slices.ContainsFunc(s.Flags, namesStore) {
		args = append(args, "--etcd-servers="+strings.Join(s.host.Etcd.URLs(), ","))
	}
	cmd := exec.Command(binary, args...)
	cmd.Dir = s.dir
	s.Process = harness.Spawn(t, path.Base(binary)+" on "+s.Addr(), s.dir, cmd)
	if !s.NoWait {
		s.WaitReady(t)
	}
}

func namesStore(flag string) bool {
	name, _, _ := strings.Cut(flag, "=")
	return name == "--etcd-servers" || name == "--embedded-etcd-dir"
}

// Addr returns the replica's host:port.
func (s *Server) Addr() string { return loopback(s.port) }

// Config returns a new configuration for an administrator's requests straight to the replica. They are authorized
// even while the host is unreachable.
func (s *Server) Config() *rest.Config {
	config := s.host.Config()
	config.Host = "https://" + s.Addr()
	if s.OwnCert {
		config.CAData, config.Insecure = nil, true
	}
	return config
}

// Ready returns nil if /readyz passes, and otherwise an error that lists its checks.
func (s *Server) Ready(t T) error { return getOK(t, s.Config(), "/readyz") }

// WaitReady waits until /readyz passes. It fails at once if the replica exits.
func (s *Server) WaitReady(t T) {
	t.Helper()
	s.WaitUntil(t, "ready", func() error { return s.Ready(t) })
}
