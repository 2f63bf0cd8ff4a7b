// Package storage tests the storage record with real replicas of mixed releases, real etcd and real hosts.
package storage
