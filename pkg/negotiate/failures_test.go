package negotiate

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	auditinternal "k8s.io/apiserver/pkg/apis/audit"
	auditpolicy "k8s.io/apiserver/pkg/audit/policy"
	"k8s.io/apiserver/pkg/authentication/authenticatorfactory"
	"k8s.io/apiserver/pkg/authentication/request/headerrequest"
	auditfake "k8s.io/apiserver/plugin/pkg/audit/fake"
	"k8s.io/klog/v2"
)

// AddWarning makes a chain the recorder of its writes' warnings.
func (c *chain) AddWarning(_, text string) { c.warnings = append(c.warnings, text) }

func validation(expression string) string {
	return fmt.Sprintf(`validations: [{expression: %q}]`, expression)
}

func condition(expression string) string {
	return fmt.Sprintf(`matchConditions: [{name: a, expression: %q}]`, expression)
}

func mutation(value string) string {
	expression := `[JSONPatch{op: 'add', path: '/metadata/labels', value: {'a': string(` + value + `)}}]`
	return fmt.Sprintf(`mutations: [{patchType: JSONPatch, jsonPatch: {expression: %q}}]`, expression)
}

func TestFailureThatTheHostWouldNotHave(t *testing.T) {
	const (
		newFunction = "functionOfALaterRelease()"
		uid         = "request.userInfo.?uid.orValue('') != 'banned'"
		flag        = "--requestheader-uid-headers"
		parameter   = "paramKind: {apiVersion: v1, kind: ConfigMap}"
	)
	variable := func(expression string) string {
		return fmt.Sprintf(`variables: [{name: a, expression: %q}], `, expression)
	}
	for _, tc := range []struct{ resource, fields, cause string }{
		{policies, parameter, "resources: [configmaps]"},
		{policies, validation(newFunction), "undeclared reference"},
		{policies, condition(newFunction), "undeclared reference"},
		{policies, variable(newFunction) + validation("variables.a == true"), "undeclared reference"},
		{policies, validation(uid), flag},
		{policies, condition("!("+uid+")") + ", " + validation("false"), flag},
		{policies, variable(uid) + validation("variables.a"), flag},
		{mutatingPolicies, parameter, "resources: [configmaps]"},
		{mutatingPolicies, mutation(newFunction), "undeclared reference"},
		{mutatingPolicies, condition(newFunction), "undeclared reference"},
		{mutatingPolicies, mutation("request.userInfo.uid"), flag},
		{mutatingPolicies, "mutations: [{patchType: OfALaterRelease}]", "OfALaterRelease"},
	} {
		for _, failurePolicy := range []string{"Fail", "Ignore"} {
			inBubble(t, fmt.Sprint(tc.resource, " ", failurePolicy, " ", tc.fields), func(t *testing.T) {
				h := newPolicyHost()
				h.apply(tc.resource, "a",
					`spec: {matchConstraints: {}, failurePolicy: `+failurePolicy+`, `+tc.fields+`}`)
				h.apply(strings.Replace(tc.resource, "policies", "policybindings", 1), "a",
					`spec: {policyName: a, paramRef: {name: limit}}`)
				h.fail(forbidding(configMaps))
				c := newChain(t, h)
				err := c.write()
				warned := strings.Join(c.warnings, "")
				if failurePolicy == "Fail" {
					wantError(t, err, tc.cause)
				} else if err != nil || !strings.Contains(warned, `AdmissionPolicy "a" was not enforced`) ||
					!strings.Contains(warned, tc.cause) || strings.Contains(warned, "\n") {
					t.Errorf("got %v with the warning %q", err, warned)
				}
				reported := strings.Contains(c.status(tc.resource).Warnings, "does not compile")
				if want := strings.Contains(tc.fields, "OfALaterRelease"); reported != want {
					t.Errorf("the status has the warnings %q", c.status(tc.resource).Warnings)
				}
			})
		}
	}
}

func TestFailureThatTheHostIgnoresTooGivesNoWarning(t *testing.T) {
	inBubble(t, "a missing field", func(t *testing.T) {
		h := newPolicyHost()
		h.apply(policies, "a", `spec: {matchConstraints: {}, failurePolicy: Ignore, `+validation("object.no == 1")+`}`)
		h.apply(bindings, "a", `spec: {policyName: a}`)
		c := newChain(t, h)
		if err := c.write(); err != nil || len(c.warnings) > 0 {
			t.Errorf("got %v with the warnings %q", err, c.warnings)
		}
	})
}

func TestUIDIsTrustedIfItCanReachTheServer(t *testing.T) {
	inBubble(t, "in the request or by the configuration", func(t *testing.T) {
		h := newPolicyHost()
		h.apply(policies, "a",
			`spec: {matchConstraints: {}, `+validation("request.userInfo.?uid != optional.of('b')")+`}`)
		h.apply(bindings, "a", `spec: {policyName: a}`)
		config := newConfig(h)
		c := newChainFor(t, h, config)
		c.user.UID = "a"
		must(t, c.write())
		c.user.UID = "b"
		wantError(t, c.write(), "failed expression")
		c.user.UID = ""
		wantError(t, c.write(), "--requestheader-uid-headers")
		config.Authentication.RequestHeaderConfig = &authenticatorfactory.RequestHeaderConfig{
			UIDHeaders: headerrequest.StaticStringSlice{"X-Remote-Uid"},
		}
		must(t, c.write())
	})
}

func TestAuditActionIsLoggedWithoutAnAuditBackend(t *testing.T) {
	for _, hasBackend := range []bool{false, true} {
		inBubble(t, fmt.Sprint("backend: ", hasBackend), func(t *testing.T) {
			h := newPolicyHost()
			h.apply(policies, "a", `spec: {matchConstraints: {}, validations: [{expression: "false", message: noted}]}`)
			h.apply(bindings, "a", `spec: {policyName: a, validationActions: [Audit]}`)
			config := newConfig(h)
			if hasBackend {
				config.AuditBackend = &auditfake.Backend{}
				config.AuditPolicyRuleEvaluator = auditpolicy.NewFakePolicyRuleEvaluator(
					auditinternal.LevelMetadata, nil)
			}
			c := newChainFor(t, h, config)
			c.user.Name = "writer"

			var log bytes.Buffer
			state := klog.CaptureState()
			klog.LogToStderr(false)
			klog.SetOutput(&log)
			err := c.write()
			state.Restore()
			must(t, err)
			logged := strings.Contains(log.String(), `user="writer"`) && strings.Contains(log.String(), "noted")
			if logged == hasBackend {
				t.Errorf("the log is %q", &log)
			}
		})
	}
}
