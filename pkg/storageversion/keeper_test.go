package storageversion

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/goleak"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apiserver/pkg/server/egressselector"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/cacher"
)

func TestBadSettingsNameCauseAndCure(t *testing.T) {
	for want, change := range map[string]func(*replica){
		"use auto, required or off":               func(r *replica) { r.options.Publishing = "on" },
		"or 0 for no limit":                       func(r *replica) { r.options.MigrationQPS = -1 },
		"remove one of them":                      func(r *replica) { r.options.Lease = true },
		"has no kube-apiserver: set --kubeconfig": func(r *replica) { r.options.Publishing = PublishRequired },
		"keep all resources in one etcd":          func(r *replica) { r.etcdOptions.EtcdServersOverrides = []string{"g/r#http://127.0.0.1:1"} },
		"--etcd-certfile":                         func(r *replica) { r.etcdOptions.StorageConfig.Transport.TrustedCAFile = "/missing" },
		`AdoptedIn must be a release such as`:     func(r *replica) { r.adoptedIn = "soon" },
		`such as "1.2", not "1.0.3"`:              func(r *replica) { r.fields = []Field{{Path: "x", Since: "1.0.3"}} },
		"needs a Path and an InUse":               func(r *replica) { r.fields = []Field{{Path: "x", Since: "1.1"}} },
		"already gates spec.color":                func(r *replica) { r.fields = []Field{{Path: color, Since: "1.2", InUse: isGrey}} },
		`of "widgetry" must be a release such as`: func(r *replica) { r.options.MinCompatibilityVersion = "kube=1.1" },
		"needs a History, a Scheme":               func(r *replica) { r.scheme = nil },
		"neither JSON nor protobuf": func(r *replica) {
			codec := &r.etcdOptions.StorageConfig.Codec
			*codec = runtime.NewBase64Serializer(*codec, *codec)
		},
	} {
		t.Run(want, func(t *testing.T) {
			r := newFleet(t).replica("1.2", "1.1")
			change(r)
			wantText(t, "the error", fmt.Sprint(r.build()), want)
		})
	}
}

func TestWatchCacheFollowsTheEtcdOptions(t *testing.T) {
	f := newFleet(t)
	byDefault, off, offBySize := f.replica("1.1", "1.1"), f.replica("1.1", "1.1"), f.replica("1.1", "1.1")
	off.etcdOptions.EnableWatchCache = false
	offBySize.etcdOptions.WatchCacheSizes = []string{"widgets." + testGroup + "#0"}
	for i, r := range []*replica{byDefault, off, offBySize} {
		f.check(r.run().waitServing().create(t.Context(), fmt.Sprint(i), `{"size":1}`))
		if _, cached := r.store.(*cacher.CacheDelegator); cached != (r == byDefault) {
			t.Errorf("replica %d: cached is %t", i, cached)
		}
	}
}

func TestNewWatchElsewhereDoesNotHoldUpAList(t *testing.T) {
	f := newFleet(t)
	r := f.start("1.1", "1.1")
	f.eventually("readiness", func() bool { return r.keeper.checkReady(nil) == nil })
	// Like the record's watch on a quiet etcd, this one starts after the latest write.
	<-r.keeper.etcd.Client.Watch(clientv3.WithRequireLeader(t.Context()), f.root(), clientv3.WithRev(1<<40), clientv3.WithCreatedNotify())

	// Only a progress report can tell the cache of this revision, and such a list fails after 3 seconds without one.
	lists := func() bool {
		fresh := storage.ListOptions{ResourceVersion: fmt.Sprint(f.put(f.prefix+"/other", "")), Predicate: storage.Everything, Recursive: true}
		return r.store.GetList(t.Context(), storeKey(""), fresh, r.newList()) == nil
	}
	// The report that etcd sends unasked, every 5 seconds, could serve one of them.
	f.eventually("two lists in a row", func() bool { return !slices.Contains([]bool{lists(), lists()}, false) })
}

func TestReplicaStaysAMemberUntilServeReturns(t *testing.T) {
	f := newFleet(t)
	r := f.replica("1.1", "1.1")
	f.check(r.build())
	ctx, shutDown := context.WithCancel(t.Context())
	f.check(r.keeper.Run(ctx, func(ctx context.Context) error {
		shutDown()
		<-ctx.Done()
		return r.create(t.Context(), "last", `{"size":1}`)
	}))
	f.wantStored("last", stable)
}

func TestNothingLeaksAfterRun(t *testing.T) {
	f := &fleet{t: t, etcd: etcd, prefix: "/leaks"}
	f.put("/leaks/warm-up", "")
	before := goleak.IgnoreCurrent()
	r := f.start("1.1", "1.1")
	r.createMany(1)
	r.stop()
	f.wantNoLeaks(before)
}

func TestObjectTooLargeForEtcdGets413(t *testing.T) {
	f := newFleet(t)
	r := f.start("1.2", "1.2")
	for _, size := range []int{1_700_000, 2_500_000} { // Over etcd's limit, and over gRPC's.
		if err := r.create(t.Context(), "big", `{"color":"`+strings.Repeat("r", size)+`"}`); !apierrors.IsRequestEntityTooLargeError(err) {
			t.Errorf("%d bytes: got %v", size, err)
		}
	}
}

func TestEtcdIsReachedThroughTheEgressDialer(t *testing.T) {
	f := newFleet(t)
	r := f.replica("1.1", "1.1")
	transport := &r.etcdOptions.StorageConfig.Transport
	socket := strings.TrimPrefix(transport.ServerList[0], "unix://")
	transport.ServerList = []string{"http://127.0.0.1:1"} // Only the dialer knows the way.
	transport.EgressLookup = func(egressselector.NetworkContext) (utilnet.DialFunc, error) {
		return func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}, nil
	}
	r.run().waitServing().createMany(1)
	f.wantStored("w0000", stable)
}
