package apiserver

import (
	"context"
	"encoding/json"
	"maps"

	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/server"

	"github.com/skewsafe/skewsafe/internal/api"
	"github.com/skewsafe/skewsafe/internal/server/drain"
	"github.com/skewsafe/skewsafe/internal/server/storeidentity"
	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe"
	"github.com/skewsafe/skewsafe/pkg/negotiate"
	"github.com/skewsafe/skewsafe/pkg/registry/workerclass"
	"github.com/skewsafe/skewsafe/pkg/registry/workerpool"
	"github.com/skewsafe/skewsafe/pkg/storageversion"
)

// Server serves the API group.
type Server struct {
	// GenericAPIServer accepts more API groups, handlers and hooks until Run is called.
	GenericAPIServer *server.GenericAPIServer

	config   *Config
	identity *storeidentity.Guard
}

// New builds a server with every resource installed. It serves nothing before Run.
func (c CompletedConfig) New() (_ *Server, err error) {
	defer func() {
		if err != nil {
			c.config.close()
		}
	}()
	// The delegate handles the paths that this server does not know. The empty one answers 404.
	genericServer, err := c.generic.New("skewsafe-apiserver", server.NewEmptyDelegate())
	if err != nil {
		return nil, err
	}
	storage, err := newStorage(c.generic.RESTOptionsGetter, c.config.keeper)
	if err != nil {
		return nil, err
	}
	maps.Copy(c.config.registries, storage)
	// Under --emulated-version the server leaves out the versions and resources that came later.
	if err := api.Install(genericServer, storage, c.config.keeper.Serves); err != nil {
		return nil, err
	}
	if err := c.config.negotiator.Install(genericServer); err != nil {
		return nil, err
	}
	store := storeidentity.Store{UIDs: c.config.keeper.RecordUIDs, Resources: storage}
	versions := api.Scheme.PrioritizedVersionsForGroup(skewsafe.GroupName)
	identity, err := c.config.identity.New(c.config.GenericConfig.ClientConfig, c.config.negotiator, store, versions...)
	if err != nil {
		return nil, err
	}
	return &Server{GenericAPIServer: genericServer, config: c.config, identity: identity}, nil
}

// newStorage returns the group's resources, by path. One storage serves every version of a resource, because the
// handlers convert to and from the internal types.
func newStorage(options generic.RESTOptionsGetter, keeper *storageversion.Keeper) (map[string]rest.Storage, error) {
	storage, err := workerpool.NewStorage(api.Scheme, options)
	if err != nil {
		return nil, err
	}
	if storage["workerclasses"], err = workerclass.NewStorage(api.Scheme, options); err != nil {
		return nil, err
	}
	if err := addStatusResources(storage, keeper); err != nil {
		return nil, err
	}
	return storage, nil
}

// Run serves until ctx ends and the requests in flight have finished. Call it once.
// If etcd holds another store, or one that this release cannot read, Run serves nothing and returns an error with
// recovery instructions.
func (s *Server) Run(ctx context.Context) error {
	defer s.config.close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// This comes first, because the Keeper would join the replicas of whichever store it finds.
	if err := s.identity.CheckStore(ctx); err != nil {
		return err
	}
	go showNegotiation(ctx, s.config.negotiator, s.config.keeper)
	return s.config.keeper.Run(ctx, func(ctx context.Context) error { return s.identity.Serve(ctx, s.serve) })
}

func (s *Server) serve(ctx context.Context) error {
	if err := drain.Install(ctx, s.GenericAPIServer); err != nil {
		return err
	}
	return s.GenericAPIServer.PrepareRun().RunWithContext(ctx)
}

// showNegotiation copies the Negotiator's status into this replica's details whenever it changes, until ctx ends.
func showNegotiation(ctx context.Context, host *negotiate.Negotiator, keeper *storageversion.Keeper) {
	for {
		changed := host.Changed()
		if details, err := json.Marshal(host.Status()); err == nil {
			keeper.SetDetails(details)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}
