// Command fetch-hosts gets the kube-apiserver of each minor that it is given, or of all. Tests get what they need by
// themselves, but go test hides their progress.
package main

import (
	"os"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

func main() {
	minors := os.Args[1:]
	if len(minors) == 0 {
		minors = controlplane.Minors()
	}
	controlplane.Command(func(t controlplane.T) {
		for _, minor := range minors {
			controlplane.Binary(t, minor, "kube-apiserver")
		}
	})
}
