package storageversion

import (
	"errors"
	"net/http"
	"os"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/healthz"
	serveroptions "k8s.io/apiserver/pkg/server/options"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/coordinator"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/migrate"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
)

// NewFromHistory changes config so that every resource of the history's groups is stored through the Keeper. It also
// adds a readiness check, the metrics and the storagestatus endpoint. Call it after the etcd options have been applied
// to config, and before the server and its registries are built. It does not wait for etcd.
//
// It fails if the Go types differ from the history, or if the server's set-up cannot give the library's guarantees.
func (o *Options) NewFromHistory(config *server.RecommendedConfig, etcd *serveroptions.EtcdOptions, api API,
) (*Keeper, error) {
	parsed, err := api.parse()
	if err != nil {
		return nil, err
	}
	if err := errors.Join(o.Validate()...); err != nil {
		return nil, err
	}
	if etcd == nil || config.RESTOptionsGetter == nil {
		return nil, errors.New("the server has no etcd storage: apply the etcd options before storageversion's")
	}
	if err := errors.Join(checkOverrides(etcd), checkRelease(api.Component, api.Release)); err != nil {
		return nil, err
	}
	compatibility, explicit, err := o.compatibility(api)
	if err != nil {
		return nil, err
	}
	cacheSizes, err := serveroptions.ParseWatchCacheSizes(etcd.WatchCacheSizes)
	if err != nil {
		return nil, err
	}
	k := &Keeper{options: *o}
	if config.ClientConfig == nil && o.Publishing == PublishAuto {
		k.options.Publishing = PublishOff
	}
	if k.options.Publishing != PublishOff {
		if k.host, err = newHostClient(config.ClientConfig); err != nil {
			return nil, err
		}
	}
	if k.etcd, err = coordinator.NewClient(etcd.StorageConfig); err != nil {
		return nil, err
	}

	k.coordinator = coordinator.New(k.etcd, newReplica(compatibility, explicit, k.options.Publishing), compatibility,
		record.Build{
			Release:   record.ReleaseOf(api.Release.BinaryVersion()),
			Digests:   parsed.history.Digests,
			Overrides: o.AcceptChangedTypes,
		})
	k.storage = &storageFactory{
		delegate:      config.RESTOptionsGetter,
		parsedAPI:     parsed,
		compatibility: compatibility,
		locations:     locations{servers: etcd.StorageConfig.Transport.ServerList},
		watchCache:    etcd.EnableWatchCache,
		cacheSizes:    cacheSizes,
		etcd:          k.etcd,
		coordinator:   k.coordinator,
		budget:        migrate.NewBudget(k.etcd, o.EtcdQuotaBytes),
		migrationQPS:  o.MigrationQPS,
	}
	k.Gates = o.bindGates(k.storage)
	k.install(&config.Config)
	return k, nil
}

func (k *Keeper) install(config *server.Config) {
	registerMetrics()
	k.serving = config.SecureServing
	k.warmBy.Store(new(time.Now().Add(config.StorageInitializationTimeout)))
	config.RESTOptionsGetter = k.storage
	config.AddReadyzChecks(healthz.NamedCheck("storage-version-"+k.storage.groups[0], k.checkReady))

	buildChain := config.BuildHandlerChainFunc
	config.BuildHandlerChainFunc = func(api http.Handler, c *server.Config) http.Handler {
		// The server reads AdmissionControl after this call, so admission options may be applied in any order.
		c.AdmissionControl = withDryRunCheck(c.AdmissionControl, k.storage, k.coordinator)
		k.routes = &routes{handler: api, scheme: k.storage.Scheme}
		peers := peerFilter{
			routes:  k.routes,
			groups:  k.storage.groups,
			release: k.storage.compatibility.Release,
			views:   k.coordinator,
		}
		return buildChain(k.withReadinessReport(k.withStatus(peers.wrap(api))), c)
	}
}

func newHostClient(config *rest.Config) (kubernetes.Interface, error) {
	if config == nil {
		return nil, errors.New("--storage-version-publishing is required, but the server has no kube-apiserver: " +
			"set --kubeconfig")
	}
	config = rest.CopyConfig(config)
	config.QPS = -1 // A publisher sends one request at a time, and few.
	return kubernetes.NewForConfig(config)
}

// newReplica picks a new name at each start, since replicas may share a host name and may change their release.
func newReplica(c record.Compatibility, explicitMinimum bool, publishing Publishing) record.Replica {
	host, err := os.Hostname()
	host, _, _ = strings.Cut(strings.ToLower(host), ".")
	if err != nil || len(validation.IsDNS1123Label(host)) > 0 {
		host = "replica"
	}
	source := record.MinimumFromEtcd
	if explicitMinimum {
		source = record.MinimumExplicit
	}
	name := host + "-" + rand.String(8)
	return record.Replica{
		ObjectMeta:             metav1.ObjectMeta{Name: name, UID: uuid.NewUUID(), CreationTimestamp: metav1.Now()},
		Release:                c.Release.String(),
		MinCompatibilitySource: source,
		Publishing:             string(publishing),
	}
}
