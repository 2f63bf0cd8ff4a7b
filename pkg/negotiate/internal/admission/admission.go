// Package admission makes upstream's admission plugins enforce exactly the policies and webhooks that kube-apiserver
// has, or reject the write.
//
// Upstream's code matches, evaluates and dispatches. This package supplies it with the objects, so it knows which of
// them are in effect. A gate in front of each plugin admits a write only while that set is complete.
package admission

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/namespace/lifecycle"
	"k8s.io/apiserver/pkg/admission/plugin/policy/matching"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	mutatingwebhook "k8s.io/apiserver/pkg/admission/plugin/webhook/mutating"
	validatingwebhook "k8s.io/apiserver/pkg/admission/plugin/webhook/validating"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/apis"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/discovery"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/openapi"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/tracker"
)

const (
	// maxWait is how long a write waits for policies, parameters or webhooks to load before it gets a 503.
	maxWait      = 5 * time.Second
	pollInterval = 10 * time.Millisecond
)

// PluginNames has the policy plugin of each feature.
var PluginNames = map[string]string{
	apis.ValidatingPolicy: validating.PluginName,
	apis.MutatingPolicy:   mutating.PluginName,
}

// Server is the server whose admission chain is being set up.
type Server struct {
	// Config must have its authorizer. Its other fields are read when a write needs them.
	Config *genericapiserver.Config
	// Initializers are the server's own.
	Initializers admission.PluginInitializers
}

// Admission is both the last initializer and the first decorator of one admission chain.
type Admission struct {
	ctx     context.Context
	tracker *tracker.Tracker
	prober  *discovery.Prober
	schemas *openapi.Local
	server  Server

	kubeClient    kubernetes.Interface
	dynamicClient dynamic.Interface
	served        served
	unserved      unservedVersions
	namespaces    func() cache.Indexer
	// listTicks has a <-chan time.Time for each listClass.
	listTicks sync.Map

	// gated is written only while the chain is built.
	gated map[string]admission.Interface // by plugin name
}

// New returns an Admission that reads from kube-apiserver until ctx ends. The configuration must not be wrapped by
// a proxy.Proxy.
func New(
	ctx context.Context, config *rest.Config, t *tracker.Tracker, prober *discovery.Prober, schemas *openapi.Local,
	server Server,
) (*Admission, error) {
	a := &Admission{
		ctx:     ctx,
		tracker: t,
		prober:  prober,
		schemas: schemas,
		server:  server,
		gated:   map[string]admission.Interface{},
	}
	var err error
	// These clients have no rate limit, because a write is waiting for each of their requests.
	unlimited := rest.CopyConfig(config)
	unlimited.RateLimiter = nil
	unlimited.QPS = -1
	if a.kubeClient, err = kubernetes.NewForConfig(unlimited); err != nil {
		return nil, err
	}
	a.namespaces = sync.OnceValue(a.followNamespaces)
	a.dynamicClient, err = dynamic.NewForConfig(unlimited)
	return a, err
}

// Initialize replaces the informers that earlier initializers gave to upstream's plugins. It ignores other plugins.
func (a *Admission) Initialize(plugin admission.Interface) {
	switch plugin := plugin.(type) {
	case *lifecycle.Lifecycle:
		plugin.SetExternalKubeInformerFactory(a.newFactory())
	case *mutatingwebhook.Plugin:
		admit := followWebhooks(a, plugin.Webhook, plugin.Admit, "MutatingWebhookConfiguration", mutatingWebhookRules)
		a.gated[mutatingwebhook.PluginName] = mutatingGate{Interface: plugin, admit: admit}
	case *validatingwebhook.Plugin:
		const kind = "ValidatingWebhookConfiguration"
		validate := followWebhooks(a, plugin.Webhook, plugin.Validate, kind, validatingWebhookRules)
		a.gated[validatingwebhook.PluginName] = validatingGate{Interface: plugin, validate: validate}
	case *mutating.Plugin:
		if e := newEngine(a, plugin.Plugin, mutatingKind); e != nil {
			a.gated[mutating.PluginName] = mutatingGate{Interface: plugin, admit: mutateWith(plugin.Admit, e.dispatch)}
		}
	case *validating.Plugin:
		if e := newEngine(a, plugin.Plugin, validatingKind); e != nil {
			validate := a.server.validateWith(plugin.Validate, e.dispatch)
			a.gated[validating.PluginName] = validatingGate{Interface: plugin, validate: validate}
		}
	}
}

// Decorate puts the gate in front of a plugin that Initialize has seen.
func (a *Admission) Decorate(plugin admission.Interface, name string) admission.Interface {
	if gated := a.gated[name]; gated != nil {
		return gated
	}
	return plugin
}

// Enforces reports whether the chain has an enabled policy plugin for a feature.
func (a *Admission) Enforces(feature string) bool { return a.gated[PluginNames[feature]] != nil }

// SetServed records which resources the server serves. Policies are compiled only after this call or the first write.
func (a *Admission) SetServed(resources Resources) {
	a.served.set(resources, a.server.Config.Serializer)
}

// newFactory returns a private factory, so nothing here affects the server's own informers.
func (a *Admission) newFactory() informers.SharedInformerFactory {
	factory := informers.NewSharedInformerFactory(a.kubeClient, 0)
	addInformer(factory, &corev1.Namespace{}, a.namespaces())
	return factory
}

func (a *Admission) newMatcher() *matching.Matcher {
	return matching.NewMatcher(corelisters.NewNamespaceLister(a.namespaces()), a.kubeClient)
}

// admitFunc is a plugin's Admit or Validate method.
type admitFunc = func(context.Context, admission.Attributes, admission.ObjectInterfaces) error

type mutatingGate struct {
	admission.Interface
	admit admitFunc
}

func (g mutatingGate) Admit(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	return g.admit(ctx, a, o)
}

type validatingGate struct {
	admission.Interface
	validate admitFunc
}

func (g validatingGate) Validate(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	return g.validate(ctx, a, o)
}

// await blocks until check returns no reason to reject a write. It returns a 503 at once for a reason that is not
// transient, and after maxWait for one that is.
func await(ctx context.Context, check func() (reason string, transient bool)) error {
	for start := time.Now(); ; {
		reason, transient := check()
		if reason == "" {
			return nil
		}
		if !transient || time.Since(start) >= maxWait || !discovery.Pause(ctx, pollInterval, nil) {
			return newUnavailable(reason)
		}
	}
}

func newUnavailable(reason string) error {
	return apierrors.NewServiceUnavailable("writes are refused while admission policies cannot be enforced: " + reason)
}
