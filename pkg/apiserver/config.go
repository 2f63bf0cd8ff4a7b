package apiserver

import (
	"context"
	"fmt"
	"net"

	"k8s.io/apiserver/pkg/server"
	"k8s.io/component-base/compatibility"

	"github.com/skewsafe/skewsafe/internal/api"
	"github.com/skewsafe/skewsafe/internal/server/embeddedetcd"
	"github.com/skewsafe/skewsafe/internal/server/loopback"
	"github.com/skewsafe/skewsafe/internal/server/storeidentity"
	"github.com/skewsafe/skewsafe/pkg/admission/initializer"
	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe"
	"github.com/skewsafe/skewsafe/pkg/clientcompat"
	"github.com/skewsafe/skewsafe/pkg/negotiate"
	"github.com/skewsafe/skewsafe/pkg/storageversion"
)

// Config holds the parts from which a Server is built. Get one from Options.Config.
type Config struct {
	// GenericConfig configures k8s.io/apiserver: the handler chain, authentication, admission and storage.
	GenericConfig *server.RecommendedConfig

	release    compatibility.EffectiveVersion
	negotiator *negotiate.Negotiator
	keeper     *storageversion.Keeper
	registries initializer.Registries
	identity   storeidentity.Options
	stopEtcd   func()
}

// Config opens the serving port, starts the embedded etcd if there is one, and connects to kube-apiserver.
// Call it once, after Complete and Validate. Server.Run releases all of these when it returns.
func (o *Options) Config(ctx context.Context) (*Config, error) {
	c := &Config{
		GenericConfig: api.NewConfig(),
		release:       o.ServerRun.ComponentGlobalsRegistry.EffectiveVersionFor(component),
		negotiator:    o.Negotiator,
		registries:    initializer.Registries{},
		identity:      o.storeIdentity,
		stopEtcd:      func() {},
	}
	if o.EmbeddedEtcdDir != "" {
		etcd, err := embeddedetcd.Start(ctx, o.EmbeddedEtcdDir)
		if err != nil {
			return nil, err
		}
		c.stopEtcd = etcd.Close
		o.Recommended.Etcd.StorageConfig.Transport.ServerList = []string{etcd.Endpoint}
	}
	if err := o.applyTo(ctx, c); err != nil {
		if serving := c.GenericConfig.SecureServing; serving != nil {
			_ = serving.Listener.Close()
		}
		o.Negotiator.Stop()
		c.stopEtcd()
		return nil, err
	}
	return c, nil
}

func (o *Options) applyTo(ctx context.Context, c *Config) error {
	generic := c.GenericConfig
	localIPs := []net.IP{net.IPv4(127, 0, 0, 1)}
	if err := o.Recommended.SecureServing.MaybeDefaultWithSelfSignedCerts("localhost", nil, localIPs); err != nil {
		return fmt.Errorf("creating a self-signed certificate in --cert-dir: %w", err)
	}
	if err := o.ServerRun.ApplyTo(&generic.Config); err != nil {
		return err
	}

	addInitializers(o.Recommended, o.Negotiator, initializer.New(c.registries, o.StorageVersion.Gates()))

	// This applies the serving options as upstream does, but with a loopback certificate that is quick to generate.
	if err := loopback.ApplyTo(o.Recommended.SecureServing, &generic.Config); err != nil {
		return err
	}
	remaining := *o.Recommended
	remaining.SecureServing = nil

	// This replaces remaining.ApplyTo(generic), whose informers request API versions that an older kube-apiserver
	// does not serve, so that the server never becomes ready. It waits while kube-apiserver is unreachable, until ctx
	// ends.
	if err := o.Negotiator.ApplyToWithContext(ctx, &remaining, generic); err != nil {
		return err
	}

	// kube-apiserver verifies our certificate against the CA in each APIService.
	if err := o.servingCert.ApplyTo(generic, api.Scheme.PrioritizedVersionsForGroup(skewsafe.GroupName)...); err != nil {
		return err
	}

	// This keeps the server from stalling the cluster's controllers if a resource is added whose storage cannot stream a
	// list, or whose types have no OpenAPI model name. api.Install makes the library's other call.
	if err := clientcompat.ApplyTo(&generic.Config); err != nil {
		return err
	}

	// This wraps generic.RESTOptionsGetter, so that no registry stores what another replica could not read.
	o.Recommended.Etcd.StorageConfig.Transport.TracerProvider = generic.TracerProvider
	var err error
	c.keeper, err = o.StorageVersion.NewFromHistory(generic, o.Recommended.Etcd, storedAPI(c.release))
	return err
}

// close releases what Options.Config opened.
func (c *Config) close() {
	c.keeper.Close()
	c.negotiator.Stop()
	c.stopEtcd()
}

// CompletedConfig is a Config with its defaults filled in. New is defined on this type so that callers cannot forget to
// call Complete.
type CompletedConfig struct {
	config  *Config
	generic server.CompletedConfig
}

// Complete fills in the fields that derive from others. Do not change c afterwards.
func (c *Config) Complete() CompletedConfig {
	return CompletedConfig{config: c, generic: c.GenericConfig.Complete()}
}
