package controlplane

import (
	"fmt"
	"os/exec"
	"strings"

	"github.com/skewsafe/skewsafe/internal/tools/harness"
)

// Host is a kube-apiserver with RBAC and aggregation, and the ServiceAccount and roles of artifacts/base.
type Host struct {
	*harness.Host
	// Etcd holds the host's data, and by default its servers' too.
	Etcd *Etcd
}

// StartHost starts an etcd and a kube-apiserver of that minor, with extra flags, and waits until it is ready.
func StartHost(t T, minor string, flags ...string) *Host {
	t.Helper()
	Binary(t, minor, "kube-apiserver")
	etcd := StartEtcd(t, 1, "--unsafe-no-fsync")
	h := &Host{Host: harness.StartHost(t, minor, etcd.URLs(), flags...), Etcd: etcd}
	h.ApplyFiles(t, "artifacts/base/namespace.yaml", "artifacts/base/serviceaccount.yaml", "artifacts/base/rbac.yaml")
	h.Apply(t, loopbackService)
	return h
}

// StartPeer adds a kube-apiserver to h's cluster, on a port of its own, as in a control plane in mid-upgrade.
func (h *Host) StartPeer(t T, minor string, flags ...string) *Host {
	t.Helper()
	return &Host{Host: h.Host.StartPeer(t, minor, flags...), Etcd: h.Etcd}
}

// StartControllerManager starts a kube-controller-manager of the host's minor, as an administrator. It runs fewer
// controllers, and starts sooner, with a flag such as --controllers=namespace.
func (h *Host) StartControllerManager(t T, flags ...string) *Process {
	t.Helper()
	args := append([]string{"--kubeconfig=" + h.Kubeconfig, "--leader-elect=false", "--secure-port=0"}, flags...)
	p := StartProcess(t, Binary(t, h.Minor, "kube-controller-manager"), args...)
	t.Cleanup(func() { p.End(t) })
	return p
}

// Kubectl runs kubectl as an administrator, and returns its output. It must succeed.
func (h *Host) Kubectl(t T, args ...string) string {
	t.Helper()
	out, err := h.TryKubectl(t, "", args...)
	Must(t, err)
	return out
}

// TryKubectl is Kubectl with standard input, for a command that may fail. The error holds the standard error.
func (h *Host) TryKubectl(t T, stdin string, args ...string) (string, error) {
	t.Helper()
	// A new cache each time, or kubectl would miss an API that was registered since.
	flags := []string{"--kubeconfig=" + h.Kubeconfig, "--cache-dir=" + TempDir(t)}
	cmd := exec.Command(Kubectl(t, h.Minor), append(flags, args...)...)
	var out strings.Builder
	cmd.Stdin = strings.NewReader(stdin)
	cmd.Stdout = &out
	p := harness.Start(t, "kubectl", cmd)
	if code := p.Wait(t); code != 0 {
		return out.String(), fmt.Errorf("kubectl %s: exit code %d: %s", strings.Join(args, " "), code, p.Logs())
	}
	return out.String(), nil
}
