package shape

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/util"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
)

type thing[Spec any] struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              Spec `json:"spec"`
}

func (t *thing[Spec]) DeepCopyObject() runtime.Object { return new(*t) }

type (
	bare struct {
		Size int `json:"size"`
	}
	template struct {
		Image string `json:"image"`
	}
	bareV1 struct {
		Template template `json:"template"`
	}
	grown struct {
		Size    int                         `json:"size"`
		Limits  corev1.ResourceRequirements `json:"limits"`
		Timeout *metav1.Duration            `json:"timeout,omitempty"`
	}
	grownV1 struct {
		Template struct {
			template
			Resources corev1.ResourceRequirements `json:"resources"`
		} `json:"template"`
		Deadline *metav1.Duration `json:"deadline,omitempty"`
	}
)

var thingKind = schema.GroupKind{Group: "g", Kind: "Thing"}

func typesOf[Beta, Stable any](up func(Beta) Stable, down func(Stable) Beta) Types {
	scheme := runtime.NewScheme()
	for version, example := range map[string]runtime.Object{"v1beta1": &thing[Beta]{}, "v1": &thing[Stable]{}} {
		scheme.AddKnownTypeWithName(thingKind.WithVersion(version), example)
		scheme.AddKnownTypeWithName(schema.GroupVersionKind{Group: "g", Version: version, Kind: "ThingList"}, &metav1.List{})
	}
	addConversion(scheme, up)
	addConversion(scheme, down)
	return TypesOf(scheme, func(schema.GroupKind) bool { return true })
}

func addConversion[From, To any](scheme *runtime.Scheme, convert func(From) To) {
	utilruntime.Must(scheme.AddConversionFunc(&thing[From]{}, &thing[To]{}, func(from, to any, _ conversion.Scope) error {
		to.(*thing[To]).Spec = convert(from.(*thing[From]).Spec)
		return nil
	}))
}

var (
	bareTypes  = typesOf(func(bare) bareV1 { return bareV1{} }, func(bareV1) bare { return bare{} })
	grownTypes = typesOf(func(in grown) (out grownV1) {
		out.Template.Resources = in.Limits
		out.Deadline = in.Timeout
		return out
	}, func(in grownV1) grown { return grown{Limits: in.Template.Resources, Timeout: in.Deadline} })
)

func update(t *testing.T, h History, types Types, minor uint) History {
	t.Helper()
	updated, err := h.Update(types, record.Release{Major: 1, Minor: minor})
	if err != nil {
		t.Fatal(err)
	}
	return updated
}

func describe(r Resource) string {
	var fields []string
	for _, f := range r.Fields {
		fields = append(fields, fmt.Sprint(f.Name, " ", f.Since, " ", f.Paths))
	}
	return strings.Join(fields, "\n")
}

const grownFields = `spec.deadline 1.2 map[g/v1:spec.deadline g/v1beta1:spec.timeout]
spec.template.resources 1.2 map[g/v1:spec.template.resources g/v1beta1:spec.limits]`

func TestPathsThatConvertIntoOneAnotherShareAName(t *testing.T) {
	first := update(t, nil, bareTypes, 0)
	second := update(t, first, grownTypes, 2)
	if !strings.HasPrefix(second.String(), first.String()) {
		t.Errorf("the lines of the first release changed:\n%s", second)
	}
	if got := describe(second.Resource(thingKind)); got != grownFields {
		t.Errorf("got:\n%s", got)
	}
	if undone := update(t, second, bareTypes, 2); undone.String() != first.String() {
		t.Errorf("a change that was undone within its release left:\n%s", undone)
	}
}

// only returns the types of a build that has v1 alone.
func only[Spec any]() Types {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypeWithName(thingKind.WithVersion("v1"), &thing[Spec]{})
	scheme.AddKnownTypeWithName(schema.GroupVersionKind{Group: "g", Version: "v1", Kind: "ThingList"}, &metav1.List{})
	return TypesOf(scheme, func(schema.GroupKind) bool { return true })
}

type sized[T any] struct {
	Size T `json:"size" protobuf:"varint,1,opt,name=size"`
}

func TestChangeOfTheStoredTypeIsRefused(t *testing.T) {
	type (
		renamed    int32
		renumbered struct {
			Size int32 `json:"size" protobuf:"varint,2,opt,name=size"`
		}
		reused struct {
			Count int32 `json:"count" protobuf:"varint,1,opt,name=count"`
		}
		quoted struct {
			Size int32 `json:"size,string"`
		}
		embedded struct {
			sized[int32] `json:",inline" protobuf:"bytes,3,opt,name=sized"`
		}
	)
	first := update(t, nil, only[sized[int32]](), 0)
	for want, types := range map[string]Types{
		"from int32#1 to int64#1":         only[sized[int64]](),
		"from int32#1 to (IntOrString)#1": only[sized[intstr.IntOrString]](),
		"to []int32#1":                    only[sized[[]int32]](),
		"to map[string]int32#1":           only[sized[map[string]int32]](),
		"to object#1":                     only[sized[bare]](),
		"to int32#2":                      only[renumbered](),
		"to int32#3.1":                    only[embedded](),
		"to quoted-int32":                 only[quoted](),
		"use another number":              only[reused](),
	} {
		if _, err := first.Update(types, record.Release{Major: 1, Minor: 1}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if same := update(t, first, only[sized[*renamed]](), 1); same.String() != first.String() {
		t.Errorf("a pointer to a renamed type gave:\n%s", same)
	}
}

func TestVersionThatIsBornWithAGatedFieldNamesIt(t *testing.T) {
	h, err := Parse("1.0 add g/v1beta1 Thing\n1.0 add g/v1beta1 Thing spec object\n1.0 add g/v1beta1 Thing spec.size int64")
	if err != nil {
		t.Fatal(err)
	}
	const want = `spec.limits 1.1 map[g/v1:spec.template.resources g/v1beta1:spec.limits]
spec.timeout 1.1 map[g/v1:spec.deadline g/v1beta1:spec.timeout]`
	if got := describe(update(t, h, grownTypes, 1).Resource(thingKind)); got != want {
		t.Errorf("got:\n%s", got)
	}
}

func withValues(types Types, values ...string) Types {
	types.enums[thingKind.WithVersion("v1")] = values
	return types
}

func TestOnlyValuesThatJoinAListedEnumAreGated(t *testing.T) {
	h := update(t, nil, only[template](), 0)
	h = update(t, h, withValues(only[template](), "spec.image=a", "spec.image=b"), 1)
	h = update(t, h, withValues(only[template](), "spec.image=a", "spec.image=c"), 2)
	if got := describe(h.Resource(thingKind)); got != "spec.image=c 1.2 map[g/v1:spec.image=c]" {
		t.Errorf("got %s", got)
	}
}

func TestValueThatOnlyOneVersionListsIsGatedInTheOtherToo(t *testing.T) {
	type renamed struct {
		Image string `json:"picture"`
	}
	listing := func(stable ...any) Types {
		types := typesOf(func(in template) renamed { return renamed(in) }, func(in renamed) template { return template(in) })
		definition := func(field string, values ...any) common.OpenAPIDefinition {
			inner := new(spec.Schema).SetProperty(field, *spec.StringProperty().WithEnum(values...))
			return common.OpenAPIDefinition{Schema: *new(spec.Schema).SetProperty("spec", *inner)}
		}
		utilruntime.Must(types.ReadEnums(func(common.ReferenceCallback) map[string]common.OpenAPIDefinition {
			return map[string]common.OpenAPIDefinition{
				util.GetCanonicalTypeName(&thing[template]{}): definition("image", "a"),
				util.GetCanonicalTypeName(&thing[renamed]{}):  definition("picture", stable...),
			}
		}))
		return types
	}
	h := update(t, update(t, nil, listing("a"), 0), listing("a", "b"), 1)
	if got := describe(h.Resource(thingKind)); got != "spec.picture=b 1.1 map[g/v1:spec.picture=b g/v1beta1:spec.image=b]" {
		t.Errorf("got %s", got)
	}
}

func TestHistoryWithoutTypesIsUpgradedAndGatesNothingNew(t *testing.T) {
	old, err := Parse(`1.0 add g/v1beta1 Thing
1.0 add g/v1beta1 Thing spec
1.1 add g/v1beta1 Thing spec.image
1.1 add g/v1 Thing
1.1 add g/v1 Thing spec
1.1 add g/v1 Thing spec.image
1.2 remove g/v1beta1 Thing
1.2 remove g/v1beta1 Thing spec
1.2 remove g/v1beta1 Thing spec.image`)
	if err != nil || !old.LacksTypes() {
		t.Fatal(err)
	}
	types := withValues(only[template](), "spec.image=a")
	h := update(t, old, types, 3)
	for _, line := range []string{
		"1.1 add g/v1beta1 Thing spec.image ?\n", "1.1 add g/v1 Thing spec.image string as spec.image\n",
		"1.1 add g/v1 Thing spec.image=a\n",
	} {
		if !strings.Contains(h.String(), line) {
			t.Errorf("%q is not in:\n%s", line, h)
		}
	}
	if got := describe(h.Resource(thingKind)); got != "spec.image 1.1 map[g/v1:spec.image g/v1beta1:spec.image]" {
		t.Errorf("got %s", got)
	}
	if again := update(t, h, types, 3); again.String() != h.String() || h.LacksTypes() {
		t.Errorf("a second update gave:\n%s", again)
	}
}

func TestRemovedPathIsRecordedAndCannotComeBack(t *testing.T) {
	h := update(t, update(t, update(t, nil, bareTypes, 0), grownTypes, 1), bareTypes, 2)
	r := h.Resource(thingKind)
	for minimum, want := range []string{"[]", "[spec.deadline spec.template.resources]", "[]"} {
		c := record.Compatibility{Release: record.Release{Major: 1, Minor: 2}, Minimum: record.Release{Major: 1, Minor: uint(minimum)}}
		if got := r.AllowedFields(c.Minimum); fmt.Sprint(got) != want || len(r.Support(c.Release).KnownFields) != 2 {
			t.Errorf("minimum 1.%d allows %s", minimum, got)
		}
	}
	if _, err := h.Update(grownTypes, record.Release{Major: 1, Minor: 3}); !strings.Contains(fmt.Sprint(err), "use another name") {
		t.Errorf("got %v", err)
	}
}

func TestStableVersionIsPreferredToALaterAlpha(t *testing.T) {
	h, err := Parse("1.0 add g/v1beta1 Thing\n1.1 add g/v1 Thing\n1.2 add g/v2alpha1 Thing")
	if err != nil {
		t.Fatal(err)
	}
	for minimum, want := range []string{"g/v1beta1", "g/v1", "g/v1"} {
		c := record.Compatibility{Release: record.Release{Major: 1, Minor: 2}, Minimum: record.Release{Major: 1, Minor: uint(minimum)}}
		if got := h.Resource(thingKind).PreferredVersion(c); got != want {
			t.Errorf("minimum 1.%d prefers %s", minimum, got)
		}
	}
}

func TestCodecChoosesOnlyAmongTheOldestVersions(t *testing.T) {
	// Release 1.1 adopted the library, so the history has nothing for the minimum.
	h, err := Parse("1.1 add g/v1alpha1 Thing\n1.1 add g/v1beta1 Thing\n1.2 add g/v1 Thing")
	if err != nil {
		t.Fatal(err)
	}
	c := record.Compatibility{Release: record.Release{Major: 1, Minor: 2}, Minimum: record.Release{Major: 1}}
	for configured, want := range map[string]string{"g/v1alpha1": "g/v1alpha1", "g/v1": "g/v1beta1"} {
		r := h.Resource(thingKind)
		r.Configured = configured
		if got := r.PreferredVersion(c); got != want {
			t.Errorf("with a codec for %s, got %s, want %s", configured, got, want)
		}
	}
}

func TestParseAcceptsFilesAsEditorsSaveThemAndRejectsDamage(t *testing.T) {
	clean := update(t, update(t, nil, bareTypes, 0), grownTypes, 10).String()
	saved := "\ufeff# a comment\r\n\r\n" + strings.ReplaceAll(clean, "\n", " \t\r\n")
	if h, err := Parse(saved); err != nil || h.String() != clean {
		t.Errorf("got %v:\n%s", err, h)
	}
	for text, want := range map[string]string{
		clean + "<<<<<<< HEAD":                 "Restore the file",
		"1.0.1 add g/v1 Thing":                 `line 1 of the schema history, "1.0.1 add g/v1 Thing"`,
		clean + "1.11 add g/v1 Thing spec":     "twice",
		clean + "1.11 remove g/v1 Thing other": "out of order",
		"1.0 add g/v1 Thing spec":              "out of order",
	} {
		if _, err := Parse(text); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

type branch struct {
	Leaves   map[string][]*struct{ Weight resource.Quantity } `json:"leaves"`
	Children []branch                                         `json:"children"`
	Raw      runtime.RawExtension                             `json:"raw"`
	Bytes    []byte                                           `json:"bytes"`
	Skipped  int                                              `json:"-"`
	*corev1.LocalObjectReference
}

func TestTreeReachesIntoListsMapsAndRecursiveTypes(t *testing.T) {
	tree := TreeOf(reflect.TypeFor[*thing[branch]]())
	const want = "[spec spec.bytes spec.children spec.leaves spec.leaves[*][*].Weight spec.name spec.raw]"
	if got := fmt.Sprint(tree.Paths()); got != want {
		t.Errorf("got %s", got)
	}
	const data = `{"metadata":{"x":1},"spec":{"raw":{"x":1},"null":null,"children":[{"children":[{"name":"n","x":1}],"leaves":{"name":[{"y":1}]}}]}}`
	if got := fmt.Sprint(tree.Unknown([]byte(data))); got != "[spec.x spec.leaves[*][*].y]" {
		t.Errorf("got %s", got)
	}
	if rest, _ := tree.Remove([]byte(data), "spec.name"); string(rest) != strings.Replace(data, `"name":"n",`, "", 1)+"\n" {
		t.Errorf("got %s", rest)
	}
}

func TestNumbersLeadThroughListsMapsAndEmbeddedStructs(t *testing.T) {
	type numbered struct {
		Volumes []corev1.Volume          `json:"volumes" protobuf:"bytes,1,rep"`
		Probes  map[string]*corev1.Probe `json:"probes" protobuf:"bytes,7,rep"`
		Plain   bare                     `json:"plain"`
	}
	tree := TreeOf(reflect.TypeFor[struct {
		Spec numbered `json:"spec" protobuf:"bytes,2,opt"`
	}]())
	for path, want := range map[string]string{
		"spec.volumes[*].hostPath.gone": "[2 1 2 1 9] true",
		"spec.probes[*].gone":           "[2 7 2 9] true",
		"spec.plain.gone":               "[] true",
		"spec.gone.gone":                "[2 9] false",
	} {
		if got := fmt.Sprint(tree.NumbersOf(path, Type{JSON: "string", Number: "9"})); got != want {
			t.Errorf("%s: got %s", path, got)
		}
	}
}

// Replicas of every later library compare their own digests with these.
func TestDigestsNeverChange(t *testing.T) {
	h := update(t, nil, withValues(only[sized[string]](), "spec.size=a"), 0)
	later := update(t, h, only[template](), 1)
	const want = "map[Thing.g:{0e2e221fe7b5 15e3a4e2a8cf }]"
	if got := fmt.Sprint(later.Digests(record.Release{Major: 1})); got != want || fmt.Sprint(h.Digests(record.Release{Major: 1})) != want {
		t.Errorf("got %s", got)
	}
}
