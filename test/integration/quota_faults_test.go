package integration

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/skewsafe/skewsafe/pkg/generated/clientset/versioned"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

const poolCount = "count/workerpools.skewsafe.example.com"

// quotaFixture is a host with no quota controller, so that only the servers change status.used.
type quotaFixture struct {
	t    *testing.T
	host *controlplane.Host
}

func newQuotaFixture(t *testing.T) quotaFixture {
	t.Parallel()
	return quotaFixture{t: t, host: controlplane.StartHost(t, "1.34")}
}

// createQuota creates a quota with no usage, and its namespace if that is missing.
func (f quotaFixture) createQuota(namespace, name string, hard int64) {
	f.t.Helper()
	ctx := f.t.Context()
	object := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}
	if _, err := f.host.Client.CoreV1().Namespaces().Create(ctx, object, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		must(f.t, err)
	}
	quotas := f.host.Client.CoreV1().ResourceQuotas(namespace)
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: name}}
	quota.Spec.Hard = corev1.ResourceList{poolCount: *resource.NewQuantity(hard, resource.DecimalSI)}
	quota, err := quotas.Create(ctx, quota, metav1.CreateOptions{})
	must(f.t, err)
	quota.Status.Hard = quota.Spec.Hard
	quota.Status.Used = corev1.ResourceList{poolCount: resource.MustParse("0")}
	_, err = quotas.UpdateStatus(ctx, quota, metav1.UpdateOptions{})
	must(f.t, err)
}

func (f quotaFixture) getUsage(namespace, name string) int64 {
	f.t.Helper()
	quota, err := f.host.Client.CoreV1().ResourceQuotas(namespace).Get(f.t.Context(), name, metav1.GetOptions{})
	must(f.t, err)
	used := quota.Status.Used[poolCount]
	return used.Value()
}

// newPoolCreator returns a function that creates a pool on one replica.
func (f quotaFixture) newPoolCreator(server *controlplane.Server) func(namespace string) error {
	client := versioned.NewForConfigOrDie(server.Config()).SkewsafeV1()
	return func(namespace string) error {
		_, err := client.WorkerPools(namespace).Create(f.t.Context(), newPool("pool-"+rand.String(10)), metav1.CreateOptions{})
		return err
	}
}

// waitForReadAccess waits until the host's authorizer gives the expected answer for the server.
func (f quotaFixture) waitForReadAccess(expected bool) {
	f.t.Helper()
	controlplane.Eventually(f.t, "the change of RBAC", func() error {
		_, err := f.host.TryKubectl(f.t, "", "get", "quota", "--as=system:serviceaccount:skewsafe:apiserver")
		if allowed := err == nil; allowed != expected {
			return fmt.Errorf("the server may list quotas: %t", allowed)
		}
		return nil
	})
}

func isQuotaExceeded(err error) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), "exceeded quota")
}

func TestQuotasAreListedAgainAfterHostRestore(t *testing.T) {
	f := newQuotaFixture(t)
	namespaceCount := 2
	if controlplane.Matrix {
		namespaceCount = 1000
	}
	for i := range namespaceCount {
		f.createQuota(fmt.Sprint("tenant-", i), "pools", 3)
	}
	embedded := "--embedded-etcd-dir=" + controlplane.TempDir(t) + "/etcd"
	create := f.newPoolCreator(f.host.StartServer(t, controlplane.ServerOptions{Flags: []string{embedded}}))
	restore := f.host.Backup(t)

	t.Log("After the backup, one quota fills up and another is used, at revisions that the restored host does not reach.")
	for range 2000 {
		_, err := f.host.Etcd.Client.Put(t.Context(), "/revision", "")
		must(t, err)
	}
	for _, namespace := range []string{"tenant-0", "tenant-0", "tenant-0", "tenant-1"} {
		must(t, create(namespace))
	}
	restore()

	start := time.Now()
	for _, namespace := range []string{"tenant-0", "tenant-1"} {
		controlplane.Eventually(t, "a create within the restored quota", func() error { return create(namespace) })
		if used := f.getUsage(namespace, "pools"); used != 1 {
			t.Errorf("status.used in %s is %d, want 1", namespace, used)
		}
	}
	f.createQuota("default", "new", 0)
	controlplane.Eventually(t, "the new quota to be enforced", func() error {
		if err := create("default"); !isQuotaExceeded(err) {
			return fmt.Errorf("the create returned %w", err)
		}
		return nil
	})
	t.Logf("%d quotas were up to date %s after the restore.", namespaceCount, time.Since(start))
}

func TestConcurrentCreatesOnThreeReplicasNeverConflict(t *testing.T) {
	const limit, clientsPerReplica, createsPerClient = 200, 4, 20
	f := newQuotaFixture(t)
	f.createQuota("default", "large", 100_000)
	f.createQuota("default", "small", limit)
	var creators []func(string) error
	for range 3 {
		creators = append(creators, f.newPoolCreator(f.host.StartServer(t, controlplane.ServerOptions{})))
	}
	var created atomic.Int64
	runClients := func(createCount int) {
		t.Helper()
		var clients errgroup.Group
		for i := range len(creators) * clientsPerReplica {
			clients.Go(func() error {
				for range createCount {
					if err := creators[i%len(creators)]("default"); err == nil {
						created.Add(1)
					} else if !isQuotaExceeded(err) {
						return err
					}
				}
				return nil
			})
		}
		must(t, clients.Wait())
	}

	t.Log("Below the limit, every create succeeds, and each quota counts it once.")
	runClients(createsPerClient / 2)
	expected := int64(len(creators) * clientsPerReplica * createsPerClient / 2)
	large, small := f.getUsage("default", "large"), f.getUsage("default", "small")
	if created.Load() != expected || large != expected || small != expected {
		t.Errorf("%d creates succeeded, and the quotas count %d and %d, want %d", created.Load(), large, small, expected)
	}

	t.Log("The clients reach the limit, and do not exceed it.")
	runClients(createsPerClient / 2)
	if used := f.getUsage("default", "small"); created.Load() != limit || used != limit {
		t.Errorf("%d creates succeeded, and status.used is %d, want %d", created.Load(), used, limit)
	}
}

func TestOnlyAMissingPermissionBypassesQuotas(t *testing.T) {
	f := newQuotaFixture(t)
	f.createQuota("full", "pools", 0)
	f.createQuota("available", "pools", 100)
	f.host.Kubectl(t, "delete", "clusterrolebinding", "skewsafe:resource-quota")
	f.waitForReadAccess(false)

	type interceptor func(w http.ResponseWriter, r *http.Request, next http.Handler)
	var mu sync.Mutex
	var current interceptor
	setInterceptor := func(intercept interceptor) {
		mu.Lock()
		defer mu.Unlock()
		current = intercept
	}
	forward := func(w http.ResponseWriter, r *http.Request, next http.Handler) { next.ServeHTTP(w, r) }
	setInterceptor(forward)
	proxy := controlplane.StartHTTPProxy(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		mu.Lock()
		intercept := current
		mu.Unlock()
		intercept(w, r, next)
	}, f.host)
	server := f.host.StartServer(t, controlplane.ServerOptions{HostURL: proxy.URL})
	server.AwaitLog(t, "quotas are not enforced")
	create := f.newPoolCreator(server)

	t.Log("A server that lacks the permission admits, also while its requests for quotas cannot be sent.")
	must(t, create("full"))
	setInterceptor(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.Contains(r.URL.Path, "/resourcequotas") {
			panic(http.ErrAbortHandler)
		}
		next.ServeHTTP(w, r)
	})
	must(t, create("full"))

	t.Log("After the grant, a create waits for a slow host, although the informer has no response yet.")
	informerBlocked, unblockInformer := make(chan struct{}), make(chan struct{})
	notifyBlocked := sync.OnceFunc(func() { close(informerBlocked) })
	setInterceptor(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.URL.Path == "/api/v1/resourcequotas" {
			notifyBlocked()
			select {
			case <-unblockInformer:
			case <-r.Context().Done():
			}
		} else if strings.Contains(r.URL.Path, "/resourcequotas") {
			time.Sleep(1500 * time.Millisecond) // the host's latency
		}
		next.ServeHTTP(w, r)
	})
	<-informerBlocked
	f.host.ApplyFiles(t, "artifacts/base/rbac.yaml")
	f.waitForReadAccess(true)
	if err := create("full"); !isQuotaExceeded(err) {
		t.Errorf("a create beyond the quota returned %v", err)
	}
	close(unblockInformer)

	t.Log("A host that refuses every write, as it does until it has loaded RBAC, is not a missing permission.")
	setInterceptor(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method != http.MethodGet {
			r.Header.Set("Impersonate-User", "nobody")
		}
		next.ServeHTTP(w, r)
	})
	if err := create("available"); !apierrors.IsServiceUnavailable(err) {
		t.Errorf("a create that cannot be counted returned %v, want 503", err)
	}

	t.Log("After a revocation, the cached quotas are no longer used.")
	setInterceptor(forward)
	f.host.Kubectl(t, "delete", "clusterrolebinding", "skewsafe:resource-quota")
	f.waitForReadAccess(false)
	proxy.CloseClientConnections()
	controlplane.Eventually(t, "a create without the permission", func() error { return create("full") })
}
