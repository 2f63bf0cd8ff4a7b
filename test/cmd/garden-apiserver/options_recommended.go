//go:build !garden_third

package main

import (
	"errors"

	"github.com/spf13/pflag"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/options"
)

// run adds the component registry's flags.
var run = options.NewServerRunOptions()

func addFlags(flags *pflag.FlagSet) {
	recommended.Admission = nil
	recommended.Features.EnablePriorityAndFairness = false
	run.AddUniversalFlags(flags)
	recommended.AddFlags(flags)
}

func applyOptions(config *server.RecommendedConfig) error {
	return errors.Join(run.ApplyTo(&config.Config), recommended.ApplyTo(config))
}
