// Package behavior judges an aggregated server by what it does: it accepts a write, a FlowSchema classifies a request,
// a policy denies or mutates. Each check installs what it needs on the host, at the version that the host serves.
package behavior

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"
	"strings"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

// Resource is a namespaced resource of an aggregated server.
type Resource struct {
	Group, Version, Name, Kind string
	// Spec is that of a valid object, as JSON.
	Spec string
}

// The resources of our server and of upstream's sample-apiserver.
var (
	WorkerPools = Resource{"skewsafe.example.com", "v1", "workerpools", "WorkerPool", `{"template":{"image":"example.com/worker:1"}}`}
	Flunders    = Resource{"wardle.example.com", "v1alpha1", "flunders", "Flunder", `{}`}
)

// APIService returns the name of the APIService for the resource.
func (r Resource) APIService() string { return r.Version + "." + r.Group }

// Path returns the resource's collection in the default namespace.
func (r Resource) Path() string {
	return path.Join("/apis", r.Group, r.Version, "namespaces/default", r.Name)
}

// Create creates an object whose label "test" has the given value. An error holds the server's answer.
func (r Resource) Create(t controlplane.T, config *rest.Config, label string) (*metav1.ObjectMeta, error) {
	body := fmt.Sprintf(`{"apiVersion":"%s/%s","kind":%q,"metadata":{"generateName":"test-","labels":{"test":%q}},"spec":%s}`,
		r.Group, r.Version, r.Kind, label, r.Spec)
	resp, err := controlplane.Do(t, config, http.MethodPost, r.Path(), http.Header{"Content-Type": {"application/json"}}, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	return metadata(resp, http.StatusCreated)
}

func metadata(resp controlplane.Response, code int) (*metav1.ObjectMeta, error) {
	if resp.Code != code {
		return nil, fmt.Errorf("%d: %s", resp.Code, resp.Body)
	}
	var object metav1.PartialObjectMetadata
	return &object.ObjectMeta, json.Unmarshal([]byte(resp.Body), &object)
}

// Write returns nil if an object that no policy matches is created.
func (r Resource) Write(t controlplane.T, config *rest.Config) error {
	_, err := r.Create(t, config, "plain")
	return err
}

// ErrAccepted reports a write that should have been refused.
var ErrAccepted = errors.New("the write was accepted")

// Refused returns nil if creating an object with that label fails with the given text.
func (r Resource) Refused(t controlplane.T, config *rest.Config, label, text string) error {
	if _, err := r.Create(t, config, label); err == nil {
		return fmt.Errorf("%w, want it refused with %q", ErrAccepted, text)
	} else if !strings.Contains(err.Error(), text) {
		return fmt.Errorf("want %q, got %w", text, err)
	}
	return nil
}

// Check returns nil if what was installed on the host has taken effect on the server that config reaches.
type Check func(config *rest.Config) error

// Name returns a new name. Checks use it for their objects and as their label, so that they can share a host.
func Name() string { return "check-" + rand.String(8) }

// Policy returns the manifests of a policy, of kind "Validating" or "Mutating", and its binding. They match objects
// whose label "test" is their name. The specs are extra fields in YAML's flow style.
func (r Resource) Policy(kind, version, name, policySpec, bindingSpec string) string {
	return fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/%[2]s
kind: %[1]sAdmissionPolicy
metadata: {name: %[3]s}
spec: {
  matchConstraints: {
    objectSelector: {matchLabels: {test: %[3]s}},
    resourceRules: [{apiGroups: [%[4]q], apiVersions: ["*"], resources: [%[5]s], operations: [CREATE, UPDATE]}]
  },
  %[6]s
}
---
apiVersion: admissionregistration.k8s.io/%[2]s
kind: %[1]sAdmissionPolicyBinding
metadata: {name: %[3]s}
spec: {policyName: %[3]s, %[7]s}
`, kind, version, name, r.Group, r.Name, policySpec, bindingSpec)
}

// denyFields returns a binding's fields that deny, for hosts that have them.
func denyFields(h *controlplane.Host) (binding, paramRef string) {
	if h.Minor > "1.26" {
		binding = "validationActions: [Deny]"
	}
	if h.Minor > "1.27" {
		paramRef = "parameterNotFoundAction: Deny"
	}
	return binding, paramRef
}

// Denial installs a validating policy.
func (r Resource) Denial(t controlplane.T, h *controlplane.Host) Check {
	t.Helper()
	name := Name()
	deny, _ := denyFields(h)
	h.Apply(t, r.Policy("Validating", Serves(h.Minor).Validating, name, `validations: [{expression: "false", message: denied by test}]`, deny))
	return func(config *rest.Config) error { return r.Refused(t, config, name, "denied by test") }
}

// DenialByParameter installs a validating policy that denies if the ConfigMap default/<name> has the key "deny", or
// is missing. It returns the name.
func (r Resource) DenialByParameter(t controlplane.T, h *controlplane.Host) string {
	t.Helper()
	name := Name()
	deny, ifMissing := denyFields(h)
	h.Apply(t, r.Policy("Validating", Serves(h.Minor).Validating, name,
		`paramKind: {apiVersion: v1, kind: ConfigMap}, validations: [{expression: "!('deny' in params.data)", message: denied by parameter}]`,
		fmt.Sprintf("paramRef: {namespace: default, name: %s, %s}, %s", name, ifMissing, deny)))
	return name
}

// Mutation installs a mutating policy. It is an apply configuration, which needs the resource's schema.
func (r Resource) Mutation(t controlplane.T, h *controlplane.Host) Check {
	t.Helper()
	name := Name()
	h.Apply(t, r.Policy("Mutating", Serves(h.Minor).Mutating, name, `reinvocationPolicy: Never, mutations: [{patchType: ApplyConfiguration,
    applyConfiguration: {expression: "Object{metadata: Object.metadata{labels: {'mutated': 'yes'}}}"}}]`, ""))
	return func(config *rest.Config) error {
		created, err := r.Create(t, config, name)
		if err == nil && created.Labels["mutated"] != "yes" {
			return fmt.Errorf("the object was not mutated: its labels are %v", created.Labels)
		}
		return err
	}
}

// Classification installs a FlowSchema for a new user, and a priority level for it. The check must be given a
// configuration that goes straight to the server, since the host would classify the request itself.
func Classification(t controlplane.T, h *controlplane.Host) Check {
	t.Helper()
	name, version, shares := Name(), Serves(h.Minor).FlowControl, "nominalConcurrencyShares"
	if version == "v1beta1" || version == "v1beta2" {
		shares = "assuredConcurrencyShares"
	}
	h.Apply(t, fmt.Sprintf(`
apiVersion: flowcontrol.apiserver.k8s.io/%[1]s
kind: PriorityLevelConfiguration
metadata: {name: %[2]s}
spec: {type: Limited, limited: {%[3]s: 7, limitResponse: {type: Reject}}}
---
apiVersion: flowcontrol.apiserver.k8s.io/%[1]s
kind: FlowSchema
metadata: {name: %[2]s}
spec:
  priorityLevelConfiguration: {name: %[2]s}
  matchingPrecedence: 100
  rules:
  - subjects: [{kind: User, user: {name: %[2]s}}]
    nonResourceRules: [{verbs: ["*"], nonResourceURLs: ["*"]}]
`, version, name, shares))
	resp, err := controlplane.Get(t, h.Config(), path.Join("/apis", flowcontrolv1.GroupName, version, "flowschemas", name))
	controlplane.Must(t, err)
	flowSchema, err := metadata(resp, http.StatusOK)
	controlplane.Must(t, err)
	user := h.CA.Client(t, name)
	return func(config *rest.Config) error {
		resp, err := controlplane.Get(t, controlplane.WithCert(config, user), "/version")
		if got := resp.Header.Get(flowcontrolv1.ResponseHeaderMatchedFlowSchemaUID); err == nil && got != string(flowSchema.UID) {
			return fmt.Errorf("the request was classified by FlowSchema %q, want %s", got, flowSchema.UID)
		}
		return err
	}
}

// Await waits until the check passes.
func (c Check) Await(t controlplane.T, what string, config *rest.Config) {
	t.Helper()
	controlplane.Eventually(t, what, func() error { return c(config) })
}
