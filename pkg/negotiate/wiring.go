package negotiate

import (
	"context"
	"errors"
	"fmt"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/client-go/informers"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/apis"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/tracker"
)

// informerStartLimit is how long after the server's start an informer must have sent its first request. That does not
// depend on kube-apiserver, which need not answer.
const informerStartLimit = 10 * time.Second

// serverFeatures says which parts of k8s.io/apiserver a server has enabled.
type serverFeatures struct{ flowControl, admission bool }

// featuresOf looks for the post-start hook that k8s.io/apiserver adds with each feature. A GenericAPIServer exposes
// nothing else about them, and the Negotiator never sees the configuration of an adapter or of a delegate.
func featuresOf(server *genericapiserver.GenericAPIServer) serverFeatures {
	hooks := server.PostStartHooks()
	var enabled serverFeatures
	_, enabled.flowControl = hooks["priority-and-fairness-config-consumer"]
	_, enabled.admission = hooks["start-apiserver-admission-initializer"]
	return enabled
}

// consumer is a part of the server that reads from kube-apiserver with informers that the server's own code gave it.
// If they bypass the Negotiator, /skewz would report what is not in effect.
type consumer struct {
	name string
	// resource and example identify an informer that the consumer always has.
	resource schema.GroupResource
	example  runtime.Object
	// apis are shown as Off until that informer has sent a request.
	apis []*tracker.API
	fix  string
}

func (c consumer) bypassError() error {
	return fmt.Errorf("%s does not read %s through the Negotiator, because its informer factory was built too early "+
		"or is never started: %s", c.name, c.resource, c.fix)
}

// checkWiring reports as Off the features that the server lacks, and returns the consumers that it has.
func (n *Negotiator) checkWiring(enabled serverFeatures) ([]consumer, error) {
	var consumers []consumer
	errs := []error{n.useFlowControl(enabled.flowControl)}
	if enabled.flowControl {
		consumers = append(consumers, consumer{
			name:     "API Priority and Fairness",
			resource: flowcontrolv1.Resource("flowschemas"),
			example:  &flowcontrolv1.FlowSchema{},
			apis:     n.apisOf(apis.FlowControl),
			fix: "call Connect first, and then pass config.SharedInformerFactory to Features.ApplyTo. " +
				"In an adapter, call WrapAdapter before Informers, Config and Server",
		})
	}
	switch {
	case !enabled.admission:
		errs = append(errs, n.disableAdmission(apis.ValidatingPolicy), n.disableAdmission(apis.MutatingPolicy))
	case n.admission == nil:
		consumers = append(consumers, n.stockAdmission()...)
	}
	for _, c := range consumers {
		if hasInformer(n.replacedFactory, c.example) && !hasInformer(n.factory, c.example) {
			errs = append(errs, c.bypassError())
		}
		for _, api := range c.apis {
			api.Disable(c.name + " has not yet requested it through the Negotiator")
		}
	}
	return consumers, errors.Join(errs...)
}

func (n *Negotiator) disableAdmission(feature string) error {
	if n.admission != nil && n.admission.Enforces(feature) {
		return errors.New("the server has no admission: create it from the configuration that ApplyAdmission was given")
	}
	return n.disable(feature, "the server has no admission")
}

// stockAdmission warns that admission was set up without ApplyAdmission, and returns its consumers.
func (n *Negotiator) stockAdmission() []consumer {
	const warning = "admission was set up without the Negotiator, so it does not fail closed, and the states of the " +
		"policy APIs may not be what is enforced: use ApplyAdmission or ApplyTo"
	n.apisOf(apis.ValidatingPolicy)[0].SetWarnings([]string{warning})

	const fix = "call Connect first, and then ApplyAdmission instead of Admission.ApplyTo"
	// Each of upstream's plugins has an informer on namespaces.
	consumers := []consumer{
		{name: "admission", resource: corev1.Resource("namespaces"), example: &corev1.Namespace{}, fix: fix},
	}
	for feature, policy := range map[string]runtime.Object{
		apis.ValidatingPolicy: &admissionv1.ValidatingAdmissionPolicy{},
		apis.MutatingPolicy:   &admissionv1.MutatingAdmissionPolicy{},
	} {
		if required := n.apisOf(feature); n.requires(feature) {
			consumers = append(consumers, consumer{
				name: "admission", resource: required[0].GroupResource(), example: policy, apis: required, fix: fix,
			})
		}
	}
	return consumers
}

// hasInformer reports whether a factory, which may be nil, has an informer for a type. The only way to ask adds the
// informer if it is missing. Without a constructor that panics, and leaves the factory unchanged.
func hasInformer(factory informers.SharedInformerFactory, example runtime.Object) bool {
	defer func() { _ = recover() }()
	return factory.InformerFor(example, nil) != nil
}

// awaitInformers fails unless each consumer's informer soon sends a request through the Negotiator. Nothing else shows
// whether a factory of the server's own was built before or after Connect.
func (n *Negotiator) awaitInformers(consumers []consumer) error {
	ctx, cancel := context.WithTimeout(n.ctx, informerStartLimit)
	defer cancel()
	var errs []error
	for _, c := range consumers {
		requested := func(context.Context) (bool, error) { return n.proxy.HasInformer(c.resource), nil }
		if wait.PollUntilContextCancel(ctx, 2*time.Millisecond, true, requested) != nil {
			errs = append(errs, c.bypassError())
			continue
		}
		for _, api := range c.apis {
			api.Disable("")
		}
	}
	if n.ctx.Err() != nil {
		return nil // The server is stopping, so its informers may never have started.
	}
	return errors.Join(errs...)
}
