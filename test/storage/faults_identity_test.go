package storage

import "github.com/skewsafe/skewsafe/test/controlplane"

// These rows concern the store's identity, which stock does not check. Each has a ConfigMap of its own.
func init() {
	faults = append(faults,
		fault{
			name:   "etcd was restored from a backup, under a server that checks its store's identity",
			inject: (*subject).restoreEtcdWithIdentity,
		},
		fault{
			name:      "The server starts on another store, after its ConfigMap was emptied",
			oursFlags: []string{identityFlag(emptiedConfigMap)},
			before:    (*subject).recordOtherStoreAndEmptyConfigMap,
			oursFails: everything,
			why: "Stock serves it, and the garbage collector deletes what the missing objects own. " +
				"Ours exits, and prints the command that accepts the store.",
		},
	)
}

const emptiedConfigMap = "emptied-store"

func (s *subject) restoreEtcdWithIdentity() {
	if !s.isStock() {
		s.Flags = append(s.Flags, s.installStoreIdentity("store-of-"+s.prefix[1:]))
		s.Restart(s.t)
		s.WaitReady(s.t)
	}
	s.restoreEtcd()
}

// recordOtherStoreAndEmptyConfigMap runs for stock and ours at once, so both record the same store.
func (s *subject) recordOtherStoreAndEmptyConfigMap() {
	other := s.start("--etcd-prefix=/"+emptiedConfigMap, s.installStoreIdentity(emptiedConfigMap))
	s.host.Kubectl(s.t, "wait", "--namespace=skewsafe", "configmap/"+emptiedConfigMap+"-backup", "--for=create",
		"--timeout="+controlplane.Timeout.String())
	other.Kill()
	s.host.Kubectl(s.t, "patch", "--namespace=skewsafe", "configmap", emptiedConfigMap, "--type=merge",
		`--patch={"data":null}`)
}
