package negotiate

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizerfactory"
	genericapiserver "k8s.io/apiserver/pkg/server"
	genericoptions "k8s.io/apiserver/pkg/server/options"
	"k8s.io/apiserver/pkg/util/compatibility"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/client-go/kubernetes/scheme"

	hostadmission "github.com/skewsafe/skewsafe/pkg/negotiate/internal/admission"
)

const (
	mutatingPolicies = "mutatingadmissionpolicies"
	mutatingBindings = "mutatingadmissionpolicybindings"
	// propagation is the documented delay between a change on the host and its effect on admission.
	propagation = 5 * time.Second
)

var (
	withPolicies = serving{policies: {"v1"}, bindings: {"v1"}, mutatingPolicies: {"v1"}, mutatingBindings: {"v1"}}
	// gadgets is what the chain's server serves.
	gadgets = schema.GroupVersionResource{Group: "example.com", Version: "v1beta1", Resource: "gadgets"}
)

// chain is upstream's default admission chain, set up by a Negotiator that reads from a fakeHost.
type chain struct {
	*fixture
	host     *fakeHost
	control  admission.Interface
	user     user.DefaultInfo
	warnings []string
}

func newConfig(h *fakeHost) *genericapiserver.RecommendedConfig {
	config := genericapiserver.NewRecommendedConfig(scheme.Codecs)
	config.ClientConfig = h.config()
	config.EffectiveVersion = compatibility.DefaultBuildEffectiveVersion()
	config.Authorization.Authorizer = authorizerfactory.NewAlwaysAllowAuthorizer()
	return config
}

func newPolicyHost() *fakeHost {
	h := newFakeHost(withPolicies)
	h.apply(namespaces, "default", `metadata: {labels: {team: a}}`)
	return h
}

func newChain(t *testing.T, h *fakeHost, flags ...string) *chain {
	return newChainFor(t, h, newConfig(h), flags...)
}

func newChainFor(t *testing.T, h *fakeHost, config *genericapiserver.RecommendedConfig, flags ...string) *chain {
	c := startChain(t, h, config, flags...)
	after(propagation)
	return c
}

// startChain does not wait for the chain to load anything.
func startChain(t *testing.T, h *fakeHost, config *genericapiserver.RecommendedConfig, flags ...string) *chain {
	n := parseFlags(t, New(), flags...)
	must(t, n.Connect(config, nil))
	must(t, n.ApplyAdmission(genericoptions.NewAdmissionOptions(), config, utilfeature.DefaultFeatureGate))
	// This is what Install arranges for a server.
	n.schemas.Serve(http.HandlerFunc(serveEmptySchemas))
	kinds := runtime.NewEquivalentResourceRegistry()
	kinds.RegisterKindFor(gadgets, "", gadgets.GroupVersion().WithKind("Gadget"))
	n.admission.SetServed(hostadmission.Resources{GroupVersions: []schema.GroupVersion{gadgets.GroupVersion()},
		Kinds: kinds})
	t.Cleanup(func() {
		n.Stop()
		after(time.Minute) // Upstream's goroutines end at their next tick.
	})
	return &chain{fixture: &fixture{T: t, n: n}, host: h, control: config.AdmissionControl}
}

func (c *chain) admit(object runtime.Object, resource schema.GroupVersionResource, o admission.ObjectInterfaces) error {
	a := admission.NewAttributesRecord(object, nil, resource.GroupVersion().WithKind("Gadget"), "default", "a",
		resource, "",
		admission.Create, &metav1.CreateOptions{}, false, &c.user)
	ctx := warning.WithWarningRecorder(context.Background(), c)
	if err := c.control.(admission.MutationInterface).Admit(ctx, a, o); err != nil {
		return err
	}
	return c.control.(admission.ValidationInterface).Validate(ctx, a, o)
}

func (c *chain) writeTo(resource schema.GroupVersionResource) error {
	object := &corev1.Secret{}
	object.SetGroupVersionKind(resource.GroupVersion().WithKind("Gadget"))
	return c.admit(object, resource, admission.NewObjectInterfacesFromScheme(scheme.Scheme))
}

// write fails the test if the answer takes any time on the fake clock.
func (c *chain) write() error {
	c.Helper()
	start := time.Now()
	err := c.writeTo(gadgets)
	if waited := time.Since(start); waited > 0 {
		c.Fatalf("the write waited for %s, and got %v", waited, err)
	}
	return err
}

func rules(group, version string) string {
	const format = `resourceRules: [{apiGroups: [%q], apiVersions: [%q], resources: ["*"], operations: ["*"]}]`
	return fmt.Sprintf(format, group, version)
}

// deny installs a policy that denies every write to a group.
func (h *fakeHost) deny(name, group string) {
	h.apply(policies, name, `spec: {matchConstraints: {`+rules(group, "*")+`}, validations: [{expression: "false"}]}`)
	h.apply(bindings, name, `spec: {policyName: `+name+`, validationActions: [Deny]}`)
}

// limit installs a policy whose parameter is the ConfigMap "limit", with a number of bindings.
func (h *fakeHost) limit(group, failurePolicy, action string, count int) {
	h.apply(policies, "limit", `spec: {failurePolicy: `+failurePolicy+`, paramKind: {apiVersion: v1, kind: ConfigMap},
		matchConstraints: {`+rules(group, "*")+`},
		validations: [{expression: "params.data.allow == 'yes'", message: over the limit}]}`)
	for i := range count {
		h.apply(bindings, fmt.Sprint("limit-", i), `spec: {policyName: limit, validationActions: [`+action+`],
			paramRef: {name: limit, parameterNotFoundAction: Allow}}`)
	}
}

func (h *fakeHost) setLimit(allow string) {
	h.apply(configMaps, "limit", `metadata: {namespace: default}, data: {allow: "`+allow+`"}`)
}

func forbidding(resource string) func(*http.Request) (int, string) {
	return answering("/"+resource, http.StatusForbidden, "{}")
}

// neverAdmitted retries a write every 20 ms, and wants nothing but 503 until it is denied with the text.
func (c *chain) neverAdmitted(text string) {
	c.Helper()
	for start := time.Now(); time.Since(start) <= propagation; time.Sleep(20 * time.Millisecond) {
		if err := c.writeTo(gadgets); !apierrors.IsServiceUnavailable(err) {
			wantError(c.T, err, text)
			return
		}
	}
	c.Fatalf("writes are still refused after %s: %+v", propagation, c.n.Status())
}

func inBubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}
