//go:build garden_third

package main

import (
	"errors"

	"github.com/spf13/pflag"
	"k8s.io/apiserver/pkg/server"
	servercompatibility "k8s.io/apiserver/pkg/util/compatibility"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
)

// Release 1.2 is wired as Karmada's servers are. It has its own --feature-gates, so the component registry's AddFlags
// would panic.
func addFlags(flags *pflag.FlagSet) {
	recommended.Etcd.AddFlags(flags)
	recommended.SecureServing.AddFlags(flags)
	recommended.Authentication.AddFlags(flags)
	recommended.Authorization.AddFlags(flags)
	recommended.CoreAPI.AddFlags(flags)
	utilfeature.DefaultMutableFeatureGate.AddFlag(flags)
	storageOptions.AddMinCompatibilityFlag(flags)
}

func applyOptions(config *server.RecommendedConfig) error {
	config.EffectiveVersion = servercompatibility.DefaultBuildEffectiveVersion()
	return errors.Join(
		recommended.Etcd.ApplyTo(&config.Config),
		recommended.SecureServing.ApplyTo(&config.SecureServing, &config.LoopbackClientConfig),
		recommended.Authentication.ApplyTo(&config.Authentication, config.SecureServing, nil),
		recommended.Authorization.ApplyTo(&config.Authorization),
		recommended.CoreAPI.ApplyTo(config),
	)
}
