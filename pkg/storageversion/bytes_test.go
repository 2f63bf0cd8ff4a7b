package storageversion

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

type (
	oldItem struct {
		Name string `json:"name,omitempty"`
		Size int    `json:"size,omitempty"`
	}
	oldSpec struct {
		Size   int                `json:"size"`
		Legacy string             `json:"legacy,omitempty"`
		Items  []oldItem          `json:"items,omitempty"`
		ByName map[string]oldItem `json:"byName,omitempty"`
	}
	oldStatus struct {
		Phase string `json:"phase,omitempty"`
	}

	newItem struct {
		oldItem
		Extra string `json:"extra,omitempty"`
	}
	// newSpec has lost legacy.
	newSpec struct {
		Size      int                         `json:"size"`
		Items     []newItem                   `json:"items,omitempty"`
		ByName    map[string]newItem          `json:"byName,omitempty"`
		Resources corev1.ResourceRequirements `json:"resources"`
		Policy    string                      `json:"policy,omitempty" default:"Always"`
	}
	newStatus struct {
		Phase  string `json:"phase,omitempty"`
		Reason string `json:"reason,omitempty"`
	}
)

// twoReleases returns the builds of 1.0 and 1.1, each with its schema history.
func twoReleases() (old, current binary) {
	old = binaryWith[oldSpec, oldStatus]().released("1.0")
	return old, binaryWith[newSpec, newStatus]().released("1.1", old)
}

func wantInvalid(t *testing.T, err error, words ...string) {
	t.Helper()
	if !apierrors.IsInvalid(err) {
		t.Fatalf("got %v, want a 422", err)
	}
	wantText(t, "the error", err.Error(), words...)
}

func (r *replica) waitFieldAllowed(path string, allowed bool) {
	r.t.Helper()
	r.eventually(fmt.Sprint(path, " allowed: ", allowed), func() bool { return r.keeper.FieldAllowed(widgets, path) == allowed })
}

func (f *fleet) revisionOf(name string) int64 {
	response, err := f.etcd.Get(f.t.Context(), f.objectKey(name))
	f.check(err)
	return response.Kvs[0].ModRevision
}

func TestGatedStructAndDefaultLeaveTheBytesOfTheOldRelease(t *testing.T) {
	f := newFleet(t)
	oldBuild, newBuild := twoReleases()
	old, current := f.startOf(oldBuild, "1.0", "1.0"), f.startOf(newBuild, "1.1", "1.0")
	f.check(old.create(t.Context(), "a", `{"size":1}`))
	f.check(current.create(t.Context(), "b", `{"size":1,"policy":"Always"}`))
	if a, b := f.raw(f.objectKey("a")), f.raw(f.objectKey("b")); strings.Replace(a, `"a"`, `"b"`, 1) != b {
		t.Errorf("the old release stored %s and the new one %s", a, b)
	}
	wantText(t, "a read", current.read("b"), `"policy":"Always"`)

	// An update that changes nothing must write nothing, or a controller would loop on its own events.
	before := f.revisionOf("a")
	f.eventually("the cache fill", func() bool { list, _ := current.list(); return strings.Contains(list, `"name":"b"`) })
	f.check(current.patch("a", `{}`))
	if f.revisionOf("a") != before {
		t.Error("an empty update was stored")
	}
}

func TestGatedPathsAreRefusedAtAnyDepthUntilFinalization(t *testing.T) {
	f := newFleet(t)
	_, newBuild := twoReleases()
	specs := map[string]string{
		"spec.items[*].extra":  `{"items":[{"name":"a"},{"extra":"x"}]}`,
		"spec.byName[*].extra": `{"byName":{"k":{"extra":"x"}}}`,
		"spec.resources":       `{"resources":{"limits":{"cpu":"1"}}}`,
		"spec.policy":          `{"policy":"Never"}`,
	}
	held := f.startOf(newBuild, "1.1", "1.0")
	for path, spec := range specs {
		wantInvalid(t, held.create(t.Context(), "a", spec), path, "--min-compatibility-version=widgetry=1.1")
	}
	if held.keeper.FieldAllowed(widgets, "spec.resources.limits") || !held.keeper.FieldAllowed(widgets, "spec.size") {
		t.Error("FieldAllowed disagrees with the writes")
	}
	held.stop()

	raised := f.startOf(newBuild, "1.1", "1.1")
	for path, spec := range specs {
		raised.waitFieldAllowed(path, true)
		f.check(raised.create(t.Context(), path, spec))
	}
	f.wantStored("spec.policy", `"policy":"Never"`, `"resources":{}`)
}

func TestGatedStatusIsDroppedWithAWarning(t *testing.T) {
	f := newFleet(t)
	_, newBuild := twoReleases()
	r := f.startOf(newBuild, "1.1", "1.0")
	f.check(r.create(t.Context(), "a", `{"size":1}`))
	warned, err := r.replace("a", `{"spec":{"size":1},"status":{"phase":"Up","reason":"because"}}`)
	f.check(err)
	wantText(t, "the warnings", warned.text, "status.reason was not stored", "widgetry=1.1")
	f.wantStored("a", `"status":{"phase":"Up"}`)
}

func TestRollbackRemovesEmptyStructsAndDefaultsFromEtcd(t *testing.T) {
	f := newFleet(t)
	oldBuild, newBuild := twoReleases()
	raised := f.startOf(newBuild, "1.1", "1.1")
	f.check(raised.create(t.Context(), "plain", `{"size":1,"policy":"Always"}`))
	f.check(raised.create(t.Context(), "user", `{"size":1,"policy":"Never"}`))
	f.wantStored("plain", `"resources":{}`, `"policy":"Always"`)
	raised.stop()

	lowered := f.startOf(newBuild, "1.1", "1.0")
	record := f.waitReason(migrated, "FieldsInUse")
	if got := fmt.Sprint(record.State.PersistedFields, record.Migration.Blockers); got != "[spec.policy] [{user uses spec.policy}]" {
		t.Errorf("got %s", got)
	}
	f.wantStored("plain", `"spec":{"size":1}`)
	f.wantStored("user", `"spec":{"size":1,"policy":"Never"}`)
	f.check(lowered.patch("user", `{"spec":{"policy":"Always"}}`))
	f.waitSettled(stable)
	f.startOf(oldBuild, "1.0", "1.0").read("user")
}

func TestRemovedFieldIsIgnoredAndKeptForARollbackUntilFinalization(t *testing.T) {
	f := newFleet(t)
	first := binaryWith[oldItem, none]().released("1.0")
	second := binaryWith[newItem, none]().released("1.1", first)
	third := binaryWith[oldItem, none]().released("1.2", second)
	old := f.startOf(second, "1.1", "1.1")
	f.check(old.create(t.Context(), "a", `{"size":1,"extra":"x"}`))

	held := f.startOf(third, "1.2", "1.1")
	wantText(t, "a read", held.read("a"), `"spec":{"size":1}`)
	f.check(old.create(t.Context(), "b", `{"size":1,"extra":"x"}`))
	f.check(held.patch("b", `{"spec":{"size":2}}`))
	f.wantStored("b", `"spec":{"size":2,"extra":"x"}`)
	old.stop()

	f.startOf(third, "1.2", "1.2")
	wantText(t, "the blocker", f.waitReason(migrated, "UnconvertibleObjects").Migration.Blockers[0].Reason, "spec.extra", "widgetry=1.2")
	f.wantStored("a", `"extra":"x"`)
	held.stop()
	f.waitSettled(stable)
	f.wantStored("a", `"spec":{"size":1}`)
}

// lossyBinary is release 1.1, with conversions that turn a size of 13 into 0, to v1 or else to v1beta1.
func lossyBinary(toStable bool) binary {
	clip := func(size int, lossy bool) int {
		if lossy && size == 13 {
			return 0
		}
		return size
	}
	b := newBinary(bothVersions,
		func(s plainBeta) plainStable { return plainStable{clip(s.Size, toStable)} },
		func(s plainStable) plainBeta { return plainBeta(s) })
	if !toStable {
		// In memory a widget is a plainStable here, so that v1beta1 can be the poorer version.
		b.newOne = func() runtime.Object { return &widget[plainStable]{} }
		b.newList = func() runtime.Object { return &widgetList[plainStable]{} }
		b.scheme = runtime.NewScheme()
		for version, example := range map[string]runtime.Object{
			runtime.APIVersionInternal: b.newOne(), "v1": b.newOne(), "v1beta1": &widget[plainBeta]{},
		} {
			b.register(version, "Widget", example)
		}
		addConversion(b.scheme, func(s plainBeta) plainStable { return plainStable(s) })
		addConversion(b.scheme, func(s plainStable) plainBeta { return plainBeta{clip(s.Size, true)} })
	}
	return b.released("1.1", binaryOf("1.0"))
}

func TestValueThatTheOldStorageVersionCannotHoldIsRefused(t *testing.T) {
	f := newFleet(t)
	held := f.startOf(lossyBinary(false), "1.1", "1.0")
	f.check(held.create(t.Context(), "a", `{"count":12}`))
	wantInvalid(t, held.patch("a", `{"spec":{"count":13}}`), "spec.count", beta, "widgetry=1.1")
	held.stop()

	raised := f.startOf(lossyBinary(false), "1.1", "1.1")
	f.waitSettled(stable)
	f.check(raised.patch("a", `{"spec":{"count":13}}`))
	f.wantStored("a", `"count":13`)
}

// podBinary has real generated protobuf code: a Pod stands in for an adopter's type.
func podBinary(versions ...string) binary {
	b := binary{scheme: runtime.NewScheme(), configured: versions[0]}
	b.newOne = func() runtime.Object { return &corev1.Pod{} }
	b.newList = func() runtime.Object { return &corev1.PodList{} }
	for _, version := range append([]string{runtime.APIVersionInternal}, versions...) {
		b.register(version, "Widget", b.newOne())
	}
	return b
}

func (r *replica) storeProtobuf() *replica {
	codecs := serializer.NewCodecFactory(r.scheme)
	r.etcdOptions.StorageConfig.Codec = codecs.CodecForVersions(protobuf.NewSerializer(r.scheme, r.scheme),
		codecs.UniversalDeserializer(), schema.GroupVersion{Group: testGroup, Version: "v1"}, runtime.InternalGroupVersioner)
	return r
}

func TestProtobufStorageIsGatedAndMigrated(t *testing.T) {
	f := newFleet(t)
	b := podBinary(bothVersions...)
	for line := range strings.Lines(b.released("1.0").history) {
		switch {
		case strings.Contains(line, " spec.containers[*].workingDir "), strings.Contains(line, " status.reason "):
			line = "1.2" + line[3:]
		case strings.Contains(line, stable+" "):
			line = "1.1" + line[3:]
		}
		b.history += line
	}
	start := func(minimum string) *replica {
		return f.replicaOf(b, "1.2", minimum).storeProtobuf().run().waitServing()
	}
	const gated = `{"containers":[{"name":"c","workingDir":"/work"}]}`

	held := start("1.0")
	f.check(held.create(t.Context(), "a", `{"containers":[{"name":"c"}]}`))
	wantInvalid(t, held.create(t.Context(), "b", gated), "spec.containers[*].workingDir")
	utilruntime.Must(errorOf(held.replace("a", `{"spec":{"containers":[{"name":"c"}]},"status":{"phase":"Running","reason":"Because"}}`)))
	f.wantStored("a", "k8s\x00", beta, "Running")
	before := held.read("a")
	if strings.Contains(before, "Because") {
		t.Errorf("the gated status was stored: %s", before)
	}
	held.stop()

	raised := start("1.2")
	f.waitSettled(stable, "spec.containers[*].workingDir", "status.reason")
	f.wantStored("a", "k8s\x00", stable+"\x12")
	if after := raised.read("a"); after != strings.Replace(before, beta, stable, 1) {
		t.Errorf("%s became %s", before, after)
	}
	raised.waitFieldAllowed("spec.containers[*].workingDir", true)
	f.check(raised.create(t.Context(), "b", gated))
	raised.stop()
	start("1.1")
	wantText(t, "the blocker", fmt.Sprint(f.waitReason(migrated, "FieldsInUse").Migration.Blockers), "{b uses spec.containers[*].workingDir}")
}
