package storageversion

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/util"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

const red = `{"size":1,"color":"red"}`

func wantColorRefused(t *testing.T, err error) {
	t.Helper()
	if !apierrors.IsInvalid(err) {
		t.Fatalf("got %v, want the field refused", err)
	}
	wantText(t, "the error", err.Error(), color, "--min-compatibility-version=widgetry=1.2")
}

func (r *replica) waitColorAllowed(allowed bool) {
	r.t.Helper()
	r.eventually(fmt.Sprint("the field allowed: ", allowed), func() bool {
		return len(r.entry().AllowedFields) > 0 == allowed
	})
}

func TestFieldIsRefusedWhileAReplicaOrTheMinimumPredatesIt(t *testing.T) {
	f := newFleet(t)
	old, held, raised := f.start("1.1", "1.1"), f.start("1.2", "1.1"), f.start("1.2", "1.2")
	f.check(raised.create(t.Context(), "a", `{"size":1}`))
	wantColorRefused(t, raised.create(t.Context(), "b", red))
	wantColorRefused(t, raised.patch("a", `{"spec":`+red+`}`))

	old.stop()
	f.eventually("the old replica go", func() bool { return len(raised.keeper.coordinator.View().Members[testGroup]) == 2 })
	wantColorRefused(t, raised.create(t.Context(), "b", red))
	wantColorRefused(t, held.create(t.Context(), "b", red))

	held.stop()
	raised.waitColorAllowed(true)
	f.check(raised.patch("a", `{"spec":`+red+`}`))
	if record := f.waitSettled(stable, color); record.OldestRelease != "1.2" {
		t.Errorf("the oldest release is %s", record.OldestRelease)
	}
	f.replica("1.1", "1.1").run().wantRefusal(color, "the newer release", "--min-compatibility-version=widgetry=1.1")
}

func TestOldReplicaThatWakesLateNeverDropsTheField(t *testing.T) {
	f := newFleet(t)
	old, current := f.start("1.1", "1.1"), f.start("1.2", "1.2")
	f.check(old.create(t.Context(), "a", `{"size":1}`))
	allowing := current.holdBefore("state/")
	rejoin := old.expire()
	rejoin.wait()
	allowing.open()
	current.waitColorAllowed(true)
	f.check(current.patch("a", `{"spec":`+red+`}`))

	// Were it served without the field, a client could write it back that way through any replica.
	wantText(t, "a read", fmt.Sprint(old.get("a")), "does not know", color)
	if err := old.patch("a", `{"spec":{"size":2}}`); err == nil {
		t.Error("the old replica updated the object")
	}
	rejoin.open()
	old.wantRefusal(color)
	f.wantStored("a", `"color":"red"`, `"count":1`)
}

func TestGoingBackNamesTheObjectsThatUseTheField(t *testing.T) {
	f := newFleet(t)
	raised := f.start("1.2", "1.2")
	f.check(raised.create(t.Context(), "user", red))
	f.check(raised.create(t.Context(), "plain", `{"size":1}`))
	lowered := f.start("1.2", "1.1")

	m := f.waitReason(migrated, "FieldsInUse").Migration
	if m.Blocked != 1 || m.Blockers[0] != (Blocker{Object: "user", Reason: "uses " + color}) {
		t.Errorf("got %+v", m)
	}
	raised.waitColorAllowed(false)
	wantColorRefused(t, raised.patch("plain", `{"spec":`+red+`}`))
	f.check(lowered.patch("user", `{"metadata":{"labels":{"k":"v"}}}`)) // Existing use goes on.
	f.wantStored("user", `"color":"red"`)

	f.check(lowered.patch("user", `{"spec":{"color":""}}`))
	f.waitSettled(stable)
	f.check(f.start("1.1", "1.1").get("user"))
}

func TestFieldWriteHeldUntilAfterItWasWithdrawnIsRefused(t *testing.T) {
	f := newFleet(t)
	raised := f.start("1.2", "1.2")
	held := raised.holdBefore("/widgets/late")
	created := inBackground(func() error { return raised.create(t.Context(), "late", red) })
	held.wait()
	f.start("1.2", "1.1")
	f.waitSettled(stable)
	held.open()
	wantColorRefused(t, created())
}

func TestEmulatedReleaseDecodesOnlyWhatThatReleaseDid(t *testing.T) {
	f := newFleet(t)
	f.put(f.objectKey("colored"), storedWidget(beta, "colored", red))
	f.put(f.objectKey("stable"), storedWidget(stable, "stable", `{"count":1}`))
	f.put(f.objectKey("labelled"), `{"kind":"Widget","apiVersion":"`+beta+`","metadata":{"name":"labelled","futureMetadata":1},"spec":{"size":1}}`)
	r := f.replica("1.2", "1.0")
	r.release.SetEmulationVersion(version.MustParse("1.0"))
	f.check(r.build())

	f.check(r.get("colored")) // It has the Go field, so nothing is lost.
	wantText(t, "a read", fmt.Sprint(r.get("stable")), "does not know", stable)
	f.check(r.get("labelled"))
}

func TestFieldWithADefaultIsStoredOnlyWithAnotherValue(t *testing.T) {
	f := newFleet(t)
	r := f.replica("1.2", "1.1")
	r.scheme.AddTypeDefaultingFunc(&widget[coloredStable]{}, func(o any) {
		spec := &o.(*widget[coloredStable]).Spec
		spec.Color = cmp.Or(spec.Color, "grey")
	})
	f.check(r.run().waitServing().create(t.Context(), "a", `{"size":1,"color":"grey"}`))
	f.wantStored("a", `"spec":{"count":1}`)
	wantColorRefused(t, r.patch("a", `{"spec":`+red+`}`))
}

func isGrey(o runtime.Object) bool { return o.(*widget[coloredBeta]).Spec.Color == "grey" }

func TestDefaultThatCannotBeLeftOutIsRefusedAtStart(t *testing.T) {
	r := newFleet(t).replica("1.2", "1.1")
	r.fields = []Field{{Path: "the color grey", Since: "1.2", InUse: isGrey}}
	r.scheme.AddTypeDefaultingFunc(&widget[coloredStable]{}, func(o any) { o.(*widget[coloredStable]).Spec.Color = "grey" })
	wantText(t, "the error", fmt.Sprint(r.build()), "the color", "has a default")
}

func TestDefaultThatOnlySomeObjectsGetIsNeverStored(t *testing.T) {
	f := newFleet(t)
	old := f.start("1.0", "1.0")
	f.check(old.create(t.Context(), "big", `{"size":100}`))
	old.stop()
	r := f.replica("1.2", "1.1")
	r.scheme.AddTypeDefaultingFunc(&widget[coloredBeta]{}, func(o any) {
		if spec := &o.(*widget[coloredBeta]).Spec; spec.Size == 100 {
			spec.Color = "grey"
		}
	})
	r.run().waitServing()
	record := f.waitReason(migrated, "UnconvertibleObjects")
	wantText(t, "the blocker", record.Migration.Blockers[0].Reason, color)
	if len(record.State.PersistedFields) > 0 {
		t.Errorf("the record lists %v", record.State.PersistedFields)
	}
	f.wantStored("big", `"spec":{"size":100}`)
}

func TestListedFieldIsGatedLikeAGeneratedOne(t *testing.T) {
	f := newFleet(t)
	start := func(minimum string) *replica {
		r := f.replicaOf(binaryOf("1.2"), "1.3", minimum)
		r.fields = []Field{{Path: "grey", Since: "1.3", InUse: isGrey}}
		return r.run().waitServing()
	}
	held := start("1.2")
	f.check(held.create(t.Context(), "a", red))
	wantInvalid(t, held.patch("a", `{"spec":{"color":"grey"}}`), "grey", "widgetry=1.3")
	held.stop()

	raised := start("1.3")
	raised.waitFieldAllowed("grey", true)
	f.check(raised.patch("a", `{"spec":{"color":"grey"}}`))
	f.waitOldest("1.3")
	f.replica("1.2", "1.2").run().wantRefusal("grey")
}

func TestNoReleaseBeforeAdoptedInIsCalledSafe(t *testing.T) {
	f := newFleet(t)
	r := f.replica("1.2", "1.0")
	r.adoptedIn = "1.1"
	r.run()
	if oldest := f.waitSettled(beta).OldestRelease; oldest != "1.1" {
		t.Errorf("the oldest release is %s", oldest)
	}
}

// bornWith returns release 1.1, which adds spec.color to v1beta1, and adds v1 with that field from the start.
func bornWith() binary { return colored(bothVersions...).released("1.1", binaryOf("1.0")) }

func TestFieldIsFoundInAVersionThatWasBornWithIt(t *testing.T) {
	f := newFleet(t)
	raised := f.startOf(bornWith(), "1.1", "1.1")
	f.check(raised.create(t.Context(), "user", red))
	lowered := f.startOf(bornWith(), "1.1", "1.0")
	wantText(t, "the blockers", fmt.Sprint(f.waitReason(migrated, "FieldsInUse").Migration.Blockers), "{user uses spec.color}")
	raised.stop()

	f.eventually("the migration", func() bool { return strings.Contains(f.raw(f.objectKey("user")), beta) })
	f.check(lowered.patch("user", `{"metadata":{"labels":{"k":"v"}}}`))
	f.wantStored("user", `"color":"red"`)
	if record := f.waitReason(migrated, "FieldsInUse"); record.OldestRelease != "1.1" {
		t.Errorf("the oldest release is %s", record.OldestRelease)
	}
}

func TestFieldOutlivesTheVersionThatGatedIt(t *testing.T) {
	r := newFleet(t).startOf(colored("v1").released("1.2", bornWith()), "1.2", "1.2")
	if !r.keeper.FieldAllowed(widgets, color) {
		t.Error("the field is not allowed")
	}
}

// withEnums returns a build whose definitions list these values for status.phase and spec.items[*].name.
func withEnums(values ...any) binary {
	b := binaryWith[oldSpec, oldStatus]()
	b.openAPI = func(ref common.ReferenceCallback) map[string]common.OpenAPIDefinition {
		with := func(name string, s spec.Schema) *spec.Schema { return new(spec.Schema).SetProperty(name, s) }
		enum := *spec.StringProperty().WithEnum(values...)
		items := spec.ArrayProperty(&spec.Schema{SchemaProps: spec.SchemaProps{Ref: ref("example.test/api.Item")}})
		root := with("spec", *with("items", *items)).SetProperty("status", *with("phase", enum))
		return map[string]common.OpenAPIDefinition{
			util.GetCanonicalTypeName(b.newOne()): {Schema: *root},
			"example.test/api.Item":               {Schema: *with("name", enum)},
		}
	}
	return b
}

func TestNewEnumValueIsGated(t *testing.T) {
	f := newFleet(t)
	oldBuild := withEnums("Up").released("1.0")
	newBuild := withEnums("Up", "On hold").released("1.1", oldBuild)
	const uses = `{"spec":{"items":[{"name":"Up"},{"name":"On hold"}]}}`
	held := f.startOf(newBuild, "1.1", "1.0")
	f.check(held.create(t.Context(), "a", `{"legacy":"On hold","items":[{"name":"Up"}]}`))
	wantInvalid(t, held.patch("a", uses), "spec.items[*].name=On%20hold", "widgetry=1.1")
	wantInvalid(t, held.patch("a", `{"status":{"phase":"On hold"}}`), "status.phase=On%20hold")
	held.stop()

	raised := f.startOf(newBuild, "1.1", "1.1")
	raised.waitFieldAllowed("spec.items[*].name=On%20hold", true)
	f.check(raised.patch("a", uses))
	raised.stop()
	lowered := f.startOf(newBuild, "1.1", "1.0")
	wantText(t, "the blockers", fmt.Sprint(f.waitReason(migrated, "FieldsInUse").Migration.Blockers), "{a uses spec.items[*].name=On%20hold}")
	f.replicaOf(oldBuild, "1.0", "1.0").run().wantRefusal("On%20hold")
	f.check(lowered.patch("a", `{"metadata":{"labels":{"k":"v"}}}`))
	f.check(errorOf(lowered.replace("a", `{"spec":{"size":1}}`)))
	f.waitOldest("1.0")
}
