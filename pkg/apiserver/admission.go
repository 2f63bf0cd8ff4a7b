package apiserver

import (
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/server"
	serveroptions "k8s.io/apiserver/pkg/server/options"

	"github.com/skewsafe/skewsafe/internal/server/quota"
	"github.com/skewsafe/skewsafe/pkg/admission/classlimit"
	"github.com/skewsafe/skewsafe/pkg/negotiate"
)

// registerPlugins adds this server's admission plugins to the generic ones. kube-apiserver runs no admission for a
// request that it proxies to an aggregated server, so the server must run every plugin that it needs.
func registerPlugins(options *serveroptions.AdmissionOptions) {
	classlimit.Register(options.Plugins)
	quota.Register(options.Plugins)
	// ResourceQuota is last, so that a write which another plugin refuses uses no quota.
	options.RecommendedPluginOrder = append(options.RecommendedPluginOrder, classlimit.PluginName, quota.PluginName)
}

// addInitializers arranges for the plugins to get their dependencies when options is applied. The configuration for
// kube-apiserver does not exist before then.
func addInitializers(
	options *serveroptions.RecommendedOptions, negotiator *negotiate.Negotiator, own admission.PluginInitializer,
) {
	others := options.ExtraAdmissionInitializers
	options.ExtraAdmissionInitializers = func(config *server.RecommendedConfig) ([]admission.PluginInitializer, error) {
		initializers, err := others(config)
		return append(initializers, own, quota.NewInitializer(config.ClientConfig, negotiator)), err
	}
}
