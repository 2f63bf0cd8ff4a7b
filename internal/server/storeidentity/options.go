// Package storeidentity ties an installation to its data, through a ConfigMap that outlives the installation.
//
// A server that starts on the wrong volume, etcd or prefix serves an API in which every object seems deleted, and the
// garbage collector then deletes whatever those objects own. A server that is installed again on its old data serves
// the objects of namespaces that were deleted in between, to whoever has those names now. The server refuses to start in
// both cases. It cannot hide such objects instead, because a 404 also starts garbage collection.
//
// A replica that is already serving exits only if its store is replaced. All replicas would see a new APIService at
// once, so exiting for that would be an outage. They record it, and log such objects.
package storeidentity

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	registryrest "k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	apiregistration "k8s.io/kube-aggregator/pkg/client/clientset_generated/clientset/typed/apiregistration/v1"

	"github.com/skewsafe/skewsafe/pkg/negotiate"
)

// Options configure the check.
type Options struct {
	// ConfigMap is the namespace/name of an existing ConfigMap. If it is empty, the default, nothing is checked.
	ConfigMap string
}

// AddFlags binds the options to flags.
func (o *Options) AddFlags(fs *pflag.FlagSet) {
	fs.StringVar(&o.ConfigMap, "store-identity-configmap", o.ConfigMap,
		"The namespace/name of an existing ConfigMap in which the server records which etcd data is its own. "+
			"It then refuses to serve from any other, and prints the command that accepts it.")
}

// Validate reports the settings that are invalid.
func (o *Options) Validate() []error {
	name := o.name()
	problems := len(validation.IsDNS1123Label(name.Namespace)) + len(validation.IsDNS1123Subdomain(name.Name))
	if o.ConfigMap != "" && problems > 0 {
		return []error{fmt.Errorf("--store-identity-configmap is %q: give a ConfigMap's namespace/name", o.ConfigMap)}
	}
	return nil
}

func (o *Options) name() types.NamespacedName {
	namespace, name, _ := strings.Cut(o.ConfigMap, "/")
	return types.NamespacedName{Namespace: namespace, Name: name}
}

// Store is the data that a server is about to serve.
type Store struct {
	// UIDs returns values that were written to the store once, and that its backups contain too. Any one of them
	// identifies the store. An empty store has none.
	UIDs func(context.Context) ([]types.UID, error)
	// Resources are the server's registries, by path.
	Resources map[string]registryrest.Storage
}

// New returns a Guard for a server that has APIServices for the given versions.
func (o *Options) New(
	host *rest.Config, negotiator *negotiate.Negotiator, store Store, versions ...schema.GroupVersion,
) (*Guard, error) {
	g := &Guard{store: store}
	if o.ConfigMap == "" {
		return g, nil
	}
	for _, gv := range versions {
		g.apiServiceNames = append(g.apiServiceNames, gv.Version+"."+gv.Group)
	}
	core, err := kubernetes.NewForConfig(host)
	if err != nil {
		return nil, err
	}
	registration, err := apiregistration.NewForConfig(host)
	if err != nil {
		return nil, err
	}
	g.record = &record{name: o.name(), client: core.CoreV1().ConfigMaps(o.name().Namespace)}
	g.namespaces = core.CoreV1().Namespaces()
	g.apiServices = registration.APIServices()
	return g, errors.Join(g.addConfigMapWatch(negotiator), g.addAPIServiceWatches(negotiator))
}
