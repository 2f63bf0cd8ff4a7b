//go:build matrix && linux

package etcd

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/skewsafe/skewsafe/internal/server/embeddedetcd"
	"github.com/skewsafe/skewsafe/internal/tools/harness"
)

// The test binary runs itself again with one of these variables.
const (
	inNamespace = "VOLUME_TEST_IN_NAMESPACE"
	etcdDir     = "VOLUME_TEST_ETCD_DIR"
)

const mebibyte = 1 << 20

func TestMain(m *testing.M) {
	switch {
	case os.Getenv(etcdDir) != "":
		if _, err := embeddedetcd.Start(context.Background(), os.Getenv(etcdDir)); err != nil {
			log.Fatal(err)
		}
		log.Print("serving")
		select {}
	case os.Getenv(inNamespace) != "":
		m.Run()
	default:
		tests := self(inNamespace+"=true", os.Args[1:]...)
		tests.Stdout = os.Stdout
		tests.Stderr = os.Stderr
		tests.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
			Pdeathsig:   syscall.SIGKILL,
		}
		if err := tests.Run(); err != nil {
			log.Fatalf("running the tests in a user namespace: %v", err)
		}
	}
}

func self(variable string, args ...string) *exec.Cmd {
	command := exec.Command("/proc/self/exe", args...)
	command.Env = append(os.Environ(), variable)
	return command
}

// A volume is a file system of a fixed size, with an embedded etcd on it.
type volume struct {
	t       *testing.T
	root    string
	process *harness.Process
	client  *clientv3.Client
}

func newVolume(t *testing.T, bytes int) *volume {
	v := &volume{t: t, root: harness.TempDir(t)}
	harness.Must(t, syscall.Mount("tmpfs", v.root, "tmpfs", 0, fmt.Sprint("size=", bytes)))
	t.Cleanup(func() { harness.Must(t, syscall.Unmount(v.root, syscall.MNT_DETACH)) })
	quickly := backoff.Config{BaseDelay: 20 * time.Millisecond, MaxDelay: 20 * time.Millisecond}
	connect := grpc.ConnectParams{Backoff: quickly, MinConnectTimeout: time.Minute}
	var err error
	v.client, err = clientv3.New(clientv3.Config{
		Endpoints:   []string{"unix://" + v.path("etcd.sock")},
		Logger:      zap.NewNop(),
		DialOptions: []grpc.DialOption{grpc.WithConnectParams(connect)},
	})
	harness.Must(t, err)
	t.Cleanup(func() {
		_ = v.client.Close()
		v.process.End(t)
	})
	return v
}

func (v *volume) path(name string) string { return filepath.Join(v.root, "etcd", name) }

func (v *volume) start() {
	v.t.Helper()
	v.process = harness.Start(v.t, "etcd", self(etcdDir+"="+v.path("")))
	v.process.WaitUntil(v.t, "serving", func() error {
		ctx, cancel := context.WithTimeout(v.t.Context(), time.Second)
		defer cancel()
		_, err := v.client.Get(ctx, "any")
		return err
	})
}

// kill is kill -9. It fails the test if etcd has exited by itself.
func (v *volume) kill() {
	v.t.Helper()
	if !v.process.Running() {
		v.t.Fatalf("etcd exited, with %d bytes free", v.free())
	}
	v.process.Kill()
}

func (v *volume) free() int {
	var stat syscall.Statfs_t
	harness.Must(v.t, syscall.Statfs(v.root, &stat))
	return int(stat.Bavail) * int(stat.Bsize)
}

// fill creates a file that leaves only that many bytes free.
func (v *volume) fill(file string, left int) {
	v.t.Helper()
	harness.Must(v.t, os.WriteFile(file, make([]byte, v.free()-left), 0o600))
}
