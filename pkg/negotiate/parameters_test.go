package negotiate

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apiserver/pkg/util/compatibility"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/discovery"
)

// limitBy installs a policy that denies unless its ConfigMap parameter allows. Both arguments are fields in YAML.
func (h *fakeHost) limitBy(paramRef, policyFields string) {
	h.apply(policies, "limit", `spec: {paramKind: {apiVersion: v1, kind: ConfigMap}, `+policyFields+`
		matchConstraints: {}, validations: [{expression: "params.data.allow == 'yes'", message: over the limit}]}`)
	h.apply(bindings, "limit", `spec: {policyName: limit, paramRef: {`+paramRef+`}}`)
}

// grantingOnly forbids every request for ConfigMaps that lacks one of the parts.
func grantingOnly(parts ...string) func(*http.Request) (int, string) {
	return func(req *http.Request) (int, string) {
		lacks := func(part string) bool { return !strings.Contains(req.URL.RequestURI(), part) }
		if strings.Contains(req.URL.Path, configMaps) && slices.ContainsFunc(parts, lacks) {
			return http.StatusForbidden, "{}"
		}
		return 0, ""
	}
}

func TestNarrowestRoleIsEnough(t *testing.T) {
	const byName, byLabel = "fieldSelector=metadata.name%3Dlimit", "labelSelector=tier%3Da"
	const namedRule = "{apiGroups: [''], resources: [configmaps], resourceNames: ['limit'], verbs: [get, list, watch]}"
	const unnamedRule = "{apiGroups: [''], resources: [configmaps], verbs: [list, watch]}"
	for _, tc := range []struct{ paramRef, namespace, selector, rule string }{
		{"name: limit, namespace: other", "other", byName, namedRule},
		{"name: limit", "default", byName, namedRule},
		{"selector: {matchLabels: {tier: a}}, namespace: other", "other", byLabel, unnamedRule},
		{"selector: {matchLabels: {tier: a}}", "default", byLabel, unnamedRule},
	} {
		inBubble(t, tc.paramRef, func(t *testing.T) {
			h := newPolicyHost()
			set := func(name, tier, allow string) {
				const format = `metadata: {namespace: %s, labels: {tier: %s}}, data: {allow: %q}`
				h.apply(configMaps, name, fmt.Sprintf(format, tc.namespace, tier, allow))
			}
			set("limit", "a", "yes")
			set("unrelated", "b", "no")
			h.limitBy(tc.paramRef, "")
			h.fail(forbidding(configMaps))
			c := newChain(t, h)
			wantError(t, c.write(), tc.rule+" in the namespace "+tc.namespace)
			after(propagation)
			if s := c.status(configMaps); s.MissingRule != tc.rule || s.Namespace != tc.namespace || !s.BlocksWrites {
				t.Errorf("the status is %+v", s)
			}

			h.fail(grantingOnly("/namespaces/"+tc.namespace+"/configmaps?", tc.selector))
			after(propagation)
			must(t, c.write())
			if s := c.status(configMaps); s != (Status{}) {
				t.Errorf("with a Role, the status is %+v", s)
			}
			set("limit", "a", "no")
			after(propagation)
			wantError(t, c.write(), "over the limit")

			h.restart()
			after(time.Minute)
			wantError(t, c.write(), "over the limit")
		})
	}
}

func TestWatchOfOneNamespaceEndsWhenIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newPolicyHost()
		h.setLimit("no")
		h.limitBy("name: limit", "")
		h.fail(grantingOnly("/namespaces/default/"))
		c := newChain(t, h)
		if s := c.status(configMaps); s.State != Forbidden || s.BlocksWrites ||
			!strings.Contains(s.Reason, "each one") {
			t.Errorf("before any write, the status is %+v", s)
		}
		for range 2 {
			wantError(t, c.write(), "over the limit")
			after(propagation)
			if h.countWatches(configMaps) != 1 {
				t.Fatal("the namespace is not watched")
			}
			after(time.Hour + 2*time.Minute)
			before := h.count("/namespaces/default/configmaps")
			after(15 * time.Minute)
			if h.count("/namespaces/default/configmaps") > before {
				t.Fatal("the namespace is still watched")
			}
		}
	})
}

func TestNamespaceOfTheFirstWriteIsWatched(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newPolicyHost()
		h.setLimit("no")
		h.limitBy("name: limit", "")
		h.fail(grantingOnly("/namespaces/default/"))
		config := newConfig(h)
		config.ClientConfig.Wrap(delayRequests("/api/v1/configmaps", 2*propagation))
		c := newChainFor(t, h, config)
		wantError(t, c.write(), "over the limit")
		after(time.Minute)
		h.restart()
		wantError(t, c.write(), "over the limit")
	})
}

func TestWriteWaitsForASlowFirstList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newPolicyHost()
		h.setLimit("no")
		h.limitBy("name: limit", "failurePolicy: Ignore,")
		config := newConfig(h)
		config.ClientConfig.Wrap(delayRequests(configMaps, 3*time.Second))
		wantError(t, newChainFor(t, h, config).writeTo(gadgets), "over the limit")
	})
}

type roundTripperFunc func(*http.Request) (*http.Response, error)

func (f roundTripperFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// delayRequests delays each request whose URL contains the part.
func delayRequests(part string, delay time.Duration) func(http.RoundTripper) http.RoundTripper {
	return func(next http.RoundTripper) http.RoundTripper {
		return roundTripperFunc(func(req *http.Request) (*http.Response, error) {
			if strings.Contains(req.URL.RequestURI(), part) && !discovery.Pause(req.Context(), delay, nil) {
				return nil, req.Context().Err()
			}
			return next.RoundTrip(req)
		})
	}
}

func TestMatchConditionsComeBeforeAnUnreadableParameter(t *testing.T) {
	// Before v0.37, upstream converts the parameter before it evaluates anything, and so fails each condition.
	lazy := compatibility.DefaultBuildEffectiveVersion().BinaryVersion().Minor() >= 37
	for expression, excludes := range map[string]bool{
		"request.namespace == 'other'":                             lazy,
		"params.data.on == 'yes' && request.namespace == 'other'":  lazy,
		"request.namespace == 'default'":                           false,
		"params != null":                                           false,
		"params == null":                                           false,
		"has(params.data)":                                         false,
		"params.?data.hasValue()":                                  false,
		"request.namespace == 'other' || params.data.on == 'yes'":  false,
		"request.namespace == 'other' || has(variables.data.some)": false,
	} {
		for _, kind := range [][2]string{{policies, bindings}, {mutatingPolicies, mutatingBindings}} {
			inBubble(t, kind[0]+" "+expression, func(t *testing.T) {
				h := newPolicyHost()
				h.apply(kind[0], "a", fmt.Sprintf(`spec: {paramKind: {apiVersion: v1, kind: ConfigMap},
					variables: [{name: data, expression: params.data}],
					matchConstraints: {}, matchConditions: [{name: a, expression: %q}]}`, expression))
				h.apply(kind[1], "a", `spec: {policyName: a, paramRef: {name: limit, namespace: default}}`)
				h.fail(forbidding(configMaps))
				if err := newChain(t, h).write(); excludes {
					must(t, err)
				} else {
					wantError(t, err, "resources: [configmaps]")
				}
			})
		}
	}
}

func TestParamKindThatIsNotServedFailsAsOnTheHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newPolicyHost()
		h.apply(policies, "a", `spec: {paramKind: {apiVersion: example.com/v1, kind: Missing}, matchConstraints: {}}`)
		h.apply(bindings, "a", `spec: {policyName: a, matchResources: {`+rules("apps", "*")+`}}`)
		c := newChain(t, h)
		wantError(t, c.write(), "failed to find resource referenced by paramKind")
		if warnings := c.status(policies).Warnings; !strings.Contains(warnings, "cannot find its paramKind") {
			t.Errorf("the warnings are %q", warnings)
		}
	})
}

func TestStatusesOfParametersAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newPolicyHost()
		h.limitBy("name: limit, namespace: default", "")
		for i := range 80 {
			const format = `spec: {policyName: limit, validationActions: [Warn], paramRef: {name: p%d, namespace: a}}`
			h.apply(bindings, fmt.Sprint("a-", i), fmt.Sprintf(format, i))
		}
		h.fail(forbidding(configMaps))
		all := slices.DeleteFunc(newChain(t, h).n.Status(), func(s Status) bool { return !s.Parameter })
		if len(all) != 50 || !all[0].BlocksWrites {
			t.Errorf("got %d statuses, beginning with %+v", len(all), all[0])
		}
	})
}

func TestUnreadableParameter(t *testing.T) {
	const rule = "{apiGroups: [''], resources: [configmaps], resourceNames: ['limit'], verbs: [get, list, watch]}"
	for _, tc := range []struct {
		failurePolicy, action string
		refuses               bool
	}{{"Fail", "Warn", false}, {"Fail", "Audit", false}, {"Ignore", "Deny", false}, {"Fail", "Deny", true}} {
		for _, when := range []string{"from the start", "later"} {
			inBubble(t, fmt.Sprint(tc, " ", when), func(t *testing.T) {
				h := newPolicyHost()
				h.setLimit("yes")
				h.limit("*", tc.failurePolicy, tc.action, 40)
				if when != "later" {
					h.fail(forbidding(configMaps))
				}
				c := newChain(t, h)
				h.fail(forbidding(configMaps))
				for start := time.Now(); time.Since(start) < propagation; time.Sleep(20 * time.Millisecond) {
					if err := c.writeTo(gadgets); !tc.refuses {
						must(t, err)
					}
				}
				c.warnings = nil
				if err := c.write(); tc.refuses {
					wantError(t, err, rule)
				}
				if (len(c.warnings) > 0) != (tc.failurePolicy == "Ignore") {
					t.Errorf("the warnings are %q", c.warnings)
				}
				if s := c.status(configMaps); !s.Parameter || s.MissingRule != rule || s.BlocksWrites != tc.refuses {
					t.Errorf("the status is %+v", s)
				}
				must(t, c.n.tracker.Ready())

				h.setLimit("no")
				h.change(func() { h.fault = nil })
				after(propagation)
				if err := c.write(); (err != nil) != (tc.action == "Deny") || c.status(configMaps) != (Status{}) {
					t.Errorf("after the grant, got %v and %+v", err, c.status(configMaps))
				}
			})
		}
	}
	inBubble(t, "is forgotten with its policy", func(t *testing.T) {
		h := newPolicyHost()
		h.limit("*", "Fail", "Deny", 1)
		h.fail(forbidding(configMaps))
		c := newChain(t, h)
		h.remove(policies, "limit")
		after(2 * propagation)
		must(t, c.write())
		before := h.count(configMaps)
		after(time.Minute)
		if c.status(configMaps) != (Status{}) || h.count(configMaps) > before {
			t.Errorf("it is still read: %+v", c.status(configMaps))
		}
	})
}
