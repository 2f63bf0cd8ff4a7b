package install

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1"
	"github.com/skewsafe/skewsafe/pkg/generated/clientset/versioned"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

const (
	storeConfigMap = "apiserver-store"
	identityFlag   = "--store-identity-configmap=skewsafe/" + storeConfigMap
)

// A guardedServer is one replica with the shipped ConfigMap.
type guardedServer struct {
	*controlplane.Server
	t    *testing.T
	host *controlplane.Host
}

func (s guardedServer) restart(flags ...string) {
	s.t.Helper()
	s.Flags = append(flags, identityFlag)
	s.Restart(s.t)
}

func (s guardedServer) wantReady(flags ...string) {
	s.t.Helper()
	s.restart(flags...)
	s.WaitReady(s.t)
}

func (s guardedServer) wantExit(texts ...string) {
	s.t.Helper()
	if code := s.Wait(s.t); code != 1 {
		s.t.Errorf("the exit code is %d", code)
	}
	controlplane.WantText(s.t, s.Tail(), texts...)
}

// accept runs the command that the server printed as it exited.
func (s guardedServer) accept() {
	s.t.Helper()
	command := regexp.MustCompile(`run: kubectl (.*?)'(.*?)'`).FindStringSubmatch(strings.ReplaceAll(s.Tail(), `\"`, `"`))
	s.host.Kubectl(s.t, strings.Fields(command[1]+command[2])...)
}

func (s guardedServer) createPool(namespace string) *v1.WorkerPool {
	s.t.Helper()
	pool := &v1.WorkerPool{ObjectMeta: metav1.ObjectMeta{Name: "pool"}}
	pool.Spec.Template.Image = "worker"
	pools := versioned.NewForConfigOrDie(s.Config()).SkewsafeV1().WorkerPools(namespace)
	pool, err := pools.Create(s.t.Context(), pool, metav1.CreateOptions{})
	controlplane.Must(s.t, err)
	return pool
}

// newGuardedServer returns a server that has refused to start without its ConfigMap, which now exists.
func newGuardedServer(t *testing.T) guardedServer {
	h := controlplane.StartHost(t, "1.34")
	options := controlplane.ServerOptions{Flags: []string{identityFlag}, NoWait: true}
	s := guardedServer{Server: h.StartServer(t, options), t: t, host: h}
	s.wantExit("get and update on the ConfigMap skewsafe/apiserver-store")
	h.ApplyFiles(t, "artifacts/base/store-identity.yaml")
	controlplane.Eventually(t, "the permission", func() error {
		_, err := h.TryKubectl(t, "", "get", "-n=skewsafe", "cm/apiserver-store",
			"--as=system:serviceaccount:skewsafe:apiserver")
		return err
	})
	return s
}

func TestAnotherStoreIsRefused(t *testing.T) {
	t.Parallel()
	s := newGuardedServer(t)
	dir := controlplane.TempDir(t)
	embedded := func(name string) string { return "--embedded-etcd-dir=" + filepath.Join(dir, name) }

	t.Log("A store from before the ConfigMap is adopted, and a backup from then is the same store.")
	s.Flags = []string{embedded("own")}
	s.Restart(t)
	s.WaitReady(t)
	s.createPool("default")
	s.Stop(t)
	controlplane.Must(t, os.CopyFS(filepath.Join(dir, "backup"), os.DirFS(filepath.Join(dir, "own"))))
	s.wantReady(embedded("own"))
	s.host.ApplyFiles(t, "artifacts/base/store-identity.yaml")
	s.wantReady(embedded("backup"))

	t.Log("An empty volume, another prefix and another etcd are not.")
	for _, flags := range [][]string{{embedded("empty")}, {embedded("own"), "--etcd-prefix=/other"}, nil} {
		s.restart(flags...)
		s.wantExit("the store is empty", "--etcd-prefix")
	}
	written, err := s.host.Etcd.Client.Get(t.Context(), controlplane.EtcdPrefix, clientv3.WithPrefix())
	if err != nil || written.Count > 0 {
		t.Errorf("the server wrote to a store that it refused: %v, %v", written, err)
	}

	t.Log("Once the new store is accepted, the old one is refused.")
	s.accept()
	s.wantReady()
	s.restart(embedded("own"))
	s.wantExit("the store holds other data")

	t.Log("A running server stops if its store is replaced.")
	s.wantReady()
	_, err = s.host.Etcd.Client.Delete(t.Context(), controlplane.EtcdPrefix, clientv3.WithPrefix())
	controlplane.Must(t, err)
	s.wantExit("is not the one that the ConfigMap")
}

// install registers the APIService, and waits until a replica has recorded it.
func (s guardedServer) install() {
	s.t.Helper()
	s.host.Register(s.t, s, controlplane.V1)
	uid := s.host.Kubectl(s.t, "get", "apiservice", controlplane.V1, "-o=jsonpath={.metadata.uid}")
	s.waitForData(storeConfigMap, func(data map[string]string) bool { return data["apiServices"] == uid })
}

// waitForData returns the data of a ConfigMap once it satisfies the condition.
func (s guardedServer) waitForData(name string, condition func(map[string]string) bool) (data map[string]string) {
	s.t.Helper()
	controlplane.Eventually(s.t, "the data of the ConfigMap "+name, func() error {
		configMap, err := s.host.Client.CoreV1().ConfigMaps("skewsafe").Get(s.t.Context(), name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if data = configMap.Data; !condition(data) {
			return fmt.Errorf("it is %v", data)
		}
		return nil
	})
	return data
}

// recreateNamespace replaces the namespace of a pool with a newer one.
func (s guardedServer) recreateNamespace(pool *v1.WorkerPool) {
	s.t.Helper()
	s.host.ForceDeleteNamespace(s.t, pool.Namespace)
	time.Sleep(time.Until(pool.CreationTimestamp.Add(time.Second))) // Timestamps have whole seconds.
	s.host.Kubectl(s.t, "create", "namespace", pool.Namespace)
}

func (s guardedServer) startPeer() guardedServer {
	s.t.Helper()
	s.Server = s.host.StartServer(s.t, controlplane.ServerOptions{Flags: []string{identityFlag}})
	return s
}

func TestReinstallRefusesObjectsOfDeletedNamespaces(t *testing.T) {
	t.Parallel()
	s := newGuardedServer(t)
	h := s.host
	uninstall := func() {
		s.Kill()
		h.Unregister(t, controlplane.V1)
	}
	s.wantReady()
	s.install()
	var reused *v1.WorkerPool
	for _, namespace := range []string{"kept", "gone", "reused"} {
		h.Kubectl(t, "create", "namespace", namespace)
		reused = s.createPool(namespace)
	}

	t.Log("A reinstall is accepted while every namespace is there.")
	uninstall()
	s.wantReady()
	s.install()

	t.Log("It is refused after namespaces were deleted, and each object is named.")
	uninstall()
	h.ForceDeleteNamespace(t, "gone")
	s.recreateNamespace(reused)
	for range 2 {
		s.restart()
		s.wantExit("2 stored objects", "workerpools gone/pool, workerpools reused/pool")
	}

	t.Log("Accepted objects stop neither a restart nor another reinstall.")
	s.accept()
	s.wantReady()
	s.install()
	s.wantReady()
	uninstall()
	s.wantReady()
	s.install()

	t.Log("They can be deleted.")
	pools := versioned.NewForConfigOrDie(s.Config()).SkewsafeV1().WorkerPools("gone")
	controlplane.Must(t, pools.Delete(t.Context(), "pool", metav1.DeleteOptions{}))

	t.Log("The acceptance covers neither a namespace's later objects, nor its next owner.")
	h.Kubectl(t, "create", "namespace", "gone")
	s.createPool("gone")
	uninstall()
	h.ForceDeleteNamespace(t, "gone")
	s.recreateNamespace(reused)
	s.restart()
	s.wantExit("2 stored objects", "workerpools gone/pool, workerpools reused/pool")
}

func TestReplicasKeepServingWhenTheAPIServiceIsRecreated(t *testing.T) {
	t.Parallel()
	s := newGuardedServer(t)
	s.wantReady()
	replicas := []guardedServer{s, s.startPeer(), s.startPeer()}
	s.install()
	orphanCount := 1
	if controlplane.Matrix {
		orphanCount = 1000
	}
	for i := range orphanCount {
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("tenant-", i)}}
		_, err := s.host.Client.CoreV1().Namespaces().Create(t.Context(), namespace, metav1.CreateOptions{})
		controlplane.Must(t, err)
		s.createPool(namespace.Name)
		s.host.ForceDeleteNamespace(t, namespace.Name)
	}

	for range 2 {
		s.host.Unregister(t, controlplane.V1)
		s.install()
	}
	var logs string
	for _, replica := range replicas {
		controlplane.Must(t, replica.Ready(t))
		logs += replica.Logs()
		replica.Kill()
	}
	controlplane.WantText(t, logs, fmt.Sprint(orphanCount, " stored objects"), "workerpools tenant-0/pool")

	t.Log("They restart, even after another reinstall.")
	s.wantReady()
	s.Kill()
	s.host.Unregister(t, controlplane.V1)
	s.wantReady()
}

func TestEmptiedConfigMapIsRestored(t *testing.T) {
	t.Parallel()
	s := newGuardedServer(t)
	ownStore := "--embedded-etcd-dir=" + filepath.Join(controlplane.TempDir(t), "etcd")
	s.wantReady(ownStore)
	s.install()
	recorded := s.waitForData(storeConfigMap, func(data map[string]string) bool { return data["store"] != "" })
	waitForRecord := func() {
		t.Helper()
		for _, name := range []string{storeConfigMap, storeConfigMap + "-backup"} {
			s.waitForData(name, func(data map[string]string) bool { return maps.Equal(data, recorded) })
		}
	}
	manifest, _, _ := strings.Cut(controlplane.ReadFile(t, "artifacts/base/store-identity.yaml"), "\n---\n")
	replace := func(flags ...string) {
		t.Helper()
		_, err := s.host.TryKubectl(t, manifest, append([]string{"replace", "--filename=-"}, flags...)...)
		controlplane.Must(t, err)
	}

	t.Log("A running replica restores a ConfigMap that is replaced, or deleted and created again.")
	replace()
	waitForRecord()
	s.host.Kubectl(t, "delete", "-n=skewsafe", "configmap", storeConfigMap+"-backup") // as the garbage collector would
	replace("--force")
	waitForRecord()

	t.Log("It still does after the host was restored to a lower revision.")
	restoreHost := s.host.Backup(t)
	for range 2000 {
		_, err := s.host.Etcd.Client.Put(t.Context(), "/revision", "")
		controlplane.Must(t, err)
	}
	replace()
	waitForRecord()
	restoreHost()
	replace()
	waitForRecord()

	t.Log("A replacement while no replica runs accepts no other store.")
	s.Kill()
	replace()
	s.restart()
	s.wantExit("the store is empty")
	waitForRecord()

	t.Log("The printed command does, and the old store's replica neither exits nor undoes it.")
	old := s
	old.Server = s.host.StartServer(t, controlplane.ServerOptions{Flags: []string{identityFlag, ownStore}})
	s.accept()
	s.wantReady()
	old.AwaitLog(t, "records another store")
	controlplane.Must(t, old.Ready(t))
	s.wantReady()
	old.Kill()

	t.Log("A copy of that command in a manifest does not accept a third store.")
	s.host.Kubectl(t, "patch", "-n=skewsafe", "configmap", storeConfigMap, "--type=merge",
		`--patch={"data":{"abandonStore":"`+recorded["store"]+`"}}`)
	s.restart("--etcd-prefix=/third")
	s.wantExit("the store is empty")

	t.Log("Deleting the ConfigMap while no replica runs starts a new installation.")
	replace("--force")
	s.wantReady("--etcd-prefix=/third")
}
