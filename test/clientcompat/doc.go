// Package clientcompat tests pkg/clientcompat and examples/own-storage against a cluster's real clients.
package clientcompat
