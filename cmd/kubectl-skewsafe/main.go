// Command kubectl-skewsafe is a kubectl plugin that diagnoses aggregated apiservers and shows the state of ours.
package main

import (
	"os"

	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/skewsafe/skewsafe/internal/tools/plugin"
)

func main() {
	os.Exit(plugin.Run(os.Args[1:], genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr}))
}
