package storageversion

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/server"
	serverstorage "k8s.io/apiserver/pkg/server/storage"
	servercompatibility "k8s.io/apiserver/pkg/util/compatibility"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
)

// useFactory gives the replica upstream's DefaultStorageFactory.
func (r *replica) useFactory() *serverstorage.DefaultStorageFactory {
	encodings := serverstorage.NewDefaultResourceEncodingConfig(r.scheme)
	r.check(r.scheme.SetVersionPriority(schema.GroupVersion{Group: testGroup, Version: "v1"}))
	enabled := serverstorage.NewResourceConfig()
	enabled.EnableVersions(schema.GroupVersion{Group: testGroup, Version: "v1"})
	prefixes := map[schema.GroupResource]string{widgets: testGroup + "/widgets"}
	factory := serverstorage.NewDefaultStorageFactory(r.etcdOptions.StorageConfig, runtime.ContentTypeJSON,
		serializer.NewCodecFactory(r.scheme), encodings, enabled, prefixes)
	r.factory = factory
	return factory
}

func TestUnsupportedSetupIsRefused(t *testing.T) {
	for words, build := range map[string]func(*replica) error{
		"the version of Kubernetes": func(r *replica) error {
			r.release = servercompatibility.DefaultBuildEffectiveVersion()
			return r.build()
		},
		"is later than this replica's release": func(r *replica) error {
			r.options.MinCompatibilityVersion = "1.5"
			return r.build()
		},
		"remove SetEtcdLocation": func(r *replica) error {
			r.useFactory().SetEtcdLocation(gadgets, append(etcd.Endpoints(), etcd.Endpoints()[0]+"/"))
			if err := r.build(); err != nil {
				return err
			}
			return errorOf(r.config.RESTOptionsGetter.GetRESTOptions(gadgets, r.newOne()))
		},
		"as cohabitating resources do": func(r *replica) error {
			r.useFactory().AddCohabitatingResources(widgets, gadgets)
			if err := r.build(); err != nil {
				return err
			}
			return errorOf(r.config.RESTOptionsGetter.GetRESTOptions(gadgets, r.newOne()))
		},
	} {
		t.Run(words, func(t *testing.T) {
			f := newFleet(t)
			b := binaryWith[oldSpec, none]()
			wantText(t, "the error", fmt.Sprint(build(f.replicaOf(b.released("1.0"), "1.0", "1.0"))), words)
		})
	}
}

func TestOwnReleaseMayHaveTheNumberOfKubernetes(t *testing.T) {
	number := record.ReleaseOf(servercompatibility.DefaultBuildEffectiveVersion().BinaryVersion()).String()
	newFleet(t).startOf(binaryWith[oldSpec, none]().released(number), number, number)
}

// kine answers reads, and rejects each transaction that is not one of kube-apiserver's.
type kine struct {
	etcdserverpb.UnimplementedKVServer
}

func (kine) Range(context.Context, *etcdserverpb.RangeRequest) (*etcdserverpb.RangeResponse, error) {
	return &etcdserverpb.RangeResponse{Header: &etcdserverpb.ResponseHeader{Revision: 1}}, nil
}

func (kine) Txn(context.Context, *etcdserverpb.TxnRequest) (*etcdserverpb.TxnResponse, error) {
	return nil, status.Error(codes.InvalidArgument, "etcdserver: unsupported operations in txn request")
}

func TestKineIsRefused(t *testing.T) {
	f := newFleet(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	f.check(err)
	server := grpc.NewServer()
	etcdserverpb.RegisterKVServer(server, kine{})
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	r := f.replica("1.1", "1.1")
	r.etcdOptions.StorageConfig.Transport.ServerList = []string{"http://" + listener.Addr().String()}
	r.etcdOptions.EnableWatchCache = false
	r.run().wantRefusal("kine", "real etcd")
}

func TestHistoryThatDiffersFromTheBinaryIsRefused(t *testing.T) {
	f := newFleet(t)
	old, current := twoReleases()
	stale := current
	stale.history = old.history
	wantText(t, "the error", fmt.Sprint(f.replicaOf(stale, "1.1", "1.0").build()),
		"1.1 add "+stable+" Widget spec.items[*].extra", "1.1 remove "+stable+" Widget spec.legacy", "UPDATE_SCHEMA_HISTORY=1 go test")
	wantText(t, "the error", fmt.Sprint(f.replicaOf(current, "1.0", "1.0").build()), "reaches release 1.1")
	stale.history = strings.ReplaceAll(current.history, " spec.size int64", " spec.size int32")
	wantText(t, "the error", fmt.Sprint(f.replicaOf(stale, "1.1", "1.0").build()), "spec.size changed from int32 to int64")
	stale.history = strings.ReplaceAll(current.history, " int64", "")
	wantText(t, "the error", fmt.Sprint(f.replicaOf(stale, "1.1", "1.0").build()), "lacks the types", "UPDATE_SCHEMA_HISTORY=1")
	stale.history = "# nothing yet"
	wantText(t, "the error", fmt.Sprint(f.replicaOf(stale, "1.1", "1.0").build()), "is empty")
}

func TestGroupMayHaveMoreResourcesThanATransactionHasComparisons(t *testing.T) {
	f := newFleet(t)
	r := f.replica("1.0", "1.0")
	r.etcdOptions.EnableWatchCache = false
	f.check(r.build())
	for i := range 130 {
		f.check(errorOf(r.newStore(fmt.Sprint("r", i))))
	}
	r.run().waitServing().createMany(1)
}

// serveDiscovery builds the replica's handler chain, around an API that lists these resources in every version.
func (r *replica) serveDiscovery(resources ...metav1.APIResource) http.Handler {
	chain := r.config.BuildHandlerChainFunc(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if strings.Count(request.URL.Path, "/") > 3 {
			http.NotFound(w, request)
			return
		}
		r.check(json.NewEncoder(w).Encode(metav1.APIResourceList{APIResources: resources}))
	}), &r.config.Config)
	return filters.WithRequestInfo(chain, server.NewRequestInfoResolver(&server.Config{}))
}

func TestKindWithoutARegistryIsRefusedIfClientsCanWriteIt(t *testing.T) {
	f := newFleet(t)
	serving := func(verb string) *replica {
		r := f.replicaOf(gadgetBinary(), "1.1", "1.1")
		f.check(r.build())
		r.serveDiscovery(metav1.APIResource{Name: "widgets", Kind: "Widget", Verbs: []string{"create"}},
			metav1.APIResource{Name: "gadgets", Kind: "Gadget", Verbs: []string{verb}})
		return r.run()
	}
	serving("list").waitServing().createMany(1)
	serving("create").wantRefusal("gadgets", "bypasses storageversion", "NotStored")
}

// changedOptions is a getter that a server has wrapped around the library's.
type changedOptions struct {
	generic.RESTOptionsGetter
	change func(*generic.RESTOptions)
}

func (c changedOptions) GetRESTOptions(id schema.GroupResource, example runtime.Object) (generic.RESTOptions, error) {
	options, err := c.RESTOptionsGetter.GetRESTOptions(id, example)
	c.change(&options)
	return options, err
}

func TestRegistryThatReplacesTheDecoratorOrTheCodecIsRefused(t *testing.T) {
	for name, change := range map[string]func(*replica, *generic.RESTOptions){
		"undecorated": func(_ *replica, o *generic.RESTOptions) { o.Decorator = generic.UndecoratedStorage },
		"stock cache": func(_ *replica, o *generic.RESTOptions) { o.Decorator = registry.StorageWithCacher() },
		"own codec":   func(r *replica, o *generic.RESTOptions) { o.StorageConfig.Codec = r.etcdOptions.StorageConfig.Codec },
	} {
		t.Run(name, func(t *testing.T) {
			r := newFleet(t).replica("1.1", "1.0")
			r.check(r.build()) // The registry of another version does go through the library.
			r.config.RESTOptionsGetter = changedOptions{r.config.RESTOptionsGetter, func(o *generic.RESTOptions) { change(r, o) }}
			wantText(t, "the error", fmt.Sprint(errorOf(r.newStore("widgets"))), "widgets", "bypasses storageversion")
		})
	}
}

func TestBadDetailsAndADamagedMemberHarmNothingElse(t *testing.T) {
	f := newFleet(t)
	r := f.replica("1.1", "1.1")
	f.check(r.build())
	r.keeper.SetDetails(json.RawMessage(`"good"`))
	r.keeper.SetDetails(json.RawMessage(`{`))
	r.keeper.SetDetails(json.RawMessage(`"` + strings.Repeat("x", 2<<20) + `"`))
	r.run().waitServing().createMany(1)
	f.put(f.root()+"members/stranger", "?")

	convert := func(member Replica) runtime.Object {
		return &widget[plainBeta]{ObjectMeta: member.ObjectMeta, Spec: plainBeta{Size: len(member.Details)}}
	}
	replicas := &registry.Store{
		NewFunc: r.newOne, NewListFunc: r.newList, DefaultQualifiedResource: gadgets, SingularQualifiedResource: gadgets,
		CreateStrategy: clusterScoped{}, DeleteStrategy: r.scheme, TableConvertor: rest.NewDefaultTableConvertor(gadgets),
	}
	f.check(replicas.CompleteWithOptions(&generic.StoreOptions{RESTOptions: r.keeper.Replicas(convert)}))
	defer replicas.Destroy()
	list, err := replicas.List(t.Context(), nil)
	f.check(err)
	wantText(t, "the list", jsonOf(list), `"name":"stranger"`, `"size":6`)
}
