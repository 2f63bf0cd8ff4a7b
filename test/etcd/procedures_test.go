//go:build matrix && linux

package etcd

import (
	"errors"
	"regexp"
	"strings"
	"testing"

	"github.com/skewsafe/skewsafe/internal/tools/harness"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

const namespace = "skewsafe"

// TestProceduresAsDocumented runs the commands of docs/etcd.md on the StatefulSet of the ha overlay.
func TestProceduresAsDocumented(t *testing.T) {
	host := controlplane.StartHost(t, "1.34")
	host.StartControllerManager(t, "--controllers=statefulset,serviceaccount,pvc-protection")
	k := startKubelet(t, host)
	must := func(script string) string {
		t.Helper()
		output, err := k.shell(script)
		harness.Must(t, err)
		return output
	}
	page := controlplane.ReadFile(t, "docs/etcd.md")
	documented := func(heading string) string {
		return regexp.MustCompile("(?s)## " + heading + "\n.*?```sh\n(.*?)```").FindStringSubmatch(page)[1]
	}
	etcdctl := func(member string) string { return "kubectl -n=skewsafe exec etcd-" + member + " -- etcdctl " }
	wantValue := func(want string) {
		t.Helper()
		for _, member := range []string{"0", "1", "2"} {
			harness.Eventually(t, "member "+member+" to have "+want, func() error {
				got, err := k.shell(etcdctl(member) + "get key --print-value-only")
				if err == nil && strings.TrimSpace(got) != want {
					return errors.New(got)
				}
				return err
			})
		}
	}

	// The quota is small, so that the test can fill it.
	must(`hack/etcd-certs.sh skewsafe
		kubectl -n=skewsafe create deployment apiserver --image=none
		sed 's/- --name=/- --quota-backend-bytes=8000000\n        &/' artifacts/overlays/ha/etcd.yaml | kubectl apply -f -`)
	wantValue("")
	must(etcdctl("0") + "put key saved")
	must(documented("Back up"))

	t.Log("A member loses its volume, and is replaced.")
	must(etcdctl("0") + "put key newer")
	must(`kubectl -n=skewsafe delete pvc data-etcd-1 --wait=false; kubectl -n=skewsafe delete pod etcd-1`)
	must(documented("Replace a member"))
	wantValue("newer")

	t.Log("etcd raises NOSPACE, which can be cleared only after deletes.")
	output, _ := k.shell(`for n in {1..99}; do printf %200000d 0 | ` + etcdctl("0") + `put large/$n; done`)
	controlplane.WantText(t, output, "database space exceeded")
	output, _ = k.shell(documented("Clear NOSPACE"))
	controlplane.WantText(t, output, "Delete objects")
	must(etcdctl("0") + "del --prefix large/")
	must(documented("Clear NOSPACE"))
	must(etcdctl("0") + "put key newest")

	t.Log("A restore from a file that does not exist deletes nothing.")
	output, _ = k.shell("hack/etcd.sh skewsafe etcd restore etcd-backup absent.db")
	controlplane.WantText(t, output, "etcdutl failed")
	wantValue("newest")

	t.Log("A restore brings back the snapshot on every member.")
	must(documented("Restore"))
	wantValue("saved")
	must(etcdctl("2") + "put key restored")
	wantValue("restored")
}
