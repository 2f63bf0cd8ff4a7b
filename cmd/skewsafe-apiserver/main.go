// Command skewsafe-apiserver is an aggregated apiserver that runs on old clusters, beside replicas of other releases.
package main

import (
	"os"
	_ "time/tzdata" // The image has no time zones, which admission policies can name.

	_ "golang.org/x/crypto/x509roots/fallback" // Nor has it CA certificates, which a webhook without a caBundle needs.
	"k8s.io/apiserver/pkg/server"
	"k8s.io/component-base/cli"

	"github.com/skewsafe/skewsafe/pkg/apiserver"
)

func main() {
	command := apiserver.NewCommand()
	command.SetContext(server.SetupSignalContext())
	os.Exit(cli.Run(command))
}
