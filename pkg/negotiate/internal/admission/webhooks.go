package admission

import (
	"context"
	"fmt"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/generic"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/apis"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/proxy"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/tracker"
)

const webhookFormat = "webhook %q of %sWebhookConfiguration %q"

// rulesByWebhook maps a description of each webhook to its rules.
type rulesByWebhook = map[string][]admissionv1.RuleWithOperations

// followWebhooks feeds one of the webhook plugins, and returns its admit function with a gate in front. The plugins
// compile lazily, at the first write after a change, so a list is in effect as soon as it is in the informer.
func followWebhooks[T any, P pointer[T]](
	a *Admission, plugin *generic.Webhook, admit admitFunc, kind string, getRules func(P) rulesByWebhook,
) admitFunc {
	api := a.tracker.Add(apis.API{
		Group:    admissionv1.GroupName,
		Resource: strings.ToLower(kind) + "s",
		Kind:     kind,
		Versions: []string{"v1"},
	}, tracker.Input)
	reader := api.Open(tracker.AdmissionQuery)
	factory := a.newFactory()
	i := addInformer(factory, P(new(T)), newIndexer())
	plugin.SetExternalKubeInformerFactory(factory)
	changes := make(tracker.Wakeup, 1)
	store := &proxy.Store{Reader: reader, Objects: i.indexer, Decode: decodeInto[T, P], Listed: reader.Loaded}
	store.Changed = func(old, current runtime.Object) {
		i.notify(old, current)
		changes.Send()
	}
	go store.Follow(a.ctx, a.prober)

	go func() {
		for a.ctx.Err() == nil {
			scope, rescoped := a.served.get()
			var warnings []string
			for _, configuration := range contents[P](i.indexer) {
				for subject, rules := range getRules(configuration) {
					warnings = append(warnings, scope.unknownVersions(subject, rules)...)
				}
			}
			api.SetWarnings(warnings)
			changes.Wait(a.ctx, rescoped)
		}
	}()
	return func(ctx context.Context, attributes admission.Attributes, o admission.ObjectInterfaces) error {
		if err := await(ctx, reader.Check); err != nil {
			return err
		}
		return admit(ctx, attributes, a.unserved.addTo(o, attributes))
	}
}

func mutatingWebhookRules(configuration *admissionv1.MutatingWebhookConfiguration) rulesByWebhook {
	rules := rulesByWebhook{}
	for _, hook := range configuration.Webhooks {
		rules[fmt.Sprintf(webhookFormat, hook.Name, "Mutating", configuration.Name)] = hook.Rules
	}
	return rules
}

func validatingWebhookRules(configuration *admissionv1.ValidatingWebhookConfiguration) rulesByWebhook {
	rules := rulesByWebhook{}
	for _, hook := range configuration.Webhooks {
		rules[fmt.Sprintf(webhookFormat, hook.Name, "Validating", configuration.Name)] = hook.Rules
	}
	return rules
}
