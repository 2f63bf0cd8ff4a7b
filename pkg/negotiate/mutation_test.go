package negotiate

import (
	"fmt"
	"maps"
	"net/http"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
)

// gadget is a type with one Go type for each version. As usual, each converts only to and from the internal one.
type gadget[Version any] struct {
	metav1.TypeMeta `json:",inline"`
	Marks           map[string]string `json:"marks"`
}

func (g *gadget[Version]) DeepCopyObject() runtime.Object {
	return &gadget[Version]{TypeMeta: g.TypeMeta, Marks: maps.Clone(g.Marks)}
}

type (
	hub     struct{}
	beta    struct{}
	release struct{}
)

// gadgetInterfaces are those of a server that knows v1beta1 and v1, and serves some of them.
func gadgetInterfaces(t *testing.T, served ...string) *admission.RuntimeObjectInterfaces {
	s := runtime.NewScheme()
	addGadgetVersion[beta](t, s, "v1beta1")
	addGadgetVersion[release](t, s, "v1")
	equivalents := runtime.NewEquivalentResourceRegistry()
	for _, version := range served {
		gv := schema.GroupVersion{Group: gadgets.Group, Version: version}
		equivalents.RegisterKindFor(gv.WithResource(gadgets.Resource), "", gv.WithKind("Gadget"))
	}
	return &admission.RuntimeObjectInterfaces{
		ObjectCreater: s, ObjectTyper: s, ObjectDefaulter: s, ObjectConvertor: s, EquivalentResourceMapper: equivalents,
	}
}

func addGadgetVersion[Version any](t *testing.T, s *runtime.Scheme, version string) {
	gv := schema.GroupVersion{Group: gadgets.Group, Version: version}
	s.AddKnownTypeWithName(gv.WithKind("Gadget"), &gadget[Version]{})
	s.AddKnownTypeWithName(gv.WithKind(metav1.WatchEventKind), &metav1.WatchEvent{})
	addGadgetConversion[hub, Version](t, s)
	addGadgetConversion[Version, hub](t, s)
}

func addGadgetConversion[From, To any](t *testing.T, s *runtime.Scheme) {
	must(t, s.AddConversionFunc(&gadget[From]{}, &gadget[To]{}, func(in, out any, _ conversion.Scope) error {
		out.(*gadget[To]).Marks = maps.Clone(in.(*gadget[From]).Marks)
		return nil
	}))
}

// serveEmptySchemas is enough for JSON patches, which need a document but nothing in it.
func serveEmptySchemas(w http.ResponseWriter, _ *http.Request) {
	_, _ = fmt.Fprint(w, `{"components":{}}`)
}

func TestMutatingPoliciesOfAnyVersionsAllApply(t *testing.T) {
	for _, versions := range [][]string{{"v1"}, {"v1beta1"}, {"v1", "*"}, {"v1", "v1beta1", "v1", "v1beta1"}} {
		for _, served := range [][]string{{"v1beta1", "v1"}, {"v1beta1"}} {
			inBubble(t, fmt.Sprint(versions, " on a server with ", served), func(t *testing.T) {
				h := newPolicyHost()
				// Each policy records how many marks it sees, and they are applied in the order of their names.
				mutate := func(name, version, failurePolicy, path string) {
					const format = `spec: {failurePolicy: %s, matchConstraints: {matchPolicy: Equivalent, %s},
						mutations: [{patchType: JSONPatch, jsonPatch: {expression: %q}}]}`
					patch := "[JSONPatch{op: 'add', path: '" + path + "', value: string(size(object.marks))}]"
					h.apply(mutatingPolicies, name,
						fmt.Sprintf(format, failurePolicy, rules(gadgets.Group, version), patch))
					h.apply(mutatingBindings, name, `spec: {policyName: `+name+`}`)
				}
				want := map[string]string{"original": "yes"}
				for i, version := range versions {
					name := fmt.Sprint("policy-", i)
					mutate(name, version, "Fail", "/marks/"+name)
					want[name] = fmt.Sprint(i + 1)
				}
				mutate("z-fails-last", "v1beta1", "Ignore", "/no/such/path")
				mutate("fails-first", "v1beta1", "Ignore", "/no/such/path")

				object := &gadget[hub]{Marks: map[string]string{"original": "yes"}}
				must(t, newChain(t, h).admit(object, gadgets, gadgetInterfaces(t, served...)))
				if !maps.Equal(object.Marks, want) {
					t.Fatalf("got %v, want %v", object.Marks, want)
				}
			})
		}
	}
}

func TestRuleMatchesThroughAVersionThatIsNotServed(t *testing.T) {
	for _, tc := range []struct {
		version, matchPolicy string
		matches              bool
	}{{"v1", "Equivalent", true}, {"v1", "Exact", false}, {"v2", "Equivalent", false}} {
		match := "matchPolicy: " + tc.matchPolicy + ", " + rules(gadgets.Group, tc.version)
		hook := "webhooks: [{name: hook, namespaceSelector: {}, objectSelector: {}, " +
			strings.Replace(match, "resourceRules", "rules", 1) + "}]"
		for resource, fields := range map[string]string{
			policies: "spec: {matchConstraints: {" + match + "}, " +
				validation("request.kind.version != 'v1'") + "}",
			webhooks:                        hook,
			"mutatingwebhookconfigurations": hook,
		} {
			inBubble(t, fmt.Sprint(resource, tc), func(t *testing.T) {
				h := newPolicyHost()
				h.apply(resource, "a", fields)
				h.apply(bindings, "a", `spec: {policyName: a}`)
				err := newChain(t, h).admit(&gadget[hub]{}, gadgets, gadgetInterfaces(t, "v1beta1"))
				switch {
				case !tc.matches:
					must(t, err)
				case resource == policies:
					wantError(t, err, "failed expression")
				default:
					wantError(t, err, `failed calling webhook "hook"`)
				}
			})
		}
	}
}
