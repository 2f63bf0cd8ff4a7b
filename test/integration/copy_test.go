//go:build matrix

package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/manual"
)

// This follows docs/evolving.md: "Copy the sample", and then the recipes for three releases.
func TestCopyOfTheSampleEvolves(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "my widgets")
	try := func(in string, args ...string) (string, error) {
		command := exec.CommandContext(t.Context(), args[0], args[1:]...)
		command.Dir = in
		output, err := command.CombinedOutput()
		return string(output), err
	}
	run := func(in string, args ...string) {
		t.Helper()
		if output, err := try(in, args...); err != nil {
			t.Fatalf("%v: %v\n%s", args, err, output)
		}
	}
	read := func(file string) string { return controlplane.ReadFile(t, dir, file) }
	edit := func(file, from, to string) {
		t.Helper()
		must(t, os.WriteFile(filepath.Join(dir, file), []byte(manual.ReplaceOnce(t, read(file), from, to)), 0o600))
	}
	// copyFile copies a file, and makes the replacements in it.
	copyFile := func(from, to string, replacements ...string) {
		t.Helper()
		to = filepath.Join(dir, to)
		must(t, os.MkdirAll(filepath.Dir(to), 0o700))
		must(t, os.WriteFile(to, []byte(strings.NewReplacer(replacements...).Replace(read(from))), 0o600))
	}
	// addLike repeats the one line that has the text, with the replacements.
	addLike := func(file, text string, replacements ...string) {
		t.Helper()
		line := regexp.MustCompile(`.*` + regexp.QuoteMeta(text) + `.*\n`).FindString(read(file))
		edit(file, line, line+strings.NewReplacer(replacements...).Replace(line))
	}
	editTypes := func(from, to string) {
		t.Helper()
		for _, file := range []string{"types.go", "v1/types_workerpool.go", "v1beta1/types_workerpool.go"} {
			edit("pkg/apis/widgets/"+file, from, to)
		}
	}
	field := func(name, goType string) string {
		return fmt.Sprintf("// +optional\n%s %s `json:\"%s,omitempty\"`\n", name, goType, strings.ToLower(name))
	}
	setRelease := func(from, to string) {
		t.Helper()
		edit("pkg/apiserver/releases.go", `binaryRelease = "`+from, `binaryRelease = "`+to)
	}
	generate := func() {
		t.Helper()
		run(dir, "hack/update-codegen.sh")
		run(dir, "hack/update-schema-history.sh")
	}
	run(controlplane.Root(t), "hack/copy-sample.sh", dir, "example.org/widgets", "widgets.example.org")
	if found, _ := try(dir, "grep", "-rliE", "StorageRecord|ServerReplica", "."); found != "" {
		t.Errorf("the copy has the sample's status resources in:\n%s", found)
	}

	t.Log("The release history is reset. The first release has an enum, and a field that will be replaced.")
	setRelease("1.3", "1.0")
	must(t, os.Remove(filepath.Join(dir, "pkg/apiserver/earlier_releases_test.go")))
	must(t, os.Truncate(filepath.Join(dir, "pkg/apiserver/schema-history.txt"), 0))
	const spec = "type WorkerPoolSpec struct {\n"
	const specComment = "// WorkerPoolSpec is"
	editTypes(spec, spec+field("Mode", "Mode")+field("Weight", "int32"))
	editTypes(specComment, "// +enum\ntype Mode string\n\nconst ModeSteady Mode = \"Steady\"\n\n"+specComment)
	generate()
	history := read("pkg/apiserver/schema-history.txt")

	t.Log("The next release cannot change a type.")
	setRelease("1.0", "1.1")
	editTypes("Weight int32", "Weight int64")
	output, err := try(dir, "hack/update-schema-history.sh")
	if err == nil || !strings.Contains(output, "spec.weight") {
		t.Errorf("changing a type: got %v:\n%s", err, output)
	}

	t.Log("It replaces that field, adds an enum value and a subresource, and tightens a rule.")
	editTypes(field("Weight", "int64"), field("Share", "int64"))
	editTypes(specComment, "const ModeBurst Mode = \"Burst\"\n\n"+specComment)
	const scale = `"workerpools/scale":`
	edit("pkg/registry/workerpool/storage.go", scale, `"workerpools/report": statusREST{&statusStore},`+"\n"+scale)
	edit("pkg/apis/widgets/validation/validation.go", "maxImageBytes = 1024", "maxImageBytes = 512")
	generate()
	run(dir, "go", "test", "-vet=off", "./pkg/...")
	added := strings.Split(strings.TrimSpace(strings.TrimPrefix(read("pkg/apiserver/schema-history.txt"), history)), "\n")
	var want []string
	for _, version := range []string{"v1", "v1beta1"} {
		kind := " widgets.example.org/" + version + " WorkerPool "
		want = append(want,
			"1.1 add"+kind+"spec.mode=Burst", "1.1 add"+kind+"spec.share int64", "1.1 remove"+kind+"spec.weight")
	}
	slices.Sort(added)
	slices.Sort(want)
	equal(t, "the new lines of the history", strings.Join(added, "\n"), strings.Join(want, "\n"))

	t.Log("The third release adds a version.")
	setRelease("1.1", "1.2")
	const apis = "pkg/apis/widgets/"
	for _, file := range []string{"doc.go", "register.go", "types_workerpool.go", "types_workerclass.go"} {
		copyFile(apis+"v1/"+file, apis+"v2/"+file, "package v1", "package v2", "widgets.v1", "widgets.v2", `"v1"`, `"v2"`)
	}
	edit("hack/update-codegen.sh", `"$internal/v1"`, `"$internal/v1" "$internal/v2"`)
	edit("hack/update-codegen.sh", ",widgets/v1", ",widgets/v1,widgets/v2")
	const install, pools = apis + "install/install.go", "pkg/registry/workerpool/"
	for _, file := range []string{install, pools + "scale.go", pools + "strategy.go"} {
		addLike(file, `widgets/v1"`, "v1", "v2")
	}
	addLike(install, "\tv1.AddToScheme", "v1", "v2")
	addLike(install, "selectImageBy(scheme, v1.", "v1", "v2")
	edit(install, "SetVersionPriority(", "SetVersionPriority(v2.SchemeGroupVersion, ")
	addLike(pools+"scale.go", "\tv1.SchemeGroupVersion.String()", "v1", "v2")
	addLike(pools+"strategy.go", "(v1.SchemeGroupVersion.String()", "v1", "v2")

	t.Log("It also adds a resource, which only that version has.")
	zone := []string{
		"validation.ValidateWorkerClass(object.(*widgets.WorkerClass))", "nil",
		"validation.ValidateWorkerClassUpdate(object.(*widgets.WorkerClass), stored.(*widgets.WorkerClass))", "nil",
		`"example.org/widgets/pkg/apis/widgets/validation"`, "",
		"WorkerClass", "Zone", "workerclasses", "zones", "workerclass", "zone",
	}
	copyFile(apis+"v2/types_workerclass.go", apis+"v2/types_zone.go", zone...)
	copyFile(apis+"v2/types_zone.go", apis+"types_zone.go", "package v2", "package widgets")
	addLike(apis+"register.go", "&WorkerClass{}", zone...)
	addLike(apis+"v2/register.go", "&WorkerClass{}", zone...)
	copyFile("pkg/registry/workerclass/storage.go", "pkg/registry/zone/storage.go", zone...)
	copyFile("pkg/registry/workerclass/strategy.go", "pkg/registry/zone/strategy.go", zone...)
	addLike("pkg/apiserver/server.go", "registry/workerclass", zone...)
	const addZones = `if storage["zones"], err = zone.NewStorage(api.Scheme, options); err != nil { return nil, err }`
	edit("pkg/apiserver/server.go", "return storage, nil", addZones+"\nreturn storage, nil")
	generate()
	run(dir, "go", "test", "-vet=off", "./pkg/...")

	run(dir, "go", "build", "-ldflags=-w", "./cmd/widgets-apiserver")
	controlplane.Binary(t, "1.28", "kube-apiserver")
	run(dir, controlplane.Build(t, "./cmd/skewcheck"), "--hosts=1.28", "--timeout="+controlplane.Timeout.String(),
		"--manifests=artifacts/base/serviceaccount.yaml", "--manifests=artifacts/base/rbac.yaml", "--", "./widgets-apiserver")
}
