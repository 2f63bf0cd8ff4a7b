package negotiation

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/skewsafe/skewsafe/pkg/negotiate"
	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/negotiation/behavior"
)

// role is a ServiceAccount with a copy of the shipped permissions, which a test may edit.
type role struct {
	t    *testing.T
	h    *controlplane.Host
	name string
}

func newRole(t *testing.T, h *controlplane.Host) role {
	r := role{t, h, behavior.Name()}
	const binding = `---
{apiVersion: rbac.authorization.k8s.io/v1, kind: %[1]sBinding, metadata: {name: %[3]s-%[4]s, %[5]s},
 roleRef: {apiGroup: rbac.authorization.k8s.io, kind: %[1]s, name: "%[2]s"},
 subjects: [{kind: ServiceAccount, namespace: skewsafe, name: %[3]s}]}
`
	h.Apply(t, fmt.Sprintf("apiVersion: v1\nkind: ServiceAccount\nmetadata: {namespace: skewsafe, name: %s}\n", r.name)+
		fmt.Sprintf(binding, "ClusterRole", r.name, r.name, "own", "")+
		fmt.Sprintf(binding, "ClusterRole", "system:auth-delegator", r.name, "reviews", "")+
		fmt.Sprintf(binding, "Role", "extension-apiserver-authentication-reader", r.name, "reader",
			"namespace: kube-system"))
	r.set("")
	return r
}

// set gives the role the shipped permissions but one, such as "list flowschemas", and any extra rules.
func (r role) set(without string, extra ...rbacv1.PolicyRule) {
	shipped, err := r.h.Client.RbacV1().ClusterRoles().Get(r.t.Context(), "skewsafe:apiserver", metav1.GetOptions{})
	must(r.t, err)
	own := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: r.name}, Rules: extra}
	for _, rule := range singleRules(shipped.Rules) {
		if rule.Verbs[0]+" "+rule.Resources[0] != without {
			own.Rules = append(own.Rules, rule)
		}
	}
	_, err = r.h.Client.RbacV1().ClusterRoles().Update(r.t.Context(), own, metav1.UpdateOptions{})
	must(r.t, err)
}

func (r role) options(flags ...string) controlplane.ServerOptions {
	return controlplane.ServerOptions{ServiceAccount: "skewsafe/" + r.name, Flags: append(flags, ownStore())}
}

// setIn gives the role exactly these rules in a namespace.
func (r role) setIn(namespace string, rules ...rbacv1.PolicyRule) {
	encoded, err := json.Marshal(rules)
	must(r.t, err)
	r.h.Apply(r.t, fmt.Sprintf(`
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {namespace: %[1]s, name: %[2]s}, rules: %[3]s}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {namespace: %[1]s, name: %[2]s},
 roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: %[2]s},
 subjects: [{kind: ServiceAccount, namespace: skewsafe, name: %[2]s}]}`, namespace, r.name, encoded))
}

// singleRules splits rules into ones of one group, resource and verb.
func singleRules(rules []rbacv1.PolicyRule) (single []rbacv1.PolicyRule) {
	for _, rule := range rules {
		for _, group := range rule.APIGroups {
			for _, resource := range rule.Resources {
				for _, verb := range rule.Verbs {
					single = append(single, rbacv1.PolicyRule{
						APIGroups: []string{group}, Resources: []string{resource}, Verbs: []string{verb},
					})
				}
			}
		}
	}
	return single
}

// namedRule parses the rule that a message tells the operator to grant.
func namedRule(t *testing.T, message string) (rule rbacv1.PolicyRule) {
	t.Helper()
	match := regexp.MustCompile(`grant system:serviceaccount:skewsafe:\S+ the rule (\{.*?\})`).
		FindStringSubmatch(message)
	if match == nil {
		t.Fatalf("no rule is named in: %s", message)
	}
	must(t, yaml.UnmarshalStrict([]byte(match[1]), &rule))
	return rule
}

// The fault of carvel-dev/kapp-controller#1841.
func TestRoleThatPredatesAPolicyAPI(t *testing.T) {
	t.Parallel()
	h := policyHost(t)
	for _, missing := range []string{
		"list mutatingadmissionpolicies", "watch mutatingadmissionpolicybindings",
		"watch validatingadmissionpolicies", "list validatingadmissionpolicybindings",
	} {
		t.Run(missing, func(t *testing.T) {
			r := newRole(t, h)
			r.set(missing)
			options := r.options()
			options.NoWait = true
			s := h.StartServer(t, options)
			resource := strings.Fields(missing)[1]
			version := behavior.Serves(h.Minor).Validating
			if strings.HasPrefix(resource, "mutating") {
				version = behavior.Serves(h.Minor).Mutating
			}
			behavior.AwaitState(t, s, resource, negotiate.Forbidden, version)
			if s.Ready(t) == nil {
				t.Fatal("the server is ready")
			}
			must(t, pools.Refused(t, s.Config(), "plain", "resources: ["+resource+"]"))
			controlplane.WantText(t, s.Logs(), "resources: ["+resource+"]")

			r.set(missing, namedRule(t, page(t, s, "/readyz/host-apis")))
			s.WaitReady(t)
			must(t, pools.Write(t, s.Config()))
		})
	}
}

func TestPermissionIsRevokedAndGranted(t *testing.T) {
	t.Parallel()
	h := policyHost(t)
	r, proxy := newRole(t, h), controlplane.StartProxy(t, h.Addr())
	options := r.options()
	options.HostURL = "https://" + proxy.Addr()
	classifies, denies := behavior.Classification(t, h), pools.Denial(t, h)
	s := h.StartServer(t, options)
	// The host authorizes a watch only when it is opened.
	revoke := func(group, resource string) {
		r.set("watch " + resource)
		r.awaitDenied("watch", group, resource)
		proxy.Cut()
		proxy.Restore()
		behavior.AwaitState(t, s, resource, negotiate.Forbidden, "v1")
	}

	revoke("admissionregistration.k8s.io", validatingPolicies)
	must(t, s.Ready(t))
	must(t, pools.Refused(t, s.Config(), "plain", "resources: ["+validatingPolicies+"]"))
	if resp, err := controlplane.Get(t, s.Config(), pools.Path()); err != nil || resp.Code != http.StatusOK {
		t.Errorf("a read got %+v, %v", resp, err)
	}
	controlplane.WantText(t, page(t, s, "/metrics"),
		`skewsafe_host_api_state{group="admissionregistration.k8s.io",`+
			`resource="validatingadmissionpolicies",state="Forbidden",version="v1"} 1`)
	r.set("")
	behavior.AwaitState(t, s, validatingPolicies, negotiate.Native, "v1")
	wantUnaffected(t, s, classifies, denies)

	revoke("flowcontrol.apiserver.k8s.io", flowSchemas)
	wantUnaffected(t, s, classifies, denies)
	classifies = behavior.Classification(t, h)
	r.set("")
	classifies.Await(t, "a FlowSchema from while it was forbidden to classify", s.Config())
}

func TestModes(t *testing.T) {
	t.Parallel()
	h := controlplane.SharedHost(t, "1.28")
	t.Run("required and absent refuses to start", func(t *testing.T) {
		s := h.StartServer(t, controlplane.ServerOptions{NoWait: true,
			Flags: []string{ownStore(), "--negotiate-mutating-policy=required"}})
		if code := s.Wait(t); code == 0 {
			t.Error("the server exited with 0")
		}
		controlplane.WantText(t, s.Logs(), "--negotiate-mutating-policy is required", mutatingPolicies)
	})
	t.Run("required and converted starts", func(t *testing.T) {
		s := h.StartServer(t,
			controlplane.ServerOptions{Flags: []string{ownStore(), "--negotiate-flowcontrol=required"}})
		behavior.AwaitState(t, s, flowSchemas, negotiate.Converted, "v1beta3")
	})
	for name, flags := range map[string][]string{
		"off": {"--negotiate-flowcontrol=off", "--negotiate-validating-policy=off",
			"--negotiate-mutating-policy=off"},
		"unused": {"--enable-priority-and-fairness=false",
			"--disable-admission-plugins=ValidatingAdmissionPolicy,MutatingAdmissionPolicy"},
	} {
		t.Run(name+" sends no request", func(t *testing.T) {
			host := startRecorder(t, h)
			s := h.StartServer(t, controlplane.ServerOptions{HostURL: host.URL, Flags: append(flags, ownStore())})
			wantUnaffected(t, s)
			for _, resource := range []string{flowSchemas, validatingPolicies, mutatingPolicies} {
				behavior.AwaitState(t, s, resource, negotiate.Off, "")
			}
			for _, part := range []string{"flowcontrol", "admissionpolic", "v1beta1", "/openapi"} {
				host.wantNone(t, part)
			}
		})
	}
}
