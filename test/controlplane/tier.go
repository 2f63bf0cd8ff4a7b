package controlplane

import "slices"

// A build tag selects the tier. CONTRIBUTING.md says which command runs each.
const (
	quickTier = iota
	currentTier
	matrixTier
)

const (
	// Current is the Kubernetes of our own k8s.io modules. Without downloads it has to be compiled, so "make test"
	// leaves it out.
	Current = "1.37"
	// Newest is the latest Kubernetes. It has to be compiled too, so only the build tag "matrix" uses it.
	Newest = "1.38"
	// Matrix is true under the build tag "matrix", where a test may use any host and take as long as it needs.
	Matrix = tier == matrixTier
)

// Hosts returns the minors on which this tier runs a test: all but Current by default, only Current under the build tag
// "current", and all under "matrix".
func Hosts(minors ...string) []string {
	if Matrix {
		return minors
	}
	return slices.DeleteFunc(slices.Clone(minors), func(minor string) bool {
		return (minor == Current) != (tier == currentTier)
	})
}
