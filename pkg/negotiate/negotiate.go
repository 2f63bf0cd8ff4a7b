// Package negotiate lets an aggregated apiserver run behind a kube-apiserver (its host) of another version.
//
// k8s.io/apiserver reads API Priority and Fairness objects and admission policies from the host at v1, and never
// becomes ready if the host serves them only at an older version or not at all. A [Negotiator] discovers the version
// that the host serves and converts the objects, so that informers always see v1. It adapts without a restart when the
// host is upgraded, rolled back or restored from a backup.
//
// It also makes admission fail closed: a write is admitted only after all of the host's policies that could match it
// have been loaded and compiled. Policies that match only other servers' resources are never compiled.
//
// Every server calls [New], and [Negotiator.AddFlags] if it has flags. The rest depends on how it is wired:
//
//   - With RecommendedOptions: [Negotiator.ApplyTo] and [Negotiator.Install].
//   - With options applied one by one: [Negotiator.Connect], [Negotiator.ApplyAdmission] and [Negotiator.Install].
//   - With custom-metrics-apiserver's AdapterBase: [Negotiator.WrapAdapter] and [RunAdapter].
//
// ApplyTo, Connect and WrapAdapter may wait for kube-apiserver, and each has a variant with a context that ends the
// wait. The Negotiator itself runs until its server has answered its last request.
package negotiate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	_ "time/tzdata" // A policy may name a time zone, and a minimal image has no database of them.

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/rest"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/admission"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/apis"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/discovery"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/openapi"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/proxy"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/tracker"
)

// Negotiator negotiates the APIs of one server with one host. A process with several servers has one for each.
//
// Call the setup methods from one goroutine. Status, Changed and Stop are safe for concurrent use.
type Negotiator struct {
	// ctx lasts until the server has stopped.
	ctx    context.Context
	cancel context.CancelFunc
	// serving is true once the server has started. From then on, only its end stops the Negotiator.
	serving atomic.Bool

	tracker *tracker.Tracker
	schemas *openapi.Local
	modes   map[string]*mode // by feature
	err     error            // from a step that has no way to return it

	// These are nil until the step that sets them.
	hostConfig *rest.Config // as it was before it was wrapped
	prober     *discovery.Prober
	proxy      *proxy.Proxy
	admission  *admission.Admission
	installed  bool
	// factory is what Connect put into the configuration, and replacedFactory what it found there.
	factory, replacedFactory informers.SharedInformerFactory
}

// New returns a Negotiator for the APIs that k8s.io/apiserver depends on, and for any of the server's own.
func New(own ...API) *Negotiator {
	n := &Negotiator{tracker: &tracker.Tracker{OnChange: changeLog{}.record}, modes: map[string]*mode{}}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	n.schemas = openapi.NewLocal(n.ctx)
	for _, api := range apis.Builtin() {
		n.add(api)
	}
	for _, api := range own {
		if added := n.add(apis.API(api)); added != nil {
			added.Use()
		}
	}
	return n
}

func (n *Negotiator) add(api apis.API) *tracker.API {
	names := append([]string{api.Feature, api.Group, api.Resource, api.Kind}, api.Versions...)
	if len(api.Versions) == 0 || slices.Contains(names, "") {
		n.err = fmt.Errorf("dependent API %q needs a Feature, Group, Resource, Kind and Versions", api.GroupResource())
		return nil
	}
	if n.tracker.Lookup(api.GroupResource()) != nil {
		n.err = fmt.Errorf("dependent API %q is registered twice", api.GroupResource())
		return nil
	}
	if n.modes[api.Feature] == nil {
		n.modes[api.Feature] = new(mode(tracker.ModeAuto))
	}
	return n.tracker.Add(api, tracker.Negotiated)
}

// AddFlags adds a flag --negotiate-<feature> for each feature. Without it every mode is auto. Negotiators that are
// given the same flag set share its flags.
func (n *Negotiator) AddFlags(fs *pflag.FlagSet) {
	for feature, m := range n.modes {
		name := tracker.FlagName(feature)
		if existing := fs.Lookup(name); existing != nil {
			if shared, ok := existing.Value.(*mode); ok {
				n.modes[feature] = shared
				continue
			}
		}
		fs.Var(m, name, "How to use kube-apiserver's "+feature+" API: auto (use the preferred version among those "+
			"served, or run without it if none is), required (refuse to start without it) or off (never request it).")
	}
}

// SetMode does what the flag --negotiate-<feature> does, for a server without flags. The mode is "auto", "required" or
// "off". Call it before the Negotiator is given a client configuration.
func (n *Negotiator) SetMode(feature, mode string) error {
	switch {
	case n.modes[feature] == nil:
		return fmt.Errorf("there is no feature %q: see KnownAPIs", feature)
	case n.prober != nil:
		return errors.New("wrong order of calls: call SetMode before ApplyTo, Connect, Wrap or WrapAdapter")
	}
	return n.modes[feature].Set(mode)
}

// Stop releases a Negotiator whose server is not going to run, or that has no server. It interrupts any wait for
// kube-apiserver, and makes admission refuse writes.
//
// It does nothing once the server has started, because policies must apply throughout a graceful shutdown. The
// Negotiator then stops after the server's last request.
func (n *Negotiator) Stop() {
	if !n.serving.Load() {
		n.stop()
	}
}

func (n *Negotiator) stop() {
	n.tracker.Stop()
	n.cancel()
}

// Wrap adds negotiation to every client that is later built from config. Call it once, after flags are parsed. It calls
// kube-apiserver only if a feature is required, and fails if that feature's API is missing or forbidden.
//
// Wrap is enough for a program that only has informers. It does not guarantee any of these:
//
//   - That existing clients negotiate. CoreAPIOptions.ApplyTo builds the SharedInformerFactory at once, so a server
//     that calls Wrap after it fails to start. Use Connect.
//   - That admission fails closed. The plugins keep their last policies when a permission is revoked, admit writes
//     before they have compiled a new list, and compile every policy in the cluster. Use ApplyAdmission.
//   - That the server waits for a kube-apiserver that is unreachable at start. Use Connect.
func (n *Negotiator) Wrap(config *rest.Config) error {
	return n.wrap(context.Background(), config, false)
}

// InformerConfig returns a client configuration for informers on a resource that needs no negotiation. They list again
// whenever a watch breaks, as those of negotiated APIs do. An ordinary informer resumes the watch, and then receives
// no events from a kube-apiserver that was restored from a backup.
//
// Lists and watches of the resource block until they succeed, and affect neither readiness nor Status. onChange
// receives their state, which is Unknown, Native or Forbidden. It may receive one state repeatedly, and must not block.
func (n *Negotiator) InformerConfig(
	resource schema.GroupVersionResource, kind string, onChange func(State),
) (*rest.Config, error) {
	if n.prober == nil {
		return nil, errors.New("wrong order of calls: call ApplyTo, Connect, Wrap or WrapAdapter before InformerConfig")
	}
	private := &tracker.Tracker{OnChange: func(_, current tracker.Status) { onChange(State(current.State)) }}
	api := apis.API{Group: resource.Group, Resource: resource.Resource, Kind: kind, Versions: []string{resource.Version}}
	config := rest.CopyConfig(n.hostConfig)
	config.Wrap(n.proxy.WrapperFor(private.Add(api, tracker.Input)))
	return config, nil
}

// wrap uses ctx only while it waits.
func (n *Negotiator) wrap(ctx context.Context, config *rest.Config, waitForHost bool) error {
	switch {
	case n.err != nil:
		return n.err
	case config == nil:
		return errors.New("there is no client configuration for kube-apiserver: apply the CoreAPI options first")
	case n.prober != nil:
		return errors.New("the Negotiator is already connected: call one of ApplyTo, Connect, Wrap and " +
			"WrapAdapter, once, and use one Negotiator for each server")
	}
	prober, err := discovery.New(n.ctx, config, n.tracker.Negotiated())
	if err != nil {
		return err
	}
	var required []*tracker.API
	for _, api := range n.tracker.Negotiated() {
		api.SetMode(tracker.Mode(*n.modes[api.Feature]))
		if n.requires(api.Feature) {
			required = append(required, api)
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(n.ctx, cancel)()
	if waitForHost {
		if err := prober.WaitForHost(ctx); err != nil {
			return err
		}
	}
	if err := prober.CheckRequired(ctx, required); err != nil {
		return err
	}
	n.prober = prober
	n.hostConfig = rest.CopyConfig(config)
	exportMetrics(n.ctx, n.tracker)
	go prober.Run()
	n.proxy = proxy.New(n.ctx, n.tracker, prober)
	config.Wrap(n.proxy.WrapperFor(nil))
	return nil
}

func (n *Negotiator) requires(feature string) bool {
	return tracker.Mode(*n.modes[feature]) == tracker.ModeRequired
}

// apisOf returns a feature's APIs.
func (n *Negotiator) apisOf(feature string) []*tracker.API {
	return slices.DeleteFunc(n.tracker.Negotiated(), func(api *tracker.API) bool { return api.Feature != feature })
}

// disable reports a feature as Off because of the server's configuration. That is an error if it is required.
func (n *Negotiator) disable(feature, reason string) error {
	for _, api := range n.apisOf(feature) {
		api.Disable(reason)
	}
	if n.requires(feature) {
		flag := tracker.FlagName(feature)
		return fmt.Errorf("--%s is required, but %s: enable it, or set the flag to auto", flag, reason)
	}
	return nil
}

// mode is a tracker.Mode as a flag's value.
type mode tracker.Mode

func (m *mode) String() string { return string(*m) }

func (*mode) Type() string { return "mode" }

func (m *mode) Set(value string) error {
	switch tracker.Mode(value) {
	case tracker.ModeAuto, tracker.ModeRequired, tracker.ModeOff:
		*m = mode(value)
		return nil
	}
	return errors.New("must be auto, required or off")
}
