package behavior

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

// tenantPolicy admits every write while its parameter is missing or unreadable, so a denial shows that it was read.
const tenantPolicy = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: tenants}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: v1, kind: ConfigMap}
  matchConstraints:
    resourceRules: [{apiGroups: ["*"], apiVersions: [v1], resources: [workerpools], operations: [CREATE, UPDATE]}]
  validations:
  - expression: "object.spec.replicas <= int(params.data.max)"
    messageExpression: "'over the limit of ' + params.metadata.name + '.'"
`

// Tenants is one policy with a binding and a ConfigMap parameter for each tenant. A binding selects the WorkerPools
// whose label "test" is TenantName, and allows them from 4 to 9 replicas.
type Tenants struct {
	Count int
	// OwnNamespaces puts each parameter into its own namespace. Otherwise they are all in "default".
	OwnNamespaces bool
}

// TenantName returns the name of a tenant's binding, parameter and namespace.
func TenantName(index int) string { return fmt.Sprint("tenant-", index) }

// Install needs a host that serves validating policies at v1.
func (ts Tenants) Install(t controlplane.T, h *controlplane.Host) {
	t.Helper()
	h.Apply(t, tenantPolicy)
	group, ctx := errgroup.WithContext(t.Context())
	group.SetLimit(8)
	for index := range ts.Count {
		group.Go(func() error { return ts.createTenant(ctx, h, index) })
	}
	controlplane.Must(t, group.Wait())
}

func (ts Tenants) createTenant(ctx context.Context, h *controlplane.Host, index int) error {
	name := TenantName(index)
	metadata := metav1.ObjectMeta{Name: name, Labels: map[string]string{"policy": "tenants"}}
	namespace := "default"
	if ts.OwnNamespaces {
		namespace = name
		object := &corev1.Namespace{ObjectMeta: metadata}
		if _, err := h.Client.CoreV1().Namespaces().Create(ctx, object, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	parameter := &corev1.ConfigMap{ObjectMeta: metadata, Data: map[string]string{"max": fmt.Sprint(4 + index%6)}}
	if _, err := h.Client.CoreV1().ConfigMaps(namespace).Create(ctx, parameter, metav1.CreateOptions{}); err != nil {
		return err
	}
	binding := &admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: metadata}
	binding.Spec = admissionv1.ValidatingAdmissionPolicyBindingSpec{
		PolicyName:        "tenants",
		ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
		MatchResources: &admissionv1.MatchResources{
			ObjectSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"test": name}},
		},
		ParamRef: &admissionv1.ParamRef{
			Namespace: namespace, Name: name, ParameterNotFoundAction: new(admissionv1.AllowAction),
		},
	}
	bindings := h.Client.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings()
	_, err := bindings.Create(ctx, binding, metav1.CreateOptions{})
	return err
}

// DeleteBindings leaves the policy and the parameters, which then have no effect.
func (Tenants) DeleteBindings(t controlplane.T, h *controlplane.Host) {
	t.Helper()
	controlplane.Must(t, h.Client.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings().
		DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: "policy=tenants"}))
}

// CheckDenial returns nil if a tenant's own parameter denies a WorkerPool that is too large.
func (Tenants) CheckDenial(t controlplane.T, config *rest.Config, index int) error {
	large := WorkerPools
	large.Spec = `{"replicas":10,"template":{"image":"example.com/worker:1"}}`
	return large.Refused(t, config, TenantName(index), "over the limit of "+TenantName(index)+".")
}

// CheckSample returns nil if CheckDenial does for that many tenants, which are evenly spaced.
func (ts Tenants) CheckSample(t controlplane.T, config *rest.Config, sampleSize int) error {
	for index := ts.Count - 1; index >= 0; index -= max(1, ts.Count/sampleSize) {
		if err := ts.CheckDenial(t, config, index); err != nil {
			return err
		}
	}
	return nil
}
