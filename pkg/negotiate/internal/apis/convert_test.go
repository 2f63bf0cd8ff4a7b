package apis

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/randfill"
)

const (
	levels   = "prioritylevelconfigurations"
	policies = "validatingadmissionpolicies"
	bindings = "validatingadmissionpolicybindings"
)

var notSpec = regexp.MustCompile("^(TypeMeta|ObjectMeta|Status)$")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func encode[T any](t *testing.T, value T) string {
	data, err := json.Marshal(value)
	must(t, err)
	return string(data)
}

// convert converts an object of a resource from a version, in place.
func convert(t *testing.T, resource string, object *unstructured.Unstructured, version string) {
	for _, api := range Builtin() {
		if api.Resource == resource {
			object.SetGroupVersionKind(api.GroupVersion(version).WithKind(api.Kind))
			must(t, api.Convert(object))
			object.SetAPIVersion(api.GroupVersion(api.Versions[0]).String())
		}
	}
}

func parseObject(t *testing.T, text string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	must(t, json.Unmarshal([]byte(text), &object.Object))
	return object
}

func TestConversionRules(t *testing.T) {
	const keepZero = `"flowcontrol.k8s.io/v1beta3-preserve-zero-concurrency-shares":""`
	shares := func(n int) string { return fmt.Sprintf(`{"limited":{"nominalConcurrencyShares":%d}}`, n) }
	exempt := `{"type":"Exempt","exempt":{"nominalConcurrencyShares":0,"lendablePercent":0}}`
	for name, tc := range map[string]struct{ resource, version, annotations, spec, want string }{
		"assured shares are renamed":        {levels, "v1beta2", "", `{"limited":{"assuredConcurrencyShares":7}}`, shares(7)},
		"missing assured shares are 30":     {levels, "v1beta1", "", `{"limited":{}}`, shares(30)},
		"zero shares in v1beta3 are 30":     {levels, "v1beta3", "", shares(0), shares(30)},
		"annotated zero shares are kept":    {levels, "v1beta3", keepZero, shares(0), shares(0)},
		"annotated missing shares are zero": {levels, "v1beta3", keepZero, `{"limited":{}}`, shares(0)},
		"zero shares in v1 are kept":        {levels, "v1", "", shares(0), shares(0)},
		"an old exempt level is filled in":  {levels, "v1beta1", "", `{"type":"Exempt"}`, exempt},
		"and so is one just upgraded":       {levels, "v1", "", `{"type":"Exempt"}`, exempt},
		"no action denies":                  {bindings, "v1alpha1", "", `{"policyName":"p"}`, `{"policyName":"p","validationActions":["Deny"]}`},
		"a missing parameter denies": {
			bindings, "v1alpha1", "", `{"paramRef":{},"validationActions":["Warn"]}`,
			`{"paramRef":{"parameterNotFoundAction":"Deny"},"validationActions":["Warn"]}`,
		},
		"empty selectors are kept": {
			policies, "v1beta1", "", `{"matchConstraints":{"objectSelector":{}}}`,
			`{"matchConstraints":{"objectSelector":{},"namespaceSelector":{}}}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			object := parseObject(t, fmt.Sprintf(`{"metadata":{"name":"a","resourceVersion":"1","annotations":{%s}},"spec":%s}`, tc.annotations, tc.spec))
			convert(t, tc.resource, object, tc.version)
			if diff := cmp.Diff(parseObject(t, tc.want).Object, object.Object["spec"]); diff != "" {
				t.Error(diff)
			}
		})
	}
}

// decode decodes an object as client-go does.
func decode(t *testing.T, object *unstructured.Unstructured) runtime.Object {
	decoded, _, err := scheme.Codecs.UniversalDeserializer().Decode([]byte(encode(t, object)), nil, nil)
	must(t, err)
	return decoded
}

// leaves flattens JSON into its scalars, by path.
func leaves(into map[string]string, path string, value any) map[string]string {
	switch value := value.(type) {
	case map[string]any:
		for name, child := range value {
			leaves(into, path+"."+strings.Replace(name, "assured", "nominal", 1), child)
		}
	case []any:
		for i, child := range value {
			leaves(into, fmt.Sprint(path, ".", i), child)
		}
	case nil:
	default:
		if text := fmt.Sprint(value); text != "" {
			into[path] = text
		}
	}
	return into
}

// Random objects of each version's own Go type must reach the v1 type with every value that they had. This fails
// when a library bump renames a field between versions.
func TestConversionLosesNothing(t *testing.T) {
	for _, d := range Builtin() {
		for _, version := range d.Versions {
			kind := d.GroupVersion(version).WithKind(d.Kind)
			if !scheme.Scheme.Recognizes(kind) {
				t.Logf("k8s.io/api no longer has %s, so only the table of rules covers it", kind)
				continue
			}
			for seed := range int64(50) {
				t.Run(fmt.Sprintf("%s/%s/seed=%d", d.Resource, version, seed), func(t *testing.T) {
					served, err := scheme.Scheme.New(kind)
					must(t, err)
					randfill.NewWithSeed(seed).NilChance(0.2).NumElements(1, 2).SkipFieldsWithPattern(notSpec).Fill(served)
					object := parseObject(t, encode(t, served))
					object.SetName("a")
					object.SetResourceVersion("1")
					object.Object["spec"].(map[string]any)["fieldOfALaterHost"] = nil
					want := leaves(map[string]string{}, "", object.Object["spec"])

					convert(t, d.Resource, object, version)
					got := leaves(map[string]string{}, "", parseObject(t, encode(t, decode(t, object))).Object["spec"])
					defaulted := cmpopts.IgnoreMapEntries(func(path, _ string) bool { return want[path] == "" })
					if diff := cmp.Diff(want, got, defaulted); diff != "" {
						t.Error(diff)
					}
					again := object.DeepCopy()
					convert(t, d.Resource, again, d.Versions[0])
					if diff := cmp.Diff(object, again); diff != "" {
						t.Errorf("converting twice differs: %s", diff)
					}
				})
			}
		}
	}
}
