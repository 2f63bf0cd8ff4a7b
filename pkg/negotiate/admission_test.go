package negotiate

import (
	"maps"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/features"
	genericapiserver "k8s.io/apiserver/pkg/server"
	genericoptions "k8s.io/apiserver/pkg/server/options"
	utilfeature "k8s.io/apiserver/pkg/util/feature"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/state"
)

func TestNoWriteIsAdmittedBeforeANewListIsCompiled(t *testing.T) {
	for _, resource := range []string{policies, bindings} {
		inBubble(t, "after "+resource+" were forbidden", func(t *testing.T) {
			c := newChain(t, newPolicyHost())
			must(t, c.write())
			c.host.fail(forbidding(resource))
			after(propagation)
			wantError(t, c.write(), "resources: ["+resource+"]")
			if s := c.status(resource); !s.BlocksWrites || !strings.Contains(s.MissingRule, resource) {
				t.Errorf("the status is %+v", s)
			}
			must(t, c.n.tracker.Ready())
			c.host.deny("a", gadgets.Group)
			c.host.change(func() { c.host.fault = nil })
			c.neverAdmitted("denied request")
		})
	}
	inBubble(t, "after the API appeared", func(t *testing.T) {
		c := newChain(t, newPolicyHost())
		c.host.restart(serving{})
		after(state.AbsenceGrace + propagation)
		c.wantState(policies, Absent, "")
		must(t, c.write())
		c.host.deny("a", gadgets.Group)
		c.host.restart(withPolicies)
		for c.status(policies).State == Absent {
			<-c.n.Changed()
		}
		c.neverAdmitted("denied request")
	})
	inBubble(t, "after webhook configurations were forbidden", func(t *testing.T) {
		c := newChain(t, newPolicyHost())
		c.host.fail(forbidding(webhooks))
		after(propagation)
		wantError(t, c.write(), "resources: ["+webhooks+"]")
		c.host.apply(webhooks, "a", `webhooks: [{name: hook, namespaceSelector: {}, objectSelector: {},
			rules: [{apiGroups: ["*"], apiVersions: ["*"], resources: ["*"], operations: ["*"]}]}]`)
		c.host.change(func() { c.host.fault = nil })
		c.neverAdmitted(`failed calling webhook "hook"`)
	})
	inBubble(t, "at start", func(t *testing.T) {
		h := newPolicyHost()
		h.deny("a", gadgets.Group)
		h.restart()
		c := newChain(t, h)
		wantError(t, c.n.tracker.Ready(), "connection refused")
		h.restart(withPolicies)
		for c.n.tracker.Ready() != nil {
			time.Sleep(time.Millisecond)
		}
		wantError(t, c.write(), "denied request")
	})
	inBubble(t, "a required API that goes away refuses writes", func(t *testing.T) {
		c := newChain(t, newPolicyHost(), "--negotiate-validating-policy=required")
		c.host.restart(serving{})
		after(state.AbsenceGrace + propagation)
		wantError(t, c.write(), "is required")
		must(t, c.n.tracker.Ready())
	})
	inBubble(t, "an API that is off is ignored", func(t *testing.T) {
		h := newPolicyHost()
		h.deny("a", gadgets.Group)
		must(t, newChain(t, h, "--negotiate-validating-policy=off").write())
	})
}

func TestOutageShowsAsStaleAndRefusesNothing(t *testing.T) {
	for reason, begin := range map[string]func(*fakeHost){
		"connection refused":               func(h *fakeHost) { h.restart() },
		"rejects the server's credentials": func(h *fakeHost) { h.fail(answering("/", http.StatusUnauthorized, "{}")) },
		"503":                              func(h *fakeHost) { h.fail(answering("/", 503, "{}")) },
		"403":                              func(h *fakeHost) { h.fail(answering("/", http.StatusForbidden, "{}")) },
	} {
		inBubble(t, reason, func(t *testing.T) {
			h := newPolicyHost()
			h.limit("*", "Fail", "Deny", 1) // Its parameter is missing, which allows.
			c := newChain(t, h)
			began := time.Now()
			begin(h)
			after(20 * time.Second)
			must(t, c.write())
			for _, resource := range []string{policies, namespaces, webhooks, configMaps} {
				if s := c.status(resource); s.State != Native || !s.StaleSince.Equal(began) ||
					!strings.Contains(s.Reason, reason) {
					t.Errorf("%s: got %+v, want it stale since %s", resource, s, began)
				}
			}
			h.setLimit("no")
			h.change(func() { h.fault = nil })
			h.restart(withPolicies)
			after(propagation)
			wantError(t, c.write(), "over the limit")
			for _, s := range c.n.Status() {
				if !s.StaleSince.IsZero() {
					t.Errorf("still stale: %+v", s)
				}
			}
		})
	}
}

func TestRestoredHostReusesAResourceVersion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newPolicyHost()
		revision := h.revision
		h.apply(policies, "a", `spec: {matchConstraints: {}, validations: [{expression: "true"}]}`)
		h.apply(bindings, "a", `spec: {policyName: a}`)
		c := newChain(t, h)
		must(t, c.write())
		h.restart()
		h.change(func() { h.revision = revision })
		h.deny("a", gadgets.Group)
		h.restart(withPolicies)
		after(propagation)
		wantError(t, c.write(), "denied request")
	})
}

func TestRestoreUndoesAChangeThatWasWatched(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newPolicyHost()
		h.deny("a", gadgets.Group)
		backup := maps.Clone(h.objects[policies])
		c := newChain(t, h)
		h.deny("a", "apps")
		after(propagation)
		must(t, c.write())
		h.change(func() { h.objects[policies] = backup })
		h.restart(withPolicies)
		after(propagation)
		wantError(t, c.write(), "denied request")
	})
}

func TestPoliciesAreFilteredExactly(t *testing.T) {
	inBubble(t, "edits are followed", func(t *testing.T) {
		c := newChain(t, newPolicyHost())
		for _, group := range []string{"apps", gadgets.Group, "", "*", "apps"} {
			c.host.deny("a", group)
			after(propagation)
			if err := c.write(); (err != nil) != (group == gadgets.Group || group == "*") {
				t.Fatalf("with a policy on %q, got %v", group, err)
			}
		}
	})
	inBubble(t, "a policy about another group is not loaded until a write needs it", func(t *testing.T) {
		h := newPolicyHost()
		h.setLimit("no")
		h.limit("apps", "Fail", "Deny", 1)
		c := newChain(t, h)
		if h.count(configMaps) > 0 {
			t.Error("its parameters were read")
		}
		wantError(t, c.writeTo(schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: "things"}),
			"over the limit")
	})
	inBubble(t, "an equivalent resource in another group counts", func(t *testing.T) {
		h := newPolicyHost()
		h.apply(policies, "a", `spec: {matchConstraints: {matchPolicy: Equivalent, `+rules("old.example.com", "*")+`},
			validations: [{expression: "false"}]}`)
		h.apply(bindings, "a", `spec: {policyName: a}`)
		equivalents := runtime.NewEquivalentResourceRegistryWithIdentity(
			func(schema.GroupResource) string { return "same" })
		old := schema.GroupVersion{Group: "old.example.com", Version: "v1"}
		equivalents.RegisterKindFor(gadgets, "", gadgets.GroupVersion().WithKind("Gadget"))
		equivalents.RegisterKindFor(old.WithResource("gadgets"), "", old.WithKind("Gadget"))
		object := &corev1.Secret{}
		object.SetGroupVersionKind(old.WithKind("Gadget"))
		err := newChain(t, h).admit(object, gadgets,
			&admission.RuntimeObjectInterfaces{EquivalentResourceMapper: equivalents})
		wantError(t, err, "failed expression")
	})
}

func TestForbiddenNamespacesAreNotTakenFromTheCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newPolicyHost()
		h.apply(policies, "a", `spec: {matchConstraints: {namespaceSelector: {matchLabels: {team: b}}},
			validations: [{expression: "false"}]}`)
		h.apply(bindings, "a", `spec: {policyName: a}`)
		c := newChain(t, h)
		must(t, c.write())
		h.fail(answering("/namespaces?", http.StatusForbidden, "{}"))
		h.apply(namespaces, "default", `metadata: {labels: {team: b}}`)
		after(propagation)
		wantError(t, c.write(), "failed expression")
		h.fail(forbidding(namespaces))
		wantError(t, c.write(), "resources: [namespaces]")
	})
}

func TestRuleForAnUnknownVersionIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newPolicyHost()
		config := newConfig(h)
		config.Serializer = serializer.NewCodecFactory(gadgetInterfaces(t, "v1beta1").ObjectTyper.(*runtime.Scheme))
		c := newChainFor(t, h, config)
		for _, version := range []string{"v1", "v1beta1", "v2", "*"} {
			c.host.apply(policies, "a", `spec: {matchConstraints: {`+rules(gadgets.Group, version)+`}}`)
			c.host.apply(bindings, "a", `spec: {policyName: a}`)
			c.host.apply(webhooks, "a",
				`webhooks: [{name: hook, `+strings.Replace(rules("*", version), "resourceR", "r", 1)+`}]`)
			after(propagation)
			for _, resource := range []string{policies, webhooks} {
				warnings := c.status(resource).Warnings
				if strings.Contains(warnings, `"a" never matches`) != (version == "v2") {
					t.Errorf("%s at %s: the warnings are %q", resource, version, warnings)
				}
			}
		}
	})
}

func TestFeatureThatTheServerSwitchesOff(t *testing.T) {
	gatedOff := utilfeature.DefaultMutableFeatureGate.DeepCopy()
	must(t, gatedOff.SetFromMap(map[string]bool{string(features.MutatingAdmissionPolicy): false}))
	for name, apply := range map[string]func(*Negotiator, *genericapiserver.RecommendedConfig) error{
		"by a gate": func(n *Negotiator, config *genericapiserver.RecommendedConfig) error {
			return n.ApplyAdmission(genericoptions.NewAdmissionOptions(), config, gatedOff)
		},
		"by a flag": func(n *Negotiator, config *genericapiserver.RecommendedConfig) error {
			options := genericoptions.NewAdmissionOptions()
			options.DisablePlugins = []string{"MutatingAdmissionPolicy"}
			return n.ApplyAdmission(options, config, utilfeature.DefaultFeatureGate)
		},
	} {
		for _, mode := range []string{"auto", "required"} {
			inBubble(t, name+" in mode "+mode, func(t *testing.T) {
				f := &fixture{T: t, n: parseFlags(t, New())}
				must(t, f.n.SetMode("mutating-policy", mode))
				config := newConfig(newPolicyHost())
				must(t, f.n.Connect(config, nil))
				if err := apply(f.n, config); mode == "required" {
					wantError(t, err, "--negotiate-mutating-policy is required", "MutatingAdmissionPolicy is disabled")
				} else {
					must(t, err)
				}
				after(propagation)
				f.wantState(mutatingPolicies, Off, "")
				f.n.Stop()
				after(time.Minute)
			})
		}
	}
}
