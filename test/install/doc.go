// Package install tests the manifests, the shared certificate and the kubectl plugin on real hosts, without containers.
package install
