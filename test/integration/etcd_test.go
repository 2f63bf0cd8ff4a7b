package integration

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1beta1"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

func TestEtcdHoldsTheReportedEncoding(t *testing.T) {
	onEachHost(t, func(t *testing.T, c *cluster) {
		beta := &v1beta1.WorkerPool{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Spec: v1beta1.WorkerPoolSpec{Size: new(int32(3)), Image: "i"}}
		_, err := c.betaPools.Create(t.Context(), beta, metav1.CreateOptions{})
		must(t, err)
		var raw struct {
			APIVersion string
			Spec       json.RawMessage
		}
		must(t, json.Unmarshal([]byte(c.stored(t, "a")), &raw))
		// These are literals, so that no change of the types can alter what is stored and still pass.
		equal(t, "stored apiVersion", raw.APIVersion, "skewsafe.example.com/v1")
		equal(t, "stored spec", string(raw.Spec), `{"replicas":3,"template":{"image":"i"}}`)

		record, err := c.client.SkewsafeV1().StorageRecords().Get(t.Context(), "workerpools", metav1.GetOptions{})
		must(t, err)
		equal(t, "reported encoding", record.Status.EncodingVersion, raw.APIVersion)
		equal(t, "reported persisted versions", strings.Join(record.Status.PersistedVersions, " "), raw.APIVersion)
		response, err := controlplane.Get(t, c.Config(), "/apis/internal.apiserver.k8s.io/v1alpha1")
		must(t, err)
		equal(t, "status of the host's StorageVersion API", response.Code, 404)
	})
}

func TestEmbeddedEtcd(t *testing.T) {
	onEachHost(t, func(t *testing.T, c *cluster) {
		dir := filepath.Join(controlplane.TempDir(t), "etcd")
		server, pools := c.startOwnServer(t, "--embedded-etcd-dir="+dir)

		info, err := os.Stat(dir)
		must(t, err)
		equal(t, "the directory's mode", info.Mode().Perm(), 0o700)
		if runtime.GOOS == "linux" {
			equal(t, "TCP listeners, the API's included", tcpListeners(t, server.Pid()), 1)
		}

		second := c.StartServer(t, controlplane.ServerOptions{Flags: server.Flags, NoWait: true})
		equal(t, "exit code of a second process", second.Wait(t), 1)
		contains(t, "its error", second.Logs(), "another process is using the directory")

		created, err := pools.Create(t.Context(), newPool("durable"), metav1.CreateOptions{})
		must(t, err)
		server.Kill()
		server.Restart(t)
		read, err := pools.Get(t.Context(), "durable", metav1.GetOptions{})
		must(t, err)
		equal(t, "UID after kill -9", read.UID, created.UID)
		equal(t, "keys in the host's etcd", c.countKeys(t, "/"+c.namespace+"/"), 0)
		_, err = pools.Update(t.Context(), read, metav1.UpdateOptions{})
		must(t, err)

		socket, err := clientv3.New(clientv3.Config{Endpoints: []string{"unix://" + filepath.Join(dir, "etcd.sock")}, Logger: zap.NewNop()})
		must(t, err)
		defer func() { _ = socket.Close() }()
		snapshot, err := socket.SnapshotWithVersion(t.Context())
		must(t, err)
		backup, err := io.ReadAll(snapshot.Snapshot)
		must(t, err)
		equal(t, "a backup through the socket holds the pool", strings.Contains(string(backup), string(created.UID)), true)

		// A deleted pod is replaced at once, while it still holds the directory.
		successor := c.StartServer(t, controlplane.ServerOptions{Flags: server.Flags, NoWait: true})
		successor.AwaitLog(t, "another process")
		server.Stop(t)
		successor.WaitReady(t)
		response, err := controlplane.Get(t, successor.Config(), "/apis/skewsafe.example.com/v1/workerpools")
		must(t, err)
		contains(t, "the successor's pools", response.Body, string(created.UID))
	})
}

func (c *cluster) countKeys(t *testing.T, prefix string) int64 {
	response, err := c.Etcd.Client.Get(t.Context(), prefix, clientv3.WithPrefix(), clientv3.WithCountOnly())
	must(t, err)
	return response.Count
}

// tcpListeners counts the listening sockets among a process's files.
func tcpListeners(t *testing.T, pid int) int {
	files, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	must(t, err)
	open := map[string]bool{}
	for _, file := range files {
		target, _ := os.Readlink(file)
		open[target] = true
	}
	listening := map[string]bool{}
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		text, _ := os.ReadFile(table)
		for line := range strings.Lines(string(text)) {
			const stateColumn, inodeColumn, listen = 3, 9, "0A"
			if f := strings.Fields(line); f[stateColumn] == listen && open["socket:["+f[inodeColumn]+"]"] {
				listening[f[inodeColumn]] = true
			}
		}
	}
	return len(listening)
}
