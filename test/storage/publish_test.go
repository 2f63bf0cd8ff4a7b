package storage

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	hostv1alpha1 "k8s.io/api/apiserverinternal/v1alpha1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1beta1"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

const (
	hostObject  = "skewsafe.example.com.workerpools"
	collectorOn = "--feature-gates=StorageVersionAPI=true,APIServerIdentity=true"
)

// publishingFleet makes the test parallel, on a host of its own that serves StorageVersions.
func publishingFleet(t *testing.T, minor string, flags ...string) *fleet {
	t.Parallel()
	return fleetOn(t, controlplane.StartHost(t, minor, append(flags, "--runtime-config=internal.apiserver.k8s.io/v1alpha1=true")...))
}

// waitPublished waits until the host lists exactly the live replicas, this many, with this encoding.
func (r *replica) waitPublished(encoding string, replicas int) (entries []hostv1alpha1.ServerStorageVersion) {
	r.t.Helper()
	controlplane.Eventually(r.t, "the host to show "+encoding, func() error {
		object, err := r.host.Client.InternalV1alpha1().StorageVersions().Get(r.t.Context(), hostObject, metav1.GetOptions{})
		if err != nil {
			return err
		}
		entries = object.Status.StorageVersions
		if common := object.Status.CommonEncodingVersion; len(entries) != replicas || common == nil || *common != encoding {
			return fmt.Errorf("it shows %+v", entries)
		}
		for _, entry := range entries {
			live, err := r.api.ServerReplicas().Get(r.t.Context(), entry.APIServerID, metav1.GetOptions{})
			if err != nil {
				return err
			}
			i := slices.IndexFunc(live.Status.Resources, func(s v1beta1.ResourceSupport) bool { return s.Resource == "workerpools" })
			if entry.EncodingVersion != encoding || !slices.Equal(entry.DecodableVersions, live.Status.Resources[i].DecodableVersions) {
				return fmt.Errorf("%+v is not true of %+v", entry, live.Status)
			}
		}
		return nil
	})
	r.waitReason("Published", "Shown")
	return entries
}

// viaProxy starts a replica whose requests to the host pass through intercept, which forwards them by calling next.
func (f *fleet) viaProxy(intercept func(w http.ResponseWriter, r *http.Request, next http.Handler), flags ...string) *replica {
	proxy := controlplane.StartHTTPProxy(f.t, intercept, f.host)
	return f.startWith(controlplane.ServerOptions{HostURL: proxy.URL, Flags: flags})
}

func TestPublishedEntriesAreTrueAndGoWithTheirReplicas(t *testing.T) {
	f := publishingFleet(t, "1.34")
	old, current := f.start(emulate("1.0")), f.start(minimum("1.2"))
	if entries := current.waitPublished(beta, 2); len(entries[0].ServedVersions) != 1 || len(entries[1].ServedVersions) != 2 {
		t.Errorf("served versions: %+v", entries)
	}
	old.Kill()
	current.waitPublished(stable, 1)

	current.Stop(t)
	object, err := f.host.Client.InternalV1alpha1().StorageVersions().Get(t.Context(), hostObject, metav1.GetOptions{})
	f.check(err)
	if len(object.Status.StorageVersions) != 0 {
		t.Errorf("after the last shutdown: %+v", object.Status)
	}
}

func TestOvertakenPublisherCannotOverwriteItsSuccessor(t *testing.T) {
	f := publishingFleet(t, "1.28")
	var armed atomic.Bool
	reached, released, answer := make(chan struct{}), make(chan struct{}), make(chan int, 1)
	first := f.viaProxy(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method != http.MethodPut || !strings.Contains(r.URL.Path, hostObject) || !armed.CompareAndSwap(true, false) {
			next.ServeHTTP(w, r)
			return
		}
		late, err := detach(r)
		if err != nil {
			t.Error(err)
		}
		close(reached)
		select {
		case <-released:
		case <-t.Context().Done():
		}
		response := httptest.NewRecorder()
		next.ServeHTTP(response, late)
		answer <- response.Code
	}, emulate("1.0"))
	if entries := first.waitPublished(beta, 1); entries[0].ServedVersions != nil {
		t.Errorf("a host before 1.33 was told %v", entries[0].ServedVersions)
	}

	armed.Store(true)
	second := f.start(minimum("1.2"))
	<-reached // The first replica's update, which says v1beta1, is on its way.
	first.Kill()
	members, err := f.host.Etcd.Client.Get(t.Context(), f.recordKey("members/"), clientv3.WithFirstCreate()...)
	f.check(err)
	_, _ = f.host.Etcd.Client.Revoke(t.Context(), clientv3.LeaseID(members.Kvs[0].Lease)) // Only saves waiting for it.
	second.waitPublished(stable, 1)
	close(released)
	if code := <-answer; code != http.StatusConflict {
		t.Errorf("the late update got %d", code)
	}
	second.waitPublished(stable, 1)
}

// detach copies a request so that it outlives its sender.
func detach(r *http.Request) (*http.Request, error) {
	body, err := io.ReadAll(r.Body)
	late := r.Clone(context.Background())
	late.Body = io.NopCloser(bytes.NewReader(body))
	return late, err
}

func TestPublishingModes(t *testing.T) {
	f := publishingFleet(t, "1.34")
	var asked atomic.Int64
	var hostUnreachable atomic.Bool
	intercept := func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.Contains(r.URL.Path, "internal.apiserver.k8s.io") {
			if asked.Add(1); hostUnreachable.Load() {
				http.Error(w, "unreachable", http.StatusServiceUnavailable)
				return
			}
		}
		next.ServeHTTP(w, r)
	}

	off := f.viaProxy(intercept, "--storage-version-publishing=off", emulate("1.0"))
	off.create(newPool("off"))
	off.waitReason("Published", "Off")
	if asked.Load() != 0 {
		t.Errorf("off sent %d requests", asked.Load())
	}

	required := f.viaProxy(intercept, "--storage-version-publishing=required", minimum("1.2"))
	required.waitPublished(beta, 2)
	required.create(newPool("shown"))

	hostUnreachable.Store(true)
	off.Stop(t)
	required.waitRecord("the switch to v1", func(s status) bool { return s.EncodingVersion == stable })
	required.waitReason("Published", "HostUnavailable")
	err := required.api.RESTClient().Post().Namespace("default").Resource("workerpools").Body(newPool("held")).
		Timeout(3 * time.Second).MaxRetries(0).Do(t.Context()).Error()
	if !apierrors.IsServiceUnavailable(err) || f.raw(f.key("held")) != "" {
		t.Errorf("before the host shows v1: got %v", err)
	}
	f.wantStoredAs("shown", beta) // The migration waits too.

	hostUnreachable.Store(false)
	required.waitPublished(stable, 1)
	required.create(newPool("held"))
	required.waitMigrated(stable)
	required.Stop(t)

	role, err := f.host.Client.RbacV1().ClusterRoles().Get(t.Context(), "skewsafe:apiserver", metav1.GetOptions{})
	f.check(err)
	role.Rules = slices.DeleteFunc(role.Rules, func(rule rbacv1.PolicyRule) bool { return slices.Contains(rule.APIGroups, hostv1alpha1.GroupName) })
	f.check(errorOf(f.host.Client.RbacV1().ClusterRoles().Update(t.Context(), role, metav1.UpdateOptions{})))
	auto := f.start()
	f.wantText(fmt.Sprint(auto.waitReason("Published", "Forbidden").Conditions), "system:serviceaccount:skewsafe:apiserver", "storageversions")
	auto.create(newPool("auto"))
}

func TestCollectorErasesEntriesUnlessTheyHaveALease(t *testing.T) { testCollector(t, "1.34") }

func testCollector(t *testing.T, minor string) {
	f := publishingFleet(t, minor, collectorOn)
	f.host.StartControllerManager(t, collectorOn, "--controllers=storage-version-gc")
	versions := f.host.Client.InternalV1alpha1().StorageVersions()
	// When the storage version GC controller deletes this canary, it has seen everything that was published before.
	waitCollector := func() {
		canary, err := versions.Create(t.Context(), &hostv1alpha1.StorageVersion{ObjectMeta: metav1.ObjectMeta{Name: "example.com.canaries"}}, metav1.CreateOptions{})
		f.check(err)
		canary.Status.CommonEncodingVersion = new("example.com/v1")
		canary.Status.StorageVersions = []hostv1alpha1.ServerStorageVersion{{APIServerID: "nobody", EncodingVersion: "example.com/v1", DecodableVersions: []string{"example.com/v1"}}}
		f.check(errorOf(versions.UpdateStatus(t.Context(), canary, metav1.UpdateOptions{})))
		controlplane.Eventually(t, "the collector", func() error {
			if _, err := versions.Get(t.Context(), canary.Name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
				return fmt.Errorf("the canary lives: %w", err)
			}
			return nil
		})
	}
	waitCollector()

	bare := f.start()
	f.wantText(fmt.Sprint(bare.waitReason("Published", "Erased").Conditions), "--storage-version-lease")
	bare.create(newPool("p"))
	bare.Stop(t)

	f.host.ApplyFiles(t, "artifacts/components/storage-version-lease/rbac.yaml")
	first, second := f.start("--storage-version-lease"), f.start("--storage-version-lease")
	entries := second.waitPublished(stable, 2)
	waitCollector()
	object, err := versions.Get(t.Context(), hostObject, metav1.GetOptions{})
	f.check(err)
	if len(object.Status.StorageVersions) != 2 {
		t.Errorf("the collector left %+v", object.Status)
	}

	first.Stop(t)
	second.waitPublished(stable, 1)
	second.Stop(t)
	for _, entry := range entries {
		if _, err := f.host.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Get(t.Context(), entry.APIServerID, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			t.Errorf("the Lease of %s outlived it: %v", entry.APIServerID, err)
		}
	}
}
