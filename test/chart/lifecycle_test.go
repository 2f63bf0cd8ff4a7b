//go:build chart

package chart

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

func TestLifecycle(t *testing.T) {
	t.Parallel()
	kubectlOfHost := map[string]string{"1.22": "1.22", "1.34": "1.34"}
	if controlplane.Matrix {
		kubectlOfHost[controlplane.Current] = "1.34" // the newest that needs no compiling
	}
	for minor, kubectlMinor := range kubectlOfHost {
		t.Run(minor, func(t *testing.T) {
			t.Parallel()
			r := newRelease(t, minor, kubectlMinor)
			embeddedEtcd(t, r)
			etcdCluster(t, r)
			externalEtcd(t, r)
		})
	}
}

func example(t *testing.T, file string) string {
	return "--filename=" + filepath.Join(controlplane.Root(t), "artifacts/examples", file)
}

func embeddedEtcd(t *testing.T, r *release) {
	const finalized = "minCompatibilityVersion: '1.3'"
	pool := example(t, "workerpool-v1.yaml")
	class := example(t, "finalized/workerclass.yaml")

	t.Log("The chart gives a server that the host verifies, with the minimum that the values name.")
	r.upgrade("minCompatibilityVersion: '1.2'")
	r.start()
	uid := r.inNamespace("create", pool, "--output=jsonpath={.metadata.uid}")
	_, err := r.tryKubectl("", "create", class)
	wantError(t, err, "skewsafe=1.3")
	certificate := r.certificate()

	t.Log("No change resets the certificate. The server is stopped, so it cannot repair one that does.")
	r.server.Stop(t)
	wantCertificate := func(after string) {
		t.Helper()
		if r.certificate() != certificate {
			t.Fatalf("%s changed the certificate or a CA bundle", after)
		}
	}
	r.upgrade(finalized)
	wantCertificate("an upgrade")
	r.helm("rollback", releaseName)
	wantCertificate("a rollback")
	r.upgrade("commonLabels: {changes: every-object}")
	wantCertificate("an upgrade of every object")
	r.upgrade(finalized)

	t.Log("The finalized server accepts a WorkerClass.")
	r.start()
	r.inNamespace("create", class)
	r.server.Stop(t)
	for range 2 { // The second has an earlier apply to compare with.
		check(t, r.applyTemplate(finalized))
		wantCertificate("helm template | kubectl apply")
	}

	t.Log("An upgrade cannot move the server to an empty store.")
	for _, values := range []string{"etcd: {mode: cluster}", "fullnameOverride: other"} {
		wantError(t, r.tryUpgrade(values), "stored in PersistentVolumeClaim skewsafe-apiserver-data", "uninstall first")
	}

	t.Log("An uninstall keeps only the claim and the ConfigMap, and a reinstall finds the data.")
	kept := []string{"persistentvolumeclaim/skewsafe-apiserver-data", "configmap/" + storeName}
	if left := r.uninstall(); !slices.Equal(left, kept) {
		t.Errorf("the uninstall left %v", left)
	}
	r.upgrade(finalized)
	r.start()
	if got := r.inNamespace("get", pool, "--output=jsonpath={.metadata.uid}"); got != uid {
		t.Errorf("the pool's UID is %q, want %q", got, uid)
	}
	r.server.Stop(t)
	r.uninstall()
}

// etcdCluster checks the certificates that Helm generates. test/e2e runs etcd with them.
func etcdCluster(t *testing.T, r *release) {
	const values = "etcd: {mode: cluster}\n"
	secrets := r.host.Client.CoreV1().Secrets(namespace)
	files := func(role string) map[string][]byte {
		secret, err := secrets.Get(t.Context(), "skewsafe-etcd-"+role+"-tls", metav1.GetOptions{})
		check(t, err)
		return secret.Data
	}

	t.Log("etcd and the server trust each other's certificates.")
	r.upgrade(values)
	member := files("member")
	client := files("client")
	verify(t, client, member, "", x509.ExtKeyUsageClientAuth)
	verify(t, member, member, "", x509.ExtKeyUsageClientAuth)
	verify(t, member, client, "skewsafe-etcd-2.skewsafe-etcd", x509.ExtKeyUsageServerAuth)

	t.Log("An upgrade keeps them, and a render without the cluster cannot replace them.")
	r.upgrade(values + "replicas: 2")
	wantError(t, r.applyTemplate(values+"replicas: 2"), "immutable")
	verify(t, files("client"), member, "", x509.ExtKeyUsageClientAuth)
	verify(t, files("member"), member, "", x509.ExtKeyUsageClientAuth)

	t.Log("One Secret is never generated without the other.")
	check(t, secrets.Delete(t.Context(), "skewsafe-etcd-client-tls", metav1.DeleteOptions{}))
	wantError(t, r.tryUpgrade(values), "delete skewsafe-etcd-member-tls")
	r.uninstall()
}

// verify checks the key pair in one Secret's data against the CA in another's.
func verify(t *testing.T, subject, verifier map[string][]byte, name string, usage x509.ExtKeyUsage) {
	t.Helper()
	pair, err := tls.X509KeyPair(subject["tls.crt"], subject["tls.key"])
	check(t, err)
	roots, err := certutil.NewPoolFromBytes(verifier["ca.crt"])
	check(t, err)
	_, err = pair.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: name, KeyUsages: []x509.ExtKeyUsage{usage}})
	check(t, err)
}

func externalEtcd(t *testing.T, r *release) {
	t.Log("The server refuses an external etcd until the old store is abandoned, and then stores the objects there.")
	r.upgrade(fmt.Sprintf("etcd: {mode: external, external: {servers: [%q]}}", r.host.Etcd.URLs()[0]))
	r.inNamespace("get", "configmap", storeName+"-backup")
	r.inNamespace("patch", "configmap", storeName, "--type=merge", `--patch={"data":null}`) // as an upgrade with --force
	refused := r.host.StartServer(t, r.serverOptions())
	if refused.Wait(t) == 0 {
		t.Error("the server accepted an empty store")
	}
	controlplane.WantText(t, refused.Logs(), "the store is empty", storeName)
	oldStore := r.inNamespace("get", "configmap", storeName, "--output=jsonpath={.data.store}")
	r.inNamespace("patch", "configmap", storeName, "--type=merge", `--patch={"data":{"abandonStore":"`+oldStore+`"}}`)
	r.start()
	r.inNamespace("create", example(t, "workerpool-v1beta1.yaml"))
	if len(r.host.Etcd.Value(t, controlplane.WorkerPoolKey(controlplane.EtcdPrefix, namespace, "thumbnails"))) == 0 {
		t.Error("the pool is not in the external etcd")
	}
	r.server.Kill() // A graceful stop would take the shutdown delay.
}
