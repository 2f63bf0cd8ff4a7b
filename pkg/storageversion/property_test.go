package storageversion

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"runtime/debug"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	quantity "k8s.io/apimachinery/pkg/api/resource"
	kjson "sigs.k8s.io/json"
)

var schemaSeeds = flag.Int("schema-seeds", 12, "how many changes of schema to generate")

// generatedBuilds holds an old and a new build for each seed. Only the generated file sets it.
var generatedBuilds [][2]binary

// Whatever a newer build stores before finalization, the older one reads and updates without loss.
//
// Go types cannot be made at run time. So the test writes them to a file, and runs itself again with that file added.
func TestGeneratedChangesOfSchemaLoseNothing(t *testing.T) {
	if generatedBuilds == nil {
		t.Parallel()
		runWithGeneratedBuilds(t)
		return
	}
	var stored, refused int
	for seed, builds := range generatedBuilds {
		f := &fleet{t: t, etcd: etcd, prefix: fmt.Sprint("/seed-", seed)}
		oldBuild := builds[0].released("1.0")
		old, current := f.startOf(oldBuild, "1.0", "1.0"), f.startOf(builds[1].released("1.1", oldBuild), "1.1", "1.0")
		random := rand.New(rand.NewPCG(uint64(seed), 1))
		for i := range 30 {
			if checkWrite(current, old, fmt.Sprintf("seed%d-%d", seed, i), random) {
				stored++
			} else {
				refused++
			}
		}
		old.stop()
		current.stop()
	}
	t.Logf("%d writes were stored, and %d refused", stored, refused)
	if stored < refused/10 || refused < stored/10 {
		t.Error("one of the outcomes is hardly tested")
	}
}

// checkWrite writes a random object through current, and returns whether that was accepted.
func checkWrite(current, old *replica, name string, random *rand.Rand) bool {
	t := current.t
	wanted := current.newOne()
	fields := reflect.ValueOf(wanted).Elem()
	density := random.Float64() * 0.7
	fill(fields.FieldByName("Spec"), density, random)
	fill(fields.FieldByName("Status"), density, random)
	current.scheme.Default(wanted)
	spec := jsonOf(fields.FieldByName("Spec").Interface())

	current.check(current.create(t.Context(), name, `{}`))
	_, err := current.replace(name, fmt.Sprintf(`{"spec":%s,"status":%s}`, spec, jsonOf(fields.FieldByName("Status").Interface())))
	if apierrors.IsInvalid(err) {
		// The refusal must be needed: a trip through the old build's types would change the spec.
		trip, back := old.newOne(), current.newOne()
		current.check(json.Unmarshal([]byte(`{"spec":`+spec+`}`), trip))
		current.check(json.Unmarshal([]byte(jsonOf(trip)), back))
		if current.scheme.Default(back); jsonOf(reflect.ValueOf(back).Elem().FieldByName("Spec").Interface()) == spec {
			t.Fatalf("%s: the old build could hold %s, but: %v", name, spec, err)
		}
		return false
	}
	current.check(err)
	before := current.read(name)
	wantText(t, name, before, `"spec":`+spec)

	bytes := current.raw(current.objectKey(name))
	if unknown, err := kjson.UnmarshalStrict([]byte(bytes), old.newOne()); err != nil || len(unknown) > 0 {
		t.Fatalf("%s: the old build's types cannot hold %s: %v %v", name, bytes, unknown, err)
	}
	current.check(old.patch(name, `{"metadata":{"labels":{"k":"v"}}}`))
	if after := strings.Replace(current.read(name), `,"labels":{"k":"v"}`, "", 1); after != before {
		t.Fatalf("%s: an update through the old build turned %s into %s", name, before, after)
	}
	return true
}

// fill sets each field of v with the probability density.
func fill(v reflect.Value, density float64, random *rand.Rand) {
	switch v.Kind() {
	case reflect.Struct:
		if requirements, ok := v.Addr().Interface().(*corev1.ResourceRequirements); ok {
			requirements.Limits = corev1.ResourceList{"cpu": quantity.MustParse("1")}
			return
		}
		for _, field := range v.Fields() {
			if random.Float64() < density {
				fill(field, density, random)
			}
		}
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), density, random)
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		fill(v.Index(random.IntN(2)), density, random)
	case reflect.Map:
		element := reflect.New(v.Type().Elem()).Elem()
		fill(element, density, random)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(reflect.ValueOf("f1.key"), element)
	case reflect.String:
		v.SetString([]string{"", "standard", `"f1":`}[random.IntN(3)])
	case reflect.Int:
		v.SetInt(random.Int64N(2))
	}
}

// newStruct returns the Go source of a random struct type, before and after a random change.
func newStruct(depth int, random *rand.Rand) (before, after string) {
	for i := range 2 + random.IntN(3) {
		oldType, newType, tag := "", "", []string{``, `,omitempty`, `,omitzero`}[random.IntN(3)]+`"`
		leaves := []string{"string", "int", "*int", "[]string", "corev1.ResourceRequirements", "struct{ corev1.LocalObjectReference }"}
		if kind := random.IntN(len(leaves) + 1 + 3*depth); kind < len(leaves) {
			oldType, newType = leaves[kind], leaves[kind]
		} else if kind == len(leaves) {
			oldType, newType = "string", "string"
			tag += ` default:"standard"`
		} else {
			wrapper := []string{"", "*", "[]", "map[string]*"}[random.IntN(4)]
			oldType, newType = newStruct(depth-1, random)
			oldType, newType = wrapper+oldType, wrapper+newType
		}
		change := random.IntN(8)
		if change > 1 { // Otherwise the field is added.
			before += fmt.Sprintf("F%d %s `json:\"f%[1]d%[3]s`\n", i, oldType, tag)
		}
		if change < 7 { // Otherwise it is removed.
			after += fmt.Sprintf("F%d %s `json:\"f%[1]d%[3]s`\n", i, newType, tag)
		}
	}
	return "struct{\n" + before + "}", "struct{\n" + after + "}"
}

func runWithGeneratedBuilds(t *testing.T) {
	source := "package storageversion\nimport corev1 \"k8s.io/api/core/v1\"\nvar _ corev1.Pod\nfunc init() {\n"
	for seed := range *schemaSeeds {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		oldSpec, newSpec := newStruct(2, random)
		oldStatus, newStatus := newStruct(1, random)
		source += fmt.Sprintf("generatedBuilds = append(generatedBuilds, [2]binary{binaryWith[%s, %s](), binaryWith[%s, %s]()})\n",
			oldSpec, oldStatus, newSpec, newStatus)
	}
	f := &fleet{t: t}
	file, overlay := filepath.Join(t.TempDir(), "types.go"), filepath.Join(t.TempDir(), "overlay.json")
	f.check(os.WriteFile(file, []byte(source+"}\n"), 0o600))
	f.check(os.WriteFile(overlay, []byte(jsonOf(map[string]map[string]string{"Replace": {"generated_test.go": file}})), 0o600))

	args := []string{"test", "-vet=off", "-count=1", "-v", "-overlay=" + overlay, "-run=^" + t.Name() + "$"}
	info, _ := debug.ReadBuildInfo()
	for _, setting := range info.Settings {
		if setting.Key == "-tags" {
			args = append(args, "-tags="+setting.Value)
		}
	}
	out, err := exec.CommandContext(t.Context(), "go", args...).CombinedOutput()
	if err != nil || !strings.Contains(string(out), "writes were stored") {
		t.Fatalf("%v\n%s", err, out)
	}
	t.Logf("%s", out)
}
