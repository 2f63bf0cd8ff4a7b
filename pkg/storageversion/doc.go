// Package storageversion keeps an aggregated server's objects readable while replicas of different releases share
// one etcd, and after a rollback.
//
// # Concepts
//
// The schema history is a generated file. It says which release added and removed each version, field and enum value
// of the stored kinds, and what type each field has. Package storageversiontest generates it, and refuses a change that
// no rollback could survive.
//
// The minimum compatibility version is the oldest release that must be able to read what is stored. It is kept in etcd,
// and each rollout raises it to the release that the rollout replaces. Only a release that has been ready counts, on
// either side. --min-compatibility-version overrides it. Raising it to a release finalizes that release.
//
// What a release adds is gated until that release is finalized: a write that uses it gets 422. The values of the fields
// that a release removes are kept until then. [Gates] tell what clients can use now.
//
// Each resource has a storage record in etcd. It holds the storage version, and every version and field that stored
// objects may contain. Each write is an etcd transaction that is conditional on the record, so a slow replica cannot
// write an outdated storage version. Objects are migrated after each change, and a release that cannot read them
// refuses to start. [Status] shows the records, and the oldest release that is a safe rollback. That release can read,
// update and delete every stored object, and finds every value and field owner that it stored.
//
// # Use
//
// Generate the history in a test, and embed it. Call [Options.NewFromHistory] after the etcd and admission options have
// been applied, build the registries from the config's RESTOptionsGetter, and serve through [Keeper.Run].
// docs/storage-versions.md has the steps, the protocol and the limits.
//
// The package works with k8s.io/apiserver v0.36 to v0.38. With v0.38, build with -tags=k8s_v0_38.
package storageversion
