package negotiate

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/util/compatibility"
	"k8s.io/client-go/kubernetes/scheme"
)

// addTenant adds a binding of the policy "limit" for the objects with the label tenant=<index>, and a parameter that
// denies.
func (h *fakeHost) addTenant(index int, namespace string) {
	name := fmt.Sprint("tenant-", index)
	h.apply(configMaps, name, `metadata: {namespace: `+namespace+`}, data: {allow: "no"}`)
	const format = `spec: {policyName: limit, matchResources: {objectSelector: {matchLabels: {tenant: "%d"}}},
		paramRef: {name: %s, namespace: %s, parameterNotFoundAction: Allow}}`
	h.apply(bindings, name, fmt.Sprintf(format, index, name, namespace))
}

func newTenantHost(tenantCount, namespaceCount int) *fakeHost {
	h := newPolicyHost()
	h.limit("*", "Ignore", "Deny", 0)
	for i := range tenantCount {
		h.addTenant(i, fmt.Sprint("namespace-", i%namespaceCount))
	}
	return h
}

func (c *chain) writeAsTenant(index int) error {
	object := &corev1.Secret{}
	object.SetGroupVersionKind(gadgets.GroupVersion().WithKind("Gadget"))
	object.Labels = map[string]string{"tenant": fmt.Sprint(index)}
	return c.admit(object, gadgets, admission.NewObjectInterfacesFromScheme(scheme.Scheme))
}

func TestWatchesDependOnRBACAndNotOnBindings(t *testing.T) {
	const tenantCount = 300
	for _, tc := range []struct {
		grant, granted             string
		namespaceCount, watchCount int
	}{
		{"a ClusterRole", "/api/v1/configmaps", tenantCount, 1},
		{"a Role in each of 3 namespaces", "/namespaces/", 3, 3},
		{"a Role for each tenant", "/namespaces/", tenantCount, tenantCount},
		{"resourceNames", "fieldSelector", 1, tenantCount},
	} {
		for _, late := range []bool{false, true} {
			inBubble(t, fmt.Sprint(tc.grant, ", granted late: ", late), func(t *testing.T) {
				h := newTenantHost(tenantCount, tc.namespaceCount)
				h.fail(grantingOnly(tc.granted))
				if late {
					h.fail(forbidding(configMaps))
				}
				c := newChain(t, h)
				if late {
					after(time.Minute)
					before := h.count(configMaps)
					after(time.Minute)
					if sent := h.count(configMaps) - before; sent > 5*60 {
						t.Errorf("the server sent %d forbidden requests in a minute", sent)
					}
					must(t, c.writeAsTenant(0))
					h.change(func() { h.fault = grantingOnly(tc.granted) })
					after(propagation)
				}
				for i := 0; i < tenantCount; i += 7 {
					wantError(t, c.writeAsTenant(i), "over the limit")
				}

				after(3 * time.Minute)
				if got := h.countWatches(configMaps); got != tc.watchCount || c.status(configMaps) != (Status{}) {
					t.Errorf("got %d watches and the status %+v, want %d", got, c.status(configMaps), tc.watchCount)
				}
				h.restart()
				wantError(t, c.writeAsTenant(tenantCount-1), "over the limit")
			})
		}
	}
}

func TestParameterThatIsLoadingRefusesOnlyTheWritesThatNeedIt(t *testing.T) {
	// Before v0.37, upstream converts the parameter before it evaluates any matchCondition.
	lazy := compatibility.DefaultBuildEffectiveVersion().BinaryVersion().Minor() >= 37
	failDiscovery := func(req *http.Request) (int, string) {
		if req.URL.Path == "/api/v1" {
			return http.StatusServiceUnavailable, "{}"
		}
		return 0, ""
	}
	for name, fault := range map[string]func(*http.Request) (int, string){
		"429":             answering(configMaps, http.StatusTooManyRequests, "{}"),
		"503":             answering(configMaps, http.StatusServiceUnavailable, "{}"),
		"discovery fails": failDiscovery,
		"no response":     nil,
	} {
		for _, tc := range []struct {
			action, condition string
			refused           bool
		}{{"Deny", "true", true}, {"Deny", "false", !lazy}, {"Warn", "true", false}} {
			inBubble(t, fmt.Sprint(name, " ", tc), func(t *testing.T) {
				h := newPolicyHost()
				h.setLimit("no")
				h.limit("*", "Ignore", tc.action, 20)
				h.apply(policies, "limit", `spec: {failurePolicy: Ignore, paramKind: {apiVersion: v1, kind: ConfigMap},
					matchConstraints: {}, `+condition(tc.condition)+`, `+validation("params.data.allow == 'yes'")+`}`)
				h.fail(fault)
				config := newConfig(h)
				if fault == nil {
					config.ClientConfig.Wrap(delayRequests(configMaps, time.Hour))
				}
				c := newChainFor(t, h, config)
				must(t, c.n.tracker.Ready())

				start := time.Now()
				err := c.writeTo(gadgets)
				if tc.refused != apierrors.IsServiceUnavailable(err) || !tc.refused && err != nil {
					t.Fatalf("got %v", err)
				}
				if waited := time.Since(start); waited > propagation || tc.refused && waited < propagation {
					t.Errorf("the write waited for %s", waited)
				}
				if tc.refused && lazy && fault != nil {
					h.change(func() { h.fault = nil })
					wantError(t, c.writeTo(gadgets), "failed expression")
				}
			})
		}
	}
}

func TestParametersDoNotDelayReadiness(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newTenantHost(1, 1)
		config := newConfig(h)
		config.ClientConfig.Wrap(delayRequests(configMaps, time.Hour))
		c := startChain(t, h, config)
		after(time.Second)
		must(t, c.n.tracker.Ready())
		must(t, c.write())
	})
}

func TestNewBindingNeitherWaitsForNorInterruptsTheWideWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newTenantHost(1, 1)
		config := newConfig(h)
		config.ClientConfig.Wrap(delayRequests("/api/v1/configmaps?limit", 30*time.Second))
		c := newChainFor(t, h, config)
		after(6 * time.Minute)

		h.addTenant(1, "other")
		after(time.Second)
		wantError(t, c.writeAsTenant(1), "over the limit")
		h.apply(configMaps, "tenant-0", `metadata: {namespace: namespace-0}, data: {allow: "yes"}`)
		after(time.Second)
		must(t, c.writeAsTenant(0))

		after(time.Minute)
		if got := h.countWatches(configMaps); got != 1 {
			t.Errorf("got %d watches", got)
		}
		h.restart()
		wantError(t, c.writeAsTenant(1), "over the limit")
	})
}

func TestParameterFollowsItsLabels(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newPolicyHost()
		h.limitBy("selector: {matchLabels: {tier: a}}, parameterNotFoundAction: Allow", "")
		c := newChain(t, h)
		for _, tier := range strings.Fields("b a b a") {
			const format = `metadata: {namespace: default, labels: {tier: %s}}, data: {allow: "no"}`
			h.apply(configMaps, "limit", fmt.Sprintf(format, tier))
			after(propagation)
			if err := c.write(); (err != nil) != (tier == "a") {
				t.Errorf("with the label tier=%s, got %v", tier, err)
			}
		}
	})
}
