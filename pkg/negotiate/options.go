package negotiate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apiserver/pkg/admission"
	genericapiserver "k8s.io/apiserver/pkg/server"
	genericoptions "k8s.io/apiserver/pkg/server/options"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/component-base/featuregate"

	hostadmission "github.com/skewsafe/skewsafe/pkg/negotiate/internal/admission"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/apis"
)

// resyncPeriod is the one that CoreAPIOptions gives its informers.
const resyncPeriod = 10 * time.Minute

// ApplyTo is ApplyToWithContext for a caller that has no context.
func (n *Negotiator) ApplyTo(
	options *genericoptions.RecommendedOptions, config *genericapiserver.RecommendedConfig,
) error {
	return n.ApplyToWithContext(context.Background(), options, config)
}

// ApplyToWithContext replaces options.ApplyTo(config), and does not modify options. It waits for kube-apiserver as
// ConnectWithContext does. It fails if kube-apiserver lacks a required API, or if the options disable a required
// feature.
func (n *Negotiator) ApplyToWithContext(
	ctx context.Context, options *genericoptions.RecommendedOptions, config *genericapiserver.RecommendedConfig,
) (err error) {
	fresh := n.prober == nil
	defer func() {
		if err != nil && fresh {
			n.Stop()
		}
	}()
	// Upstream has no hook between making the client for kube-apiserver and using it. So the client is made here,
	// after the tracer that it reports to, and upstream applies what remains.
	if err := options.EgressSelector.ApplyTo(&config.Config); err != nil {
		return err
	}
	if err := options.Traces.ApplyTo(config.EgressSelector, &config.Config); err != nil {
		return err
	}
	if err := options.CoreAPI.ApplyTo(config); err != nil {
		return err
	}
	if err := n.connect(ctx, config, options.Authentication); err != nil {
		return err
	}
	// Start discovery now, so that it runs while the remaining options generate keys.
	flowControl := config.FlowControl != nil || options.Features != nil && options.Features.EnablePriorityAndFairness
	if err := n.useFlowControl(flowControl); err != nil {
		return err
	}
	remaining := *options
	remaining.EgressSelector = nil
	remaining.Traces = nil
	remaining.CoreAPI = nil
	remaining.Admission = nil
	remaining.ExtraAdmissionInitializers = noInitializers
	if err := remaining.ApplyTo(config); err != nil {
		return err
	}
	initializers, err := options.ExtraAdmissionInitializers(config)
	if err != nil {
		return err
	}
	return n.ApplyAdmission(options.Admission, config, options.FeatureGate, initializers...)
}

func noInitializers(*genericapiserver.RecommendedConfig) ([]admission.PluginInitializer, error) {
	return nil, nil
}

// Connect is ConnectWithContext for a caller that has no context.
func (n *Negotiator) Connect(
	config *genericapiserver.RecommendedConfig, authentication *genericoptions.DelegatingAuthenticationOptions,
) error {
	return n.ConnectWithContext(context.Background(), config, authentication)
}

// ConnectWithContext is for a server that applies its options one by one. Call it once config.ClientConfig is set,
// usually by CoreAPIOptions.ApplyTo, and before the feature and admission options are applied. It adds negotiation to
// config.ClientConfig, and replaces config.SharedInformerFactory with a factory that uses it. Build all other clients
// and informer factories from config.ClientConfig afterwards.
//
// Pass the authentication options if they are applied later, and otherwise nil. If they are going to look up their
// configuration in the cluster, or if a feature is required, the call waits while kube-apiserver is unreachable. ctx
// ends that wait, and has no effect after the call returns.
func (n *Negotiator) ConnectWithContext(
	ctx context.Context,
	config *genericapiserver.RecommendedConfig,
	authentication *genericoptions.DelegatingAuthenticationOptions,
) error {
	const wrongOrder = "wrong order of calls: call Connect before %s, %s"
	switch {
	case config.ClientConfig == nil:
		return errors.New("wrong order of calls: call Connect after CoreAPIOptions.ApplyTo, or set ClientConfig first")
	case config.AdmissionControl != nil:
		return fmt.Errorf(wrongOrder, "admission is set up", "and use ApplyAdmission for that")
	case config.FlowControl != nil:
		return fmt.Errorf(wrongOrder, "FeatureOptions.ApplyTo", "whose informers would not negotiate")
	case config.Authentication.Authenticator != nil && looksUpInCluster(authentication):
		return fmt.Errorf(wrongOrder, "the authentication options are applied", "or pass nil for them")
	}
	return n.connect(ctx, config, authentication)
}

func (n *Negotiator) connect(
	ctx context.Context,
	config *genericapiserver.RecommendedConfig,
	authentication *genericoptions.DelegatingAuthenticationOptions,
) error {
	if err := n.wrap(ctx, config.ClientConfig, n.needsHostAtStart(authentication)); err != nil {
		return err
	}
	client, err := kubernetes.NewForConfig(config.ClientConfig)
	if err != nil {
		return err
	}
	n.replacedFactory = config.SharedInformerFactory
	n.factory = informers.NewSharedInformerFactory(client, resyncPeriod)
	config.SharedInformerFactory = n.factory
	return nil
}

// needsHostAtStart reports whether the server would exit if kube-apiserver were unreachable now. Any other server
// starts as it does without a Negotiator, and becomes ready later.
func (n *Negotiator) needsHostAtStart(authentication *genericoptions.DelegatingAuthenticationOptions) bool {
	return looksUpInCluster(authentication) || slices.ContainsFunc(slices.Collect(maps.Keys(n.modes)), n.requires)
}

// looksUpInCluster reports whether applying the options reads the ConfigMap extension-apiserver-authentication, and
// fails if it cannot.
func looksUpInCluster(o *genericoptions.DelegatingAuthenticationOptions) bool {
	if o == nil || o.SkipInClusterLookup || o.TolerateInClusterLookupFailure || o.RequestHeader.ClientCAFile != "" {
		return false
	}
	if o.RemoteKubeConfigFile != "" {
		return true
	}
	_, err := rest.InClusterConfig()
	return err == nil
}

// ApplyAdmission replaces options.ApplyTo, and does not modify options. Call it after Connect or Wrap, and
// after the authorization options are applied. The server's own plugins are initialized as usual, with
// config.SharedInformerFactory, clients built from config.ClientConfig, and the given initializers.
//
// It fails if a required feature's plugin is disabled.
func (n *Negotiator) ApplyAdmission(
	options *genericoptions.AdmissionOptions,
	config *genericapiserver.RecommendedConfig,
	features featuregate.FeatureGate,
	initializers ...admission.PluginInitializer,
) error {
	switch {
	case n.prober == nil || config.ClientConfig == nil:
		return errors.New("wrong order of calls: call Connect before ApplyAdmission, with the same config")
	case n.admission != nil:
		return errors.New("ApplyAdmission was already called, perhaps by ApplyTo: use one Negotiator for each server")
	case n.installed:
		return errors.New("wrong order of calls: call ApplyAdmission before the server is created, and Install after")
	}
	server := hostadmission.Server{Config: &config.Config, Initializers: initializers}
	gates, err := hostadmission.New(n.ctx, n.hostConfig, n.tracker, n.prober, n.schemas, server)
	if err != nil {
		return err
	}
	n.admission = gates
	if options != nil {
		kubeClient, kubeErr := kubernetes.NewForConfig(config.ClientConfig)
		dynamicClient, dynamicErr := dynamic.NewForConfig(config.ClientConfig)
		if err := errors.Join(kubeErr, dynamicErr); err != nil {
			return err
		}
		gated := *options
		gated.Decorators = slices.Concat(admission.Decorators{gates}, options.Decorators)
		initializers = slices.Concat(initializers, []admission.PluginInitializer{gates})
		if err := gated.ApplyTo(&config.Config, config.SharedInformerFactory, kubeClient, dynamicClient, features,
			config.EffectiveVersion, initializers...); err != nil {
			return err
		}
	}
	var errs []error
	for _, feature := range []string{apis.ValidatingPolicy, apis.MutatingPolicy} {
		if !gates.Enforces(feature) {
			const format = "the server's admission plugin %s is disabled, or off by a feature gate"
			errs = append(errs, n.disable(feature, fmt.Sprintf(format, hostadmission.PluginNames[feature])))
		}
	}
	return errors.Join(errs...)
}

// useFlowControl starts to negotiate flow control, or reports that the server has it switched off.
func (n *Negotiator) useFlowControl(enabled bool) error {
	if !enabled {
		return n.disable(apis.FlowControl, "the server has API Priority and Fairness switched off")
	}
	n.prober.Use(apis.FlowControl)
	return nil
}
