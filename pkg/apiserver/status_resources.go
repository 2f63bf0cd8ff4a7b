package apiserver

import (
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/skewsafe/skewsafe/internal/api"
	"github.com/skewsafe/skewsafe/pkg/registry/serverreplica"
	"github.com/skewsafe/skewsafe/pkg/registry/storagerecord"
	"github.com/skewsafe/skewsafe/pkg/storageversion"
)

// addStatusResources adds StorageRecord and ServerReplica, which show the Keeper's state to "kubectl get" and "kubectl
// wait". They are optional, because "kubectl skewsafe status" reads the same state from any server that has a Keeper.
func addStatusResources(storage map[string]rest.Storage, keeper *storageversion.Keeper) (err error) {
	if storage["storagerecords"], err = storagerecord.NewStorage(api.Scheme, keeper); err != nil {
		return err
	}
	storage["serverreplicas"], err = serverreplica.NewStorage(api.Scheme, keeper)
	return err
}
