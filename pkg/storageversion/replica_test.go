package storageversion

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/server"
	serveroptions "k8s.io/apiserver/pkg/server/options"
	serverstorage "k8s.io/apiserver/pkg/server/storage"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/component-base/compatibility"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
)

// replica is one process's worth of the library. Its fields may be changed until it is built.
type replica struct {
	*fleet
	binary
	options     *Options
	etcdOptions *serveroptions.EtcdOptions
	factory     serverstorage.StorageFactory
	release     compatibility.MutableEffectiveVersion

	secureServing *server.SecureServingInfo
	adoptedIn     string

	config  *server.RecommendedConfig
	keeper  *Keeper
	store   storage.Interface
	gates   gatedKV
	serving chan struct{}
	cancel  context.CancelFunc
	exit    func() error
}

func (f *fleet) replica(release, minCompatibility string) *replica {
	return f.replicaOf(binaryOf(release), release, minCompatibility)
}

func (f *fleet) replicaOf(b binary, release, minCompatibility string) *replica {
	r := &replica{fleet: f, binary: b, options: &Options{Publishing: PublishOff}, serving: make(chan struct{})}
	r.release = compatibility.NewEffectiveVersionFromString(release, "", "")
	r.options.MinCompatibilityVersion = minCompatibility
	codec := serializer.NewCodecFactory(r.scheme).LegacyCodec(schema.GroupVersion{Group: testGroup, Version: r.configured})
	r.etcdOptions = serveroptions.NewEtcdOptions(storagebackend.NewDefaultConfig(f.prefix, codec))
	r.etcdOptions.StorageConfig.Transport.ServerList = f.etcd.Endpoints()
	r.etcdOptions.StorageConfig.CompactionInterval = 0
	r.etcdOptions.StorageConfig.Transformer = f.transformer
	return r
}

// start runs a replica with the default settings, and waits until it serves.
func (f *fleet) start(release, minCompatibility string) *replica {
	f.t.Helper()
	return f.replica(release, minCompatibility).run().waitServing()
}

// build does what a server does before it runs.
func (r *replica) build() error {
	if err := r.newKeeper(); err != nil {
		return err
	}
	var err error
	r.store, err = r.newStore("widgets")
	return err
}

func (r *replica) newKeeper() error {
	r.config = &server.RecommendedConfig{Config: server.Config{StorageInitializationTimeout: time.Hour, SecureServing: r.secureServing}}
	r.config.BuildHandlerChainFunc = func(api http.Handler, _ *server.Config) http.Handler { return api }
	if r.factory == nil {
		r.factory = &serveroptions.SimpleStorageFactory{StorageConfig: r.etcdOptions.StorageConfig}
	}
	r.config.RESTOptionsGetter = &serveroptions.StorageFactoryRestOptionsFactory{Options: *r.etcdOptions, StorageFactory: r.factory}
	api := API{History: r.history, Scheme: r.scheme, Component: "widgetry", Release: r.release, AdoptedIn: r.adoptedIn}
	api.Fields = map[schema.GroupKind][]Field{{Group: testGroup, Kind: "Widget"}: r.fields}
	var err error
	r.keeper, err = r.options.NewFromHistory(r.config, r.etcdOptions, api)
	if err != nil {
		return err
	}
	r.t.Cleanup(r.keeper.Close)
	r.gates.KV = r.keeper.etcd.Client.KV
	r.keeper.etcd.Client.KV = &r.gates
	return nil
}

// newStore does what a registry does.
func (r *replica) newStore(resource string) (storage.Interface, error) {
	return r.newStoreOf(resource, r.newOne, r.newList)
}

func (r *replica) newStoreOf(resource string, newOne, newList func() runtime.Object) (storage.Interface, error) {
	options, err := r.config.RESTOptionsGetter.GetRESTOptions(schema.GroupResource{Group: testGroup, Resource: resource}, newOne())
	if err != nil {
		return nil, err
	}
	store := &registry.Store{
		NewFunc: newOne, NewListFunc: newList,
		DefaultQualifiedResource:  schema.GroupResource{Group: testGroup, Resource: resource},
		SingularQualifiedResource: schema.GroupResource{Group: testGroup, Resource: "widget"},
		CreateStrategy:            clusterScoped{}, DeleteStrategy: r.scheme, TableConvertor: rest.NewDefaultTableConvertor(widgets),
	}
	options.CountMetricPollPeriod = 0
	if err := store.CompleteWithOptions(&generic.StoreOptions{RESTOptions: options}); err != nil {
		return nil, err
	}
	r.t.Cleanup(store.Destroy)
	return store.Storage.Storage, nil
}

type clusterScoped struct{ rest.RESTCreateStrategy }

func (clusterScoped) NamespaceScoped() bool { return false }

func (r *replica) run() *replica {
	r.t.Helper()
	if r.keeper == nil {
		r.check(r.build())
	}
	ctx, cancel := context.WithTimeout(r.t.Context(), testTimeout)
	r.cancel, r.exit = cancel, sync.OnceValue(func() error {
		return r.keeper.Run(ctx, func(ctx context.Context) error {
			close(r.serving)
			<-ctx.Done()
			return nil
		})
	})
	go r.exit() //nolint:errcheck // Later calls return the same error.
	r.t.Cleanup(func() { _ = r.exit() })
	return r
}

func (r *replica) served() bool {
	select {
	case <-r.serving:
		return true
	default:
		return false
	}
}

func (r *replica) waitServing() *replica {
	r.t.Helper()
	r.eventually("the replica serve", r.served)
	return r
}

func (r *replica) stop() {
	r.t.Helper()
	r.cancel()
	r.check(r.exit())
}

// wantRefusal waits for Run to fail with these words.
func (r *replica) wantRefusal(words ...string) {
	r.t.Helper()
	wantText(r.t, "the refusal", fmt.Sprint(r.exit()), words...)
}

// expire does what etcd does to a replica that stays paused or cut off. It cannot join again until the gate opens.
func (r *replica) expire() *gate {
	r.t.Helper()
	rejoin := r.holdBefore("members/")
	_, err := r.etcd.Revoke(r.t.Context(), clientv3.LeaseID(r.member().Lease))
	r.check(err)
	return rejoin
}

var widgets = schema.GroupResource{Group: testGroup, Resource: "widgets"}

// entry returns the record as the replica sees it.
func (r *replica) entry() record.Entry { return r.keeper.coordinator.View().Entries[widgets] }

func (r *replica) memberKey() string {
	v := r.keeper.coordinator.View()
	members := v.Members[testGroup]
	self := slices.IndexFunc(members, func(m record.Replica) bool { return v.Leads([]record.Replica{m}) })
	return r.root() + "members/" + members[self].Name
}

// member returns the replica's member key as etcd holds it.
func (r *replica) member() *mvccpb.KeyValue {
	response, err := r.etcd.Get(r.t.Context(), r.memberKey())
	r.check(err)
	return response.Kvs[0]
}

func storeKey(name string) string { return "/" + testGroup + "/widgets/" + name }

// create reads spec as a handler would, so an old release drops what it does not know.
func (r *replica) create(ctx context.Context, name, spec string) error {
	object := r.newOne()
	r.check(json.Unmarshal(fmt.Appendf(nil, `{"metadata":{"name":%q},"spec":%s}`, name, spec), object))
	return r.store.Create(ctx, storeKey(name), object, r.newOne(), 0)
}

func (r *replica) createMany(n int) {
	r.t.Helper()
	for i := range n {
		r.check(r.create(r.t.Context(), fmt.Sprintf("w%04d", i), `{"size":1}`))
	}
}

// patch merges JSON into the stored widget, after calling meanwhile in each attempt.
func (r *replica) patch(name, patch string, meanwhile ...func()) error {
	return r.store.GuaranteedUpdate(r.t.Context(), storeKey(name), r.newOne(), false, nil, func(object runtime.Object, _ storage.ResponseMeta) (runtime.Object, *uint64, error) {
		for _, f := range meanwhile {
			f()
		}
		return object, nil, json.Unmarshal([]byte(patch), object)
	}, nil)
}

func (r *replica) get(name string) error {
	return r.store.Get(r.t.Context(), storeKey(name), storage.GetOptions{}, r.newOne())
}

func (r *replica) remove(name string, opts storage.DeleteOptions) error {
	return r.store.Delete(r.t.Context(), storeKey(name), r.newOne(), nil, storage.ValidateAllObjectFunc, nil, opts)
}

// unreadable returns the options that delete an object which cannot be read. Their one field was renamed in v0.37.
func unreadable() (options storage.DeleteOptions) {
	reflect.ValueOf(&options).Elem().Field(0).SetBool(true)
	return options
}

// gate stops the first call that passes it, until it is opened.
type gate struct {
	fleet   *fleet
	key     string
	after   bool
	reached chan struct{}
	opened  chan struct{}
	once    sync.Once
}

func (f *fleet) newGate() *gate {
	return &gate{fleet: f, reached: make(chan struct{}), opened: make(chan struct{})}
}

func (g *gate) pass() {
	first := false
	g.once.Do(func() { first = true })
	if first {
		close(g.reached)
		select {
		case <-g.opened:
		case <-g.fleet.t.Context().Done():
		}
	}
}

func (g *gate) wait() {
	g.fleet.t.Helper()
	select {
	case <-g.reached:
	case <-time.After(testTimeout):
		g.fleet.t.Fatalf("nothing reached the gate at %q", g.key)
	}
}

func (g *gate) open() { close(g.opened) }

// holdBefore stops the replica's next transaction that writes a key with this in it, on its way to etcd.
func (r *replica) holdBefore(key string) *gate { return r.hold(key, false) }

// holdAfter stops the answer to it, on its way back.
func (r *replica) holdAfter(key string) *gate { return r.hold(key, true) }

func (r *replica) hold(key string, after bool) *gate {
	g := r.newGate()
	g.key, g.after = key, after
	r.gates.mu.Lock()
	defer r.gates.mu.Unlock()
	r.gates.gates = append(r.gates.gates, g)
	return g
}

type gatedKV struct {
	clientv3.KV
	mu    sync.Mutex
	gates []*gate
	// onRead, if set, sees each answer to a read, and may replace it with an error.
	onRead func(*clientv3.GetResponse) error
}

func (kv *gatedKV) Get(ctx context.Context, key string, opts ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	response, err := kv.KV.Get(ctx, key, opts...)
	if err == nil && kv.onRead != nil {
		err = kv.onRead(response)
	}
	return response, err
}

// Txn ignores the cancellation of ctx, because a request that was already sent can commit after its sender times out.
func (kv *gatedKV) Txn(ctx context.Context) clientv3.Txn {
	return &gatedTxn{Txn: kv.KV.Txn(context.WithoutCancel(ctx)), kv: kv}
}

type gatedTxn struct {
	clientv3.Txn
	kv  *gatedKV
	ops []clientv3.Op
}

func (t *gatedTxn) If(cmps ...clientv3.Cmp) clientv3.Txn { t.Txn.If(cmps...); return t }
func (t *gatedTxn) Then(ops ...clientv3.Op) clientv3.Txn { t.ops = ops; t.Txn.Then(ops...); return t }
func (t *gatedTxn) Else(ops ...clientv3.Op) clientv3.Txn { t.Txn.Else(ops...); return t }

func (t *gatedTxn) Commit() (*clientv3.TxnResponse, error) {
	t.kv.mu.Lock()
	gates := slices.Clone(t.kv.gates)
	t.kv.mu.Unlock()
	for _, g := range gates {
		if !slices.ContainsFunc(t.ops, func(op clientv3.Op) bool { return strings.Contains(string(op.KeyBytes()), g.key) }) {
			continue
		}
		if g.after {
			defer g.pass()
		} else {
			g.pass()
		}
	}
	return t.Txn.Commit()
}

// inBackground starts call, and returns the function that waits for its result.
func inBackground(call func() error) func() error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return func() error { return <-result }
}
