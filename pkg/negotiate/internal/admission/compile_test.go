package admission

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/proxy"
)

// With the next k8s.io/api, this fails if a policy has a field that compile.go would ignore.
func TestEveryFieldOfAPolicyIsCompiled(t *testing.T) {
	const shared = "ParamKind MatchConstraints FailurePolicy MatchConditions Variables "
	for goType, known := range map[reflect.Type]string{
		reflect.TypeFor[admissionv1.ValidatingAdmissionPolicySpec](): shared + "Validations AuditAnnotations",
		reflect.TypeFor[admissionv1.MutatingAdmissionPolicySpec]():   shared + "Mutations ReinvocationPolicy",
		reflect.TypeFor[admissionv1.Validation]():                    "Expression Message Reason MessageExpression",
		reflect.TypeFor[admissionv1.AuditAnnotation]():               "Key ValueExpression",
		reflect.TypeFor[admissionv1.Variable]():                      "Name Expression",
		reflect.TypeFor[admissionv1.Mutation]():                      "PatchType ApplyConfiguration JSONPatch",
		reflect.TypeFor[admissionv1.ApplyConfiguration]():            "Expression",
		reflect.TypeFor[admissionv1.JSONPatch]():                     "Expression",
		reflect.TypeFor[admissionv1.ParamRef]():                      "Name Namespace Selector ParameterNotFoundAction",
	} {
		for field := range goType.Fields() {
			if !slices.Contains(strings.Fields(known), field.Name) {
				t.Errorf("%s has the new field %s: handle it as upstream's plugin does", goType, field.Name)
			}
		}
	}
}

func TestPolicyIsCompiledOnceUntilItsSpecChanges(t *testing.T) {
	var compiledNames []string
	kind := validatingKind
	kind.compile = func(policy *validating.Policy, g *guard) validating.Validator {
		compiledNames = append(compiledNames, policy.Name)
		return compileValidating(policy, g)
	}
	e := &engine[*validating.Policy, *validating.PolicyBinding, validating.Validator]{
		admission: &Admission{},
		kind:      kind,
		policies:  &proxy.Store{Objects: newIndexer()},
		bindings:  &proxy.Store{Objects: newIndexer()},
		compiled:  map[string]*compiled[validating.Validator]{},
	}
	revision := 0
	// list replaces the objects as a proxy.Store does, which keeps equal ones. Each has a new resourceVersion.
	list := func(store *proxy.Store, kind objectKind, specs map[string]string) {
		var objects []any
		for name, spec := range specs {
			revision++
			const format = `{"metadata":{"name":%q,"resourceVersion":"%d"},"spec":%s,
				"status":{"observedGeneration":%[2]d}}`
			object, err := kind.decode(fmt.Appendf(nil, format, name, revision, spec))
			if err != nil {
				t.Fatal(err)
			}
			if old := store.Get(name); reflect.DeepEqual(old, object) {
				object = old
			}
			objects = append(objects, object)
		}
		if err := store.Objects.Replace(objects, ""); err != nil {
			t.Fatal(err)
		}
	}
	const denies, admits = `{"validations":[{"expression":"false"}]}`, `{"validations":[{"expression":"true"}]}`
	for _, step := range []struct {
		policies map[string]string
		want     []string
	}{
		{map[string]string{"a": denies, "b": denies, "unbound": denies}, []string{"a", "b"}},
		{map[string]string{"a": denies, "b": denies}, nil},
		{map[string]string{"a": denies, "b": admits, "c": denies}, []string{"b", "c"}},
		{map[string]string{"c": denies}, nil},
	} {
		compiledNames = nil
		list(e.policies, kind.policies, step.policies)
		list(e.bindings, kind.bindings,
			map[string]string{"a": `{"policyName":"a"}`, "b": `{"policyName":"b"}`, "c": `{"policyName":"c"}`})
		hooks, _ := e.selectHooks(scope{groups: sets.New("example.com")})
		if !slices.Equal(compiledNames, step.want) || len(e.compiled) != len(hooks) {
			t.Fatalf("with %v: compiled %v and keeps %d for %d hooks, want %v compiled",
				step.policies, compiledNames, len(e.compiled), len(hooks), step.want)
		}
	}
}
