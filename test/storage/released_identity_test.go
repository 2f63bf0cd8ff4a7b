//go:build released || matrix

package storage

import (
	"testing"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

func TestReleasedAndCurrentBuildsShareTheStoreIdentity(t *testing.T) {
	t.Parallel()
	f := fleetOn(t, controlplane.StartHost(t, "1.34"))
	flag := f.installStoreIdentity(storeConfigMap)
	released := controlplane.Released(t)
	start := func(program string) *replica {
		t.Helper()
		wrongStore := controlplane.ServerOptions{Program: program, Flags: []string{flag, "--etcd-prefix=/other"}}
		f.wantRefusalOf(wrongStore, "the store is empty")
		return f.startWith(controlplane.ServerOptions{Program: program, Flags: []string{flag}})
	}

	r := f.startWith(controlplane.ServerOptions{Program: released, Flags: []string{flag}})
	r.registerAndRecord()
	r.create(newPool("kept"))
	for _, program := range []string{controlplane.Skewsafe, released, controlplane.Skewsafe} {
		r.Stop(t)
		r = start(program)
		r.get("kept")
		f.host.Unregister(t, controlplane.V1beta1)
		r.registerAndRecord()
	}

	t.Log("After a rollback, that release's way to accept another store works, and outlasts the next upgrade.")
	r.Stop(t)
	f.host.Kubectl(t, "patch", "--namespace=skewsafe", "configmap", storeConfigMap, "--type=merge", `--patch={"data":null}`)
	f.prefix += "-new"
	f.startWith(controlplane.ServerOptions{Program: released, Flags: []string{flag}}).Stop(t)
	start(controlplane.Skewsafe)
}
