package negotiate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/healthz"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/admission"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/openapi"
)

// Install adds the /skewz endpoint and the readiness check "host-apis" to server, rewrites its OpenAPI v2 document so
// that kube-apiserver 1.27 and older merge it correctly, and stops the Negotiator after the server's last request. Call
// it once, before PrepareRun. In a delegation chain, pass the outermost server.
//
// It fails if the Negotiator's methods were called in the wrong order, if the server has disabled a required feature,
// or if API Priority and Fairness or admission uses the informer factory that Connect replaced. A server that is run
// in spite of the error exits with it. So does one whose informers turn out to bypass the Negotiator in another way.
func (n *Negotiator) Install(server *genericapiserver.GenericAPIServer) error {
	if server == nil {
		return errors.New("wrong order of calls: create the server before Install")
	}
	consumers, err := n.install(server)
	hook := func(ctx genericapiserver.PostStartHookContext) error {
		if err != nil {
			return err
		}
		return n.start(ctx, server, consumers)
	}
	return cmp.Or(err, server.AddPostStartHook("negotiate-host-apis", hook))
}

func (n *Negotiator) install(server *genericapiserver.GenericAPIServer) ([]consumer, error) {
	switch {
	case n.err != nil:
		return nil, n.err
	case n.prober == nil:
		return nil, errors.New("wrong order of calls: call ApplyTo, Connect, Wrap or WrapAdapter before Install")
	case n.installed:
		return nil, errors.New("the Negotiator is already installed: call Install once, and use one for each server")
	}
	n.installed = true
	ready := healthz.NamedCheck("host-apis", func(*http.Request) error { return n.tracker.Ready() })
	if err := server.AddReadyzChecks(ready); err != nil {
		return nil, fmt.Errorf("wrong order of calls: call Install before PrepareRun: %w", err)
	}
	server.Handler.NonGoRestfulMux.HandleFunc("/skewz", n.serveStatus)
	server.RegisterDestroyFunc(n.stop)
	return n.checkWiring(featuresOf(server))
}

// start runs in a post-start hook, when the server's API groups and OpenAPI documents are all installed.
func (n *Negotiator) start(ctx context.Context, server *genericapiserver.GenericAPIServer, consumers []consumer) error {
	n.serving.Store(true)
	context.AfterFunc(ctx, func() {
		// The server has stopped accepting requests, but those in flight may still reach admission.
		server.NonLongRunningRequestWaitGroup.Wait()
		n.stop()
	})
	n.schemas.Serve(server.Handler.NonGoRestfulMux)
	if n.admission != nil {
		n.admission.SetServed(admission.Resources{
			GroupVersions: groupVersions(server.ListedPaths()),
			Kinds:         server.EquivalentResourceRegistry,
		})
	}
	openapi.InlineParameters(server)
	return n.awaitInformers(consumers)
}

// groupVersions picks out the paths /api/<version> and /apis/<group>/<version>.
func groupVersions(paths []string) []schema.GroupVersion {
	var all []schema.GroupVersion
	for _, path := range paths {
		switch parts := strings.Split(strings.Trim(path, "/"), "/"); {
		case len(parts) == 2 && parts[0] == "api":
			all = append(all, schema.GroupVersion{Version: parts[1]})
		case len(parts) == 3 && parts[0] == "apis":
			all = append(all, schema.GroupVersion{Group: parts[1], Version: parts[2]})
		}
	}
	return all
}
