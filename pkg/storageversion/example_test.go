package storageversion_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/options"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/component-base/compatibility"

	"github.com/skewsafe/skewsafe/internal/server/embeddedetcd"
	"github.com/skewsafe/skewsafe/pkg/storageversion"
)

// history is what package storageversiontest generates. A real server embeds the file.
const history = `
1.0 add garden.example.com/v1 Plant
1.0 add garden.example.com/v1 Plant height int64
1.1 add garden.example.com/v1 Plant color string
`

// Release 1.1 adds the field color. While the server must stay compatible with 1.0, it does not store that field.
func Example() {
	etcdOptions, stopEtcd := startEtcd()
	defer stopEtcd()

	flags := pflag.NewFlagSet("garden", pflag.ExitOnError)
	storageOptions := storageversion.NewOptions()
	storageOptions.AddFlags(flags)
	storageOptions.AddMinCompatibilityFlag(flags) // A server on ServerRunOptions has this flag already.
	check(flags.Parse([]string{"--min-compatibility-version=garden=1.0"}))

	config := server.NewRecommendedConfig(codecs)
	check(etcdOptions.ApplyTo(&config.Config))
	keeper, err := storageOptions.NewFromHistory(config, etcdOptions, storageversion.API{
		History:   history,
		Scheme:    scheme,
		Component: "garden",
		Release:   compatibility.NewEffectiveVersionFromString("1.1", "", ""),
	})
	check(err)
	plants := newRegistry(config.RESTOptionsGetter)
	defer plants.Destroy()

	// A real server passes its PrepareRun().RunWithContext.
	check(keeper.Run(context.Background(), func(ctx context.Context) error {
		for _, plant := range []*Plant{
			{ObjectMeta: metav1.ObjectMeta{Name: "fern"}, Height: 3},
			{ObjectMeta: metav1.ObjectMeta{Name: "rose"}, Color: "red"},
		} {
			fmt.Println(plants.Storage.Create(ctx, "/garden.example.com/plants/"+plant.Name, plant, &Plant{}, 0, false))
		}
		return nil
	}))
	// Output:
	// <nil>
	// Plant.garden.example.com "rose" is invalid: color: Forbidden: a release before 1.1 would drop it: it can be set once every replica of the server runs with --min-compatibility-version=garden=1.1 or later
}

// The rest is what any server has: types, a scheme, a registry and an etcd.

type Plant struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Height            int64  `json:"height,omitempty"`
	Color             string `json:"color,omitempty"`
}

func (p *Plant) DeepCopyObject() runtime.Object {
	return &Plant{p.TypeMeta, *p.DeepCopy(), p.Height, p.Color}
}

type PlantList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Plant `json:"items"`
}

func (l *PlantList) DeepCopyObject() runtime.Object {
	return &PlantList{l.TypeMeta, l.ListMeta, slices.Clone(l.Items)}
}

var (
	v1     = schema.GroupVersion{Group: "garden.example.com", Version: "v1"}
	scheme = runtime.NewScheme()
	codecs = serializer.NewCodecFactory(scheme)
)

func init() { scheme.AddKnownTypes(v1, &Plant{}, &PlantList{}) }

type strategy struct{ rest.RESTCreateStrategy }

func (strategy) NamespaceScoped() bool { return false }

func newRegistry(getter generic.RESTOptionsGetter) *registry.Store {
	resource := v1.WithResource("plants").GroupResource()
	store := &registry.Store{
		NewFunc:                   func() runtime.Object { return &Plant{} },
		NewListFunc:               func() runtime.Object { return &PlantList{} },
		DefaultQualifiedResource:  resource,
		SingularQualifiedResource: v1.WithResource("plant").GroupResource(),
		CreateStrategy:            strategy{},
		DeleteStrategy:            scheme,
		TableConvertor:            rest.NewDefaultTableConvertor(resource),
	}
	check(store.CompleteWithOptions(&generic.StoreOptions{RESTOptions: getter}))
	return store
}

func startEtcd() (_ *options.EtcdOptions, stop func()) {
	dir, err := os.MkdirTemp("", "etcd")
	check(err)
	etcd, err := embeddedetcd.Start(context.Background(), dir)
	check(err)
	config := storagebackend.NewDefaultConfig("/registry", codecs.LegacyCodec(v1))
	config.Transport.ServerList = []string{etcd.Endpoint}
	return options.NewEtcdOptions(config), func() {
		etcd.Close()
		check(os.RemoveAll(dir))
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
