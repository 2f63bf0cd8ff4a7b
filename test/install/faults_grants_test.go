package install

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
)

// testGrants has servers that ask for more than the host's policy gives them a reason to read.
func testGrants(t *testing.T, c *cluster) {
	c.Apply(t, strings.NewReplacer(
		"skewsafe.example.com, wardle.example.com", "one-secret.example.com, all-secrets.example.com",
		"kind: ConfigMap", "kind: Secret",
	).Replace(fmt.Sprintf(parameterPolicy, "Deny")))
	const (
		parameter = `"resource": "secrets", "state": "Forbidden", "parameter": true, "blocksWrites": true`
		oneSecret = parameter + `, "namespace": "default", "missingRule": "{resourceNames: [limits], verbs: [list]}"`
	)
	refused := func(f fake, want string) diagnosis {
		return diagnosis{fake: f, want: []string{want}, says: []string{"Only the server says"}, never: []string{"kind:"}}
	}
	const unreadable = "Problem ParametersUnreadable"
	c.checkAll(t, "grants", []diagnosis{
		{
			fake: withReplica("one-secret", oneSecret), want: []string{unreadable},
			says: []string{"kind: Role\n", "resourceNames:\n  - limits\n"}, never: []string{"ClusterRole"},
		},
		refused(withReplica("all-secrets", parameter), unreadable),
		refused(withReplica("no-policy", oneSecret), unreadable),
		refused(withReplica("not-a-parameter", `"resource": "secrets", "state": "Forbidden"`), "Problem HostAPIForbidden"),
		refused(fake{name: "by-error", faults: faults{"POST": status(http.StatusForbidden,
			"paramKind &ParamKind{APIVersion:v1,Kind:Secret,} not yet synced to use for admission")}}, unreadable),
	})
}

// callerFaults are servers whose API is granted to a ServiceAccount.
func callerFaults() []diagnosis {
	const solver = `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "NAME:solver"}
rules: [{apiGroups: [NAME.example.com], resources: ["*"], verbs: [create]}]
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: caller, namespace: NAME}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: %s
metadata: {name: "NAME:solver"%s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "NAME:solver"}
subjects: [{kind: ServiceAccount, %s}]`
	return []diagnosis{{
		fake: fake{name: "caller", extra: fmt.Sprintf(solver, "ClusterRoleBinding", "", "name: caller, namespace: NAME")},
	}, {
		fake: fake{
			name: "no-caller", extra: fmt.Sprintf(solver, "ClusterRoleBinding", "", "name: caller, namespace: typo"),
		},
		want: []string{"Warning NoCaller"}, says: []string{"ClusterRoleBinding no-caller:solver", "typo/caller"},
	}, {
		fake: fake{name: "no-local-caller", extra: fmt.Sprintf(solver, "RoleBinding", ", namespace: NAME", "name: typo")},
		want: []string{"Warning NoCaller"}, says: []string{"no-local-caller/typo"},
	}}
}
