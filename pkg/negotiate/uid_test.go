package negotiate

import (
	"fmt"
	"strings"
	"testing"
)

const uidFlag = "--requestheader-uid-headers"

// The written object is named "a", and its user has no UID.
func TestValidationWithoutAUID(t *testing.T) {
	const (
		admitted  = "admitted"
		denied    = "denied"
		dependent = "decided by failurePolicy"

		isAdmin     = "(has(request.userInfo.uid) && request.userInfo.uid == 'admin')"
		isNotBanned = "request.userInfo.?uid.orValue('') != 'banned'"
		variables   = `variables: [{name: user, expression: request.userInfo},
			{name: id, expression: "variables.user.?uid.orValue('')"}], `
	)
	for _, tc := range []struct{ fields, want string }{
		{validation("request.name != 'b' || " + isAdmin), admitted},
		{validation(isAdmin + " || request.name != 'b'"), admitted},
		{validation("request.name != 'a' || " + isAdmin), denied},
		{validation("request.name == 'a' ? true : request.userInfo.uid == 'admin'"), admitted},
		{validation("request.name != 'a' && " + isNotBanned), denied},
		{validation("request.name == 'a' && " + isNotBanned), dependent},
		{validation("request.userInfo.uid != 'banned'"), dependent},
		{validation("!has(request.userInfo.uid)"), dependent},
		{validation("optional.of('banned') != request.userInfo.?uid"), dependent},
		{validation("!('uid' in dyn(request.userInfo))"), dependent},
		{validation("dyn(request)['user' + 'Info'][?'u' + 'id'].orValue('') != 'banned'"), dependent},
		{validation("[request.userInfo].all(u, u.?uid.orValue('') != 'banned')"), dependent},
		{validation("request.name != 'userInfo.uid' && !has(request.subResource) && !request.dryRun"), admitted},
		{validation("authorizer.path('/').check('get').allowed() && request.operation == 'CREATE'"), admitted},
		{variables + validation("[{'uid': 'x'}].all(o, o.uid != variables.user.?username.orValue(''))"), admitted},
		{variables + validation("request.name == 'a' || variables.id == 'admin'"), admitted},
		{variables + validation("variables.id == 'admin'"), denied},
		{variables + validation("variables.id != 'banned'"), dependent},
		{condition(isNotBanned) + ", " + validation("false"), denied},
		{condition(isNotBanned) + ", " + validation("true"), admitted},
		{condition(isAdmin) + ", " + validation("false"), dependent},
		{condition(isAdmin) + ", " + validation("true"), admitted},
		{condition(isAdmin) + `, auditAnnotations: [{key: a, valueExpression: "string(object.no)"}]`, admitted},
		{condition("request.name == 'b' && "+isAdmin) + ", " + validation("false"), admitted},
		{`matchConditions: [{name: a, expression: "` + isAdmin + `"}, {name: b, expression: "false"}], ` +
			validation("false"), admitted},
	} {
		for _, failurePolicy := range []string{"Fail", "Ignore"} {
			inBubble(t, failurePolicy+" "+tc.fields, func(t *testing.T) {
				h := newPolicyHost()
				h.apply(policies, "a", `spec: {matchConstraints: {}, failurePolicy: `+failurePolicy+`, `+tc.fields+`}`)
				h.apply(bindings, "a", `spec: {policyName: a}`)
				c := newChain(t, h)
				err := c.write()
				switch {
				case tc.want == denied:
					wantError(t, err, "failed expression")
				case tc.want == dependent && failurePolicy == "Fail":
					wantError(t, err, uidFlag)
				default:
					must(t, err)
				}
				wantWarning := tc.want == dependent && failurePolicy == "Ignore"
				if strings.Contains(fmt.Sprint(c.warnings), uidFlag) != wantWarning {
					t.Errorf("the warnings are %q", c.warnings)
				}
			})
		}
	}
}

func TestMutationWithoutAUID(t *testing.T) {
	const uid = "request.userInfo.?uid.orValue('none')"
	for _, tc := range []struct {
		fields, mark string
		dependent    bool
	}{
		{mutation("request.name == 'a' ? 'x' : " + uid), "x", false},
		{mutation(uid), "none", true},
		{condition("request.name == 'a' || "+uid+" == 'b'") + ", " + mutation("'x'"), "x", false},
		{condition("request.name == 'b' && "+uid+" == 'b'") + ", " + mutation("'x'"), "", false},
		{condition(uid+" != 'admin'") + ", " + mutation("'x'"), "x", true},
		{condition(uid+" == 'banned'") + ", " + mutation("'x'"), "", true},
	} {
		for _, failurePolicy := range []string{"Fail", "Ignore"} {
			inBubble(t, failurePolicy+" "+tc.fields, func(t *testing.T) {
				h := newPolicyHost()
				fields := strings.Replace(tc.fields, "/metadata/labels", "/marks", 1)
				h.apply(mutatingPolicies, "a",
					`spec: {matchConstraints: {}, failurePolicy: `+failurePolicy+`, `+fields+`}`)
				h.apply(mutatingBindings, "a", `spec: {policyName: a}`)
				c := newChain(t, h)
				object := &gadget[hub]{}
				err := c.admit(object, gadgets, gadgetInterfaces(t, gadgets.Version))
				if tc.dependent && failurePolicy == "Fail" {
					wantError(t, err, uidFlag)
					return
				}
				must(t, err)
				if object.Marks["a"] != tc.mark || strings.Contains(fmt.Sprint(c.warnings), uidFlag) != tc.dependent {
					t.Errorf("got the marks %v and the warnings %q", object.Marks, c.warnings)
				}
			})
		}
	}
}
