package storage

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// testdata/format-1.json is every key of an etcd, less the prefix, whose only replica was killed in the middle of a
// migration. Users have such data. Never change the file: a new format adds one beside it.
func TestFormat1Opens(t *testing.T) {
	f := newFleet(t)
	data, err := os.ReadFile("testdata/format-1.json")
	f.check(err)
	var dump map[string]json.RawMessage
	f.check(json.Unmarshal(data, &dump))
	var member clientv3.LeaseID
	for key, value := range dump {
		var lease clientv3.LeaseID
		if strings.Contains(key, "/members/") {
			granted, err := f.host.Etcd.Client.Grant(t.Context(), 3600)
			f.check(err)
			lease, member = granted.ID, granted.ID
		}
		f.check(errorOf(f.host.Etcd.Client.Put(t.Context(), f.prefix+key, string(value), clientv3.WithLease(lease))))
	}

	r := f.start(minimum("1.2"))
	wantWhole := func() {
		t.Helper()
		pools, err := r.pools.List(t.Context(), metav1.ListOptions{})
		f.check(err)
		var got []string
		for _, p := range pools.Items {
			got = append(got, fmt.Sprint(p.Name, " ", *p.Spec.Size, " ", p.Spec.Image, " ", ptr.Deref(p.Spec.DrainTimeoutSeconds, -1), p.Labels, p.Finalizers,
				p.Generation, p.Status.Replicas, len(p.Status.Conditions), len(p.ManagedFields)))
		}
		want := []string{
			"a-migrated 1 worker:1 -1 map[] [] 1 0 0 1",
			"b-migrated 1 worker:1 -1 map[] [] 1 0 0 1",
			"draining 1 worker:1 30 map[] [] 1 0 0 1",
			"x-waiting 1 worker:1 -1 map[] [] 1 0 0 1",
			"y-waiting 1 worker:1 -1 map[] [] 1 0 0 1",
			"z-full 3 worker:2 -1 map[team:video] [example.com/hold] 2 2 1 2",
		}
		if !slices.Equal(got, want) {
			t.Fatalf("got\n%s", strings.Join(got, "\n"))
		}
	}
	wantWhole()
	s := r.waitReason("Migrated", "Migrating") // The dead replica still leads.
	if got := fmt.Sprint(s.EncodingVersion, s.PersistedVersions, s.PersistedFields, s.OldestCompatibleRelease); got != fmt.Sprint(stable, []string{beta, stable}, []string{drainTimeout}, "1.2") {
		t.Errorf("the record says %s", got)
	}
	replicas, err := r.api.ServerReplicas().List(t.Context(), metav1.ListOptions{})
	f.check(err)
	if len(replicas.Items) != 2 || len(replicas.Items[0].Status.HostAPIs) == 0 || len(replicas.Items[1].Status.HostAPIs) == 0 {
		t.Errorf("the replicas are %+v", replicas.Items)
	}

	f.wantStoredAs("z-full", beta)
	f.check(errorOf(f.host.Etcd.Client.Revoke(t.Context(), member)))
	r.waitMigrated(stable)
	f.wantStoredAs("z-full", stable)
	wantWhole()
}
