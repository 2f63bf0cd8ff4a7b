package main

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/skewsafe/skewsafe/internal/tools/harness"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

const (
	// The binary stands in for release 1.0, so that the demo needs no second build.
	oldRelease  = "--emulated-version=skewsafe=1.0"
	setNewField = `patch workerpool thumbnails --type=merge -p '{"spec":{"className":"small"}}'`
)

func minimum(release string) string { return "--min-compatibility-version=skewsafe=" + release }

func (d *tour) releasesShareEtcd() {
	heading("4. Two releases share one etcd")
	explain("A replica of release 1.0 joins. The first replica is release 1.3, with %s.", minimum("1.0"))
	old := d.host.StartServer(d.t, controlplane.ServerOptions{Flags: []string{oldRelease}})
	d.kubectl("get serverreplicas")

	explain("A pool written as v1 is stored as v1beta1, which both can read.")
	d.kubectl("create -f artifacts/examples/workerpool-v1beta1.yaml -f artifacts/examples/workerpool-v1.yaml")
	d.showStored("transcoders")

	explain("A field that is new in 1.3 is refused, because the old replica would drop it.")
	d.kubectlFails(setNewField)

	explain("The operator finalizes the upgrade: a replica with %s replaces both.", minimum("1.3"))
	previous := d.server
	d.server = d.host.StartServer(d.t, controlplane.ServerOptions{Flags: []string{minimum("1.3")}})
	old.Stop(d.t)
	previous.Stop(d.t)
	d.host.Register(d.t, d.server)
	controlplane.Eventually(d.t, "the migration", func() error {
		state, err := d.host.TryKubectl(d.t, "", "get", "storagerecords",
			"-o=jsonpath={range .items[*]}{.status.persistedVersions} {.status.oldestCompatibleRelease},{end}")
		if err == nil && state != strings.Repeat(`["skewsafe.example.com/v1"] 1.3,`, 2) {
			return fmt.Errorf("the records are %s", state)
		}
		return err
	})

	explain("The storage version has switched, the objects are migrated, and the new API works.")
	d.kubectl("get storagerecords")
	d.showStored("transcoders")
	d.kubectl("create -f artifacts/examples/finalized/workerclass.yaml")
	d.kubectl(setNewField)

	explain("A rollback to 1.0 is no longer safe, so that release refuses to start:")
	old.NoWait = true
	old.Restart(d.t)
	code := old.Wait(d.t)
	refusal := lineWith(old.Logs(), "cannot read")
	if code == 0 || refusal == "" {
		d.t.Fatalf("release 1.0 exited with code %d:\n%s", code, old.Logs())
	}
	fmt.Printf("%s\nexit code %d\n", refusal, code)
}

// showStored prints part of a pool's bytes in etcd.
func (d *tour) showStored(name string) {
	key := controlplane.WorkerPoolKey(controlplane.EtcdPrefix, "default", name)
	var stored struct {
		APIVersion string          `json:"apiVersion"`
		Spec       json.RawMessage `json:"spec"`
	}
	harness.Must(d.t, json.Unmarshal(d.host.Etcd.Value(d.t, key), &stored))
	fmt.Printf("etcd holds %s as %s, with the spec %s\n", name, stored.APIVersion, stored.Spec)
}
