//go:build matrix

package storage

import (
	"testing"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

// Up to 1.26 the storage version GC controller selects Leases by another label.
func TestCollectorOfAnOldHost(t *testing.T) { testCollector(t, "1.25") }

func TestCollectorOfTheNewestHost(t *testing.T) { testCollector(t, "1.37") }

func TestUpstreamMigratorRewritesPoolsAndLeavesTheRecordAlone(t *testing.T) {
	t.Parallel()
	f := fleetOn(t, controlplane.StartHost(t, "1.37"))
	old := f.start(emulate("1.0"))
	old.create(newPool("p"))
	stale := f.raw(f.key("p"))
	old.Stop(t)
	r := f.start(minimum("1.2"))
	r.waitMigrated(stable)
	r.waitReason("Published", "NotServed")
	f.host.Register(t, r)
	f.put(f.key("p"), stale) // Behind the record's back, so that upstream's migrator has something to do.
	record := func() string {
		return f.raw(f.recordKey("state/workerpools")) + f.raw(f.recordKey("records/workerpools"))
	}
	before := record()

	f.host.StartControllerManager(t, "--controllers=garbage-collector-controller,storage-version-migrator-controller")
	f.host.Apply(t, `
apiVersion: storagemigration.k8s.io/v1
kind: StorageVersionMigration
metadata: {name: workerpools}
spec:
  resource: {group: skewsafe.example.com, resource: workerpools}
`)
	f.host.Kubectl(t, "wait", "storageversionmigration/workerpools", "--for=condition=Succeeded", "--timeout="+controlplane.Timeout.String())
	f.wantStoredAs("p", stable)
	if after := record(); after != before {
		t.Errorf("the record was %s\nand is %s", before, after)
	}
}
