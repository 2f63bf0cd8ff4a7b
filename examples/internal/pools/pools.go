// Package pools holds the code that the example servers share. It does not use pkg/negotiate.
package pools

import (
	"net"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/options"

	"github.com/skewsafe/skewsafe/internal/api"
	v1 "github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1"
	"github.com/skewsafe/skewsafe/pkg/clientcompat"
	"github.com/skewsafe/skewsafe/pkg/registry/workerpool"
)

// NewOptions returns the default options.
func NewOptions() *options.RecommendedOptions {
	return options.NewRecommendedOptions(api.EtcdPrefix, api.Codecs.LegacyCodec(v1.SchemeGroupVersion))
}

// NewConfig returns a configuration to which the options have yet to be applied.
func NewConfig(o *options.RecommendedOptions) (*server.RecommendedConfig, error) {
	loopback := []net.IP{net.IPv4(127, 0, 0, 1)}
	if err := o.SecureServing.MaybeDefaultWithSelfSignedCerts("localhost", nil, loopback); err != nil {
		return nil, err
	}
	config := api.NewConfig()
	return config, options.NewServerRunOptions().ApplyTo(&config.Config)
}

// NewServer returns a server of WorkerPools.
func NewServer(name string, config *server.RecommendedConfig) (*server.GenericAPIServer, error) {
	if err := clientcompat.ApplyTo(&config.Config); err != nil {
		return nil, err
	}
	s, err := config.Complete().New(name, server.NewEmptyDelegate())
	if err != nil {
		return nil, err
	}
	storage, err := workerpool.NewStorage(api.Scheme, config.RESTOptionsGetter)
	if err != nil {
		return nil, err
	}
	return s, api.Install(s, storage, func(schema.GroupVersionResource) bool { return true })
}
