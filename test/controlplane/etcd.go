package controlplane

import (
	"context"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/skewsafe/skewsafe/internal/tools/harness"
)

// Etcd is a cluster of etcd processes, without TLS.
type Etcd struct {
	Members []*EtcdMember
	// Client reads and writes raw keys.
	Client *clientv3.Client
}

// EtcdMember is one process of an Etcd.
type EtcdMember struct {
	*Process
	// Addr is the host:port for clients.
	Addr string

	dir  string
	args []string
}

// StartEtcd starts a cluster of that many members, with extra flags, and waits until it has a leader.
func StartEtcd(t T, members int, flags ...string) *Etcd {
	t.Helper()
	var peers []string
	for i := range members {
		peers = append(peers, fmt.Sprintf("m%d=http://%s", i, loopback(FreePort(t))))
	}
	e := &Etcd{}
	for _, peer := range peers {
		name, peerURL, _ := strings.Cut(peer, "=")
		m := &EtcdMember{Addr: loopback(FreePort(t)), dir: TempDir(t)}
		m.args = slices.Concat([]string{
			"--name=" + name,
			"--data-dir=" + m.DataDir(),
			"--listen-client-urls=http://" + m.Addr,
			"--advertise-client-urls=http://" + m.Addr,
			"--listen-peer-urls=" + peerURL,
			"--initial-advertise-peer-urls=" + peerURL,
			"--initial-cluster=" + strings.Join(peers, ","),
			"--watch-progress-notify-interval=5s",
			"--log-level=error",
		}, flags)
		t.Cleanup(func() { m.End(t) })
		m.Restart(t)
		e.Members = append(e.Members, m)
	}
	for _, m := range e.Members { // A client that dials too early logs that, and then backs off for a second.
		m.WaitUntil(t, "listening", func() error {
			conn, err := net.Dial("tcp", m.Addr)
			if err != nil {
				return err
			}
			return conn.Close()
		})
	}
	var err error
	e.Client, err = clientv3.New(clientv3.Config{Endpoints: e.URLs(), Logger: zap.NewNop()})
	Must(t, err)
	t.Cleanup(func() { _ = e.Client.Close() })
	e.Leader(t)
	return e
}

// URLs returns the members' client URLs.
func (e *Etcd) URLs() []string {
	var urls []string
	for _, m := range e.Members {
		urls = append(urls, "http://"+m.Addr)
	}
	return urls
}

// Leader waits for a running member to be the leader, and returns it.
func (e *Etcd) Leader(t T) (leader *EtcdMember) {
	t.Helper()
	Eventually(t, "an etcd leader", func() error {
		for _, m := range e.Members {
			if !m.Running() {
				continue
			}
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			status, err := e.Client.Status(ctx, "http://"+m.Addr)
			cancel()
			if err == nil && status.Leader == status.Header.MemberId {
				leader = m
				return nil
			}
		}
		return fmt.Errorf("none of %v leads", e.URLs())
	})
	return leader
}

// Value returns the raw value of a key, or nil if there is none.
func (e *Etcd) Value(t T, key string) []byte {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), Timeout)
	defer cancel()
	response, err := e.Client.Get(ctx, key)
	Must(t, err)
	if len(response.Kvs) == 0 {
		return nil
	}
	return response.Kvs[0].Value
}

// DataDir returns the member's --data-dir.
func (m *EtcdMember) DataDir() string { return filepath.Join(m.dir, "data") }

// Restart kills the member if it runs, and starts it on the same data. It does not wait.
func (m *EtcdMember) Restart(t T) {
	t.Helper()
	if m.Process != nil {
		m.Kill()
	}
	m.Process = harness.Spawn(t, "etcd", m.dir, exec.Command(Build(t, EtcdProgram), m.args...))
}
