// Package etcd tests the embedded etcd on real volumes that are too small, and the procedures for the three-member
// etcd. It runs on Linux, with the build tag "matrix". It mounts file systems in a user namespace, and needs root where
// the system forbids those to other users.
package etcd
