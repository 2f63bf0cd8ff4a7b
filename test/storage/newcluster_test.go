package storage

import (
	"errors"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

const storeConfigMap = "apiserver-store"

// installStoreIdentity applies the shipped ConfigMap and its Role under a name, and returns the server's flag.
func (f *fleet) installStoreIdentity(name string) string {
	f.t.Helper()
	rename := strings.NewReplacer(storeConfigMap, name, "skewsafe:store-identity", name)
	f.host.Apply(f.t, rename.Replace(controlplane.ReadFile(f.t, "artifacts/base/store-identity.yaml")))
	controlplane.Eventually(f.t, "the permission for the ConfigMap", func() error {
		return errorOf(f.host.TryKubectl(f.t, "", "get", "--namespace=skewsafe", "configmap", name,
			"--as=system:serviceaccount:skewsafe:apiserver"))
	})
	return identityFlag(name)
}

func identityFlag(configMap string) string { return "--store-identity-configmap=skewsafe/" + configMap }

// registerAndRecord registers the APIService, and returns the data of the store's ConfigMap, as JSON, once that has the
// APIService's UID.
func (r *replica) registerAndRecord() (data string) {
	r.t.Helper()
	r.host.Register(r.t, r, controlplane.V1beta1)
	uid := r.host.Kubectl(r.t, "get", "apiservice", controlplane.V1beta1, "--output=jsonpath={.metadata.uid}")
	controlplane.Eventually(r.t, "the APIService to be recorded", func() error {
		data = r.host.Kubectl(r.t, "get", "--namespace=skewsafe", "configmap", storeConfigMap, "--output=jsonpath={.data}")
		if !strings.Contains(data, uid) {
			return errors.New("the ConfigMap has " + data)
		}
		return nil
	})
	return data
}

func TestRestoreIntoANewClusterAsDocumented(t *testing.T) {
	t.Parallel()
	backup := "BACKUP=" + filepath.Join(controlplane.TempDir(t), "backup.db")
	install := func(t *testing.T) (*replica, func(heading string)) {
		f := fleetOn(t, controlplane.StartHost(t, "1.34"))
		f.prefix = controlplane.EtcdPrefix
		f.installEtcdTools()
		dir := filepath.Join(controlplane.TempDir(t), "etcd")
		return f.start("--embedded-etcd-dir="+dir, f.installStoreIdentity(storeConfigMap)), func(heading string) {
			script := strings.Join(f.documented("upgrading.md", heading), " && ")
			f.shell(script, backup, "DIR="+dir, "CONFIGMAP="+storeConfigMap)
		}
	}

	old, followInOld := install(t)
	oldRecord := old.registerAndRecord()
	pool := old.create(newPool("kept"))
	followInOld("Back up etcd")
	old.Kill()
	old.host.Kill()
	time.Sleep(time.Until(pool.CreationTimestamp.Add(time.Second))) // Timestamps have whole seconds.

	for name, refusal := range map[string]string{
		"new ConfigMap":      "the store holds other data",
		"restored ConfigMap": "workerpools default/kept",
	} {
		t.Run(name, func(t *testing.T) {
			r, follow := install(t)
			r.registerAndRecord()
			r.Stop(t)
			if name == "restored ConfigMap" {
				r.host.Kubectl(t, "patch", "--namespace=skewsafe", "configmap", storeConfigMap, `--patch={"data":`+oldRecord+`}`)
			}
			follow("Restore etcd")
			r.NoWait = true
			r.Restart(t)
			r.Wait(t)
			r.wantText(r.Logs(), refusal)

			follow("Restore into a new cluster")
			r.NoWait = false
			r.Restart(t)
			restored, err := r.pools.Get(t.Context(), "kept", metav1.GetOptions{})
			if err != nil || restored.UID != pool.UID {
				t.Fatalf("got the pool %+v and %v, want the UID %s", restored, err, pool.UID)
			}

			t.Log("A later reinstall needs no further step.")
			r.registerAndRecord()
			r.Kill()
			r.host.Unregister(t, controlplane.V1beta1)
			r.Restart(t)
		})
	}
}

func (f *fleet) installEtcdTools() {
	f.t.Helper()
	for _, tool := range []string{"etcdctl", "etcdutl"} {
		binary, err := exec.CommandContext(f.t.Context(), "go", "tool", "-n", tool).Output()
		f.check(err)
		f.path = append(f.path, filepath.Dir(strings.TrimSpace(string(binary))))
	}
}
