// Package version tells which build of this module a command comes from.
//
// This is not the API release in --emulated-version, nor what the server's /version returns.
package version

import "runtime/debug"

// release is set by the linker, in release builds.
var release string

// Get returns a version such as v1.3.0. The go command records it for "go install", and for a build in a git checkout.
// Any other build has the version "(devel)".
func Get() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
