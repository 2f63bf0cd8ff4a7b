package storage

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1beta1"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

func TestEncryptedMigrationSurvivesKill9AndChangesOnlyResourceVersions(t *testing.T) {
	f := newFleet(t)
	file := filepath.Join(t.TempDir(), "encryption.yaml")
	f.check(os.WriteFile(file, fmt.Appendf(nil, `
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources: [{resources: [workerpools.skewsafe.example.com], providers: [{aesgcm: {keys: [{name: k, secret: %q}]}}]}]`,
		base64.StdEncoding.EncodeToString(make([]byte, 32))), 0o600))
	encrypted := "--encryption-provider-config=" + file

	old := f.start(encrypted, emulate("1.0"))
	var pools []*v1beta1.WorkerPool
	for i := range 40 {
		pools = append(pools, old.create(newPool(fmt.Sprintf("p%02d", i))))
	}
	slow := f.start(encrypted, minimum("1.2"), "--storage-migration-qps=1")
	old.Stop(t)
	slow.waitRecord("some progress", func(s status) bool { return s.Migration != nil && s.Migration.Processed >= 2 })
	slow.Kill()

	r := f.start(encrypted, minimum("1.2"))
	if m := r.waitMigrated(stable).Migration; m.Processed != 40 || m.Total != 40 {
		t.Errorf("got %+v", m)
	}
	for _, before := range pools {
		after := r.get(before.Name)
		if after.ResourceVersion == before.ResourceVersion {
			t.Errorf("%s was not rewritten", before.Name)
		}
		if after.ResourceVersion = before.ResourceVersion; !equality.Semantic.DeepEqual(before, after) || len(after.ManagedFields) == 0 {
			t.Errorf("%+v became %+v", before, after)
		}
		if stored := f.raw(f.key(before.Name)); !strings.HasPrefix(stored, "k8s:enc:aesgcm:") {
			t.Errorf("%s is in the clear: %s", before.Name, stored)
		}
	}
	const labels = `{group="skewsafe.example.com",resource="workerpools"`
	controlplane.Eventually(t, "the metrics", func() error {
		metrics := r.fetch("/metrics").Body
		for _, want := range []string{
			"skewsafe_storage_encoding" + labels + `,version="` + stable + `"} 1`, "skewsafe_storage_persisted" + labels + `,version="` + beta + `"} 0`,
			"skewsafe_storage_members" + labels + "} 1", "skewsafe_storage_migration_remaining_objects" + labels + "} 0",
			"skewsafe_storage_migrated_objects_total" + labels + "} ", `grpc_client_handled_total{grpc_code="OK",grpc_method="LeaseGrant"`,
		} {
			if !strings.Contains(metrics, want) {
				return fmt.Errorf("no %s", want)
			}
		}
		return nil
	})
}

func TestUndecodableObjectIsNamedAndDeletedAsDocumented(t *testing.T) {
	t.Parallel()
	f := fleetOn(t, controlplane.StartHost(t, "1.28"))
	old := f.start(emulate("1.0"))
	old.create(newPool("sound"))
	old.Stop(t)
	f.put(f.key("broken"), "\x00 not an object")

	// Readiness must not come from giving up on the watch cache.
	r := f.start(minimum("1.2"), "--storage-initialization-timeout=1h")
	f.host.Register(t, r)
	if s := r.waitReason("Migrated", "UndecodableObjects"); len(s.PersistedVersions) != 2 {
		t.Errorf("the migration completed: %+v", s)
	}
	f.check(r.patch("sound", `{"spec":{"size":2}}`))
	r.create(newPool("another"))
	f.check(r.Ready(t))
	f.wantText(f.host.Kubectl(t, "get", "storagerecords"), "v1beta1,v1", "1 blocked")

	commands := f.documented("storage-versions.md", "When a migration is blocked")
	f.wantText(f.shell(commands[0]), "default/broken: ")
	f.shell(commands[1])
	r.waitMigrated(stable)
	controlplane.Eventually(t, "a list", func() error { return errorOf(r.pools.List(t.Context(), metav1.ListOptions{})) })
}
