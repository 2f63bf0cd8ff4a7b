package apiserver

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/pflag"
	serveroptions "k8s.io/apiserver/pkg/server/options"
	"k8s.io/component-base/compatibility"

	"github.com/skewsafe/skewsafe/internal/api"
	"github.com/skewsafe/skewsafe/internal/server/servingcert"
	"github.com/skewsafe/skewsafe/internal/server/storeidentity"
	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe"
	"github.com/skewsafe/skewsafe/pkg/negotiate"
	"github.com/skewsafe/skewsafe/pkg/storageversion"
)

// Options are the settings of one server. Start from NewOptions, and set them through AddFlags or directly.
type Options struct {
	// ServerRun holds request limits, shutdown behaviour, feature gates and the emulated versions.
	ServerRun *serveroptions.ServerRunOptions
	// Recommended holds what any aggregated server needs: TLS, etcd, audit, admission, API Priority and Fairness,
	// and the delegation of authentication and authorization to kube-apiserver.
	Recommended *serveroptions.RecommendedOptions
	// Negotiator adapts the server to the API versions that kube-apiserver serves.
	Negotiator *negotiate.Negotiator
	// StorageVersion configures how replicas of different releases share etcd.
	StorageVersion *storageversion.Options
	// EmbeddedEtcdDir, if set, runs etcd inside the process with its data in this directory.
	EmbeddedEtcdDir string

	servingCert   *servingcert.Options
	storeIdentity storeidentity.Options
}

// NewOptions returns the defaults. Each Options configures one server, and a process may run several.
func NewOptions() *Options {
	// This codec selects JSON. It must be able to encode every kind, so it has the newest version. pkg/storageversion
	// chooses the version that is stored.
	codec := api.Codecs.LegacyCodec(api.Scheme.PrioritizedVersionsForGroup(skewsafe.GroupName)[0])
	o := &Options{
		ServerRun:      serveroptions.NewServerRunOptionsForComponent(compatibility.DefaultKubeComponent, newComponents()),
		Recommended:    serveroptions.NewRecommendedOptions(api.EtcdPrefix, codec),
		Negotiator:     negotiate.New(),
		StorageVersion: storageversion.NewOptions(),
		servingCert:    servingcert.NewOptions(),
	}
	registerPlugins(o.Recommended.Admission)
	// With upstream's default of zero, one open watch delays each shutdown by a minute.
	o.ServerRun.ShutdownWatchTerminationGracePeriod = 5 * time.Second
	return o
}

// AddFlags binds the options to flags.
func (o *Options) AddFlags(fs *pflag.FlagSet) {
	o.ServerRun.AddUniversalFlags(fs)
	o.Recommended.AddFlags(fs)
	o.Negotiator.AddFlags(fs)
	o.StorageVersion.AddFlags(fs)
	o.servingCert.AddFlags(fs)
	o.storeIdentity.AddFlags(fs)
	fs.StringVar(&o.EmbeddedEtcdDir, "embedded-etcd-dir", o.EmbeddedEtcdDir,
		"Store objects in an embedded etcd in this directory, in place of --etcd-servers. Only one replica can use it.")
}

// Complete puts the parsed versions and feature gates into effect. Call it before anything reads a feature gate.
func (o *Options) Complete() error {
	if err := o.ServerRun.ComponentGlobalsRegistry.Set(); err != nil {
		return fmt.Errorf("--emulated-version, --min-compatibility-version or --feature-gates: %w", err)
	}
	return nil
}

// Validate reports every invalid setting. It starts nothing.
func (o *Options) Validate() error {
	external := len(o.Recommended.Etcd.StorageConfig.Transport.ServerList) > 0
	embedded := o.EmbeddedEtcdDir != ""
	// There is no default: replicas that each fell back to a store of their own would split the data.
	if external == embedded {
		return errors.New("set exactly one of --etcd-servers (an etcd that all replicas share) " +
			"and --embedded-etcd-dir (a directory, for a single replica)")
	}
	recommended := *o.Recommended
	if embedded {
		etcd := *recommended.Etcd
		// A placeholder: the address is known only once it runs.
		etcd.StorageConfig.Transport.ServerList = []string{"embedded"}
		recommended.Etcd = &etcd
	}
	return errors.Join(slices.Concat(
		o.ServerRun.Validate(),
		recommended.Validate(),
		o.StorageVersion.Validate(),
		o.storeIdentity.Validate(),
		o.servingCert.Validate(o.Recommended.SecureServing.SecureServingOptions),
	)...)
}
