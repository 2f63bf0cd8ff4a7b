package storageversion

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/spf13/pflag"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/component-base/compatibility"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
)

// byDefault is the minimum of a replica that has no explicit one.
const byDefault = ""

func (r *replica) wantMinimum(want string) *replica {
	r.t.Helper()
	if got := r.entry().Minimum.String(); got != want {
		r.t.Fatalf("the minimum is %s, want %s", got, want)
	}
	return r
}

func (f *fleet) releasesKey() string { return f.prefix + "/_storageversion/_releases/widgetry" }

func (f *fleet) waitReleases(what string, holds func(record.Releases) bool) {
	f.t.Helper()
	f.eventually(what, func() bool {
		var releases record.Releases
		return json.Unmarshal([]byte(f.raw(f.releasesKey())), &releases) == nil && holds(releases)
	})
}

// asEarlierLibrary leaves etcd as a library that stored no minimum would have. No replica may be running.
func (f *fleet) asEarlierLibrary() {
	f.check(errorOf(f.etcd.Delete(f.t.Context(), f.releasesKey())))
	var stored record.StoredRecord
	f.check(json.Unmarshal([]byte(f.raw(f.root()+"records/widgets")), &stored))
	stored.TracksReleases = false
	f.put(f.root()+"records/widgets", jsonOf(stored))
}

// putEarlierMember adds the member key that a replica with such a library has.
func (f *fleet) putEarlierMember(release, minimum string, support record.Support) {
	member := record.Replica{Release: release, MinCompatibility: minimum, Resources: map[string]record.Support{"widgets": support}}
	f.put(f.root()+"members/earlier", jsonOf(member))
}

func TestNewInstallationHasTheWholeAPI(t *testing.T) {
	f := newFleet(t)
	f.check(f.start("1.2", byDefault).wantMinimum("1.2").create(t.Context(), "a", red))
}

func TestAdoptionStartsOneReleaseBack(t *testing.T) {
	f := newFleet(t)
	f.put(f.objectKey("a"), storedWidget(beta, "a", `{"size":1}`))
	wantColorRefused(t, f.start("1.2", byDefault).wantMinimum("1.1").create(t.Context(), "b", red))
}

func TestAnyRolloutCanBeUndoneAndTheNextFinalizesIt(t *testing.T) {
	for _, c := range [][3]string{{"1.0", "1.2", "1.3"}, {"1.9", "2.0", "2.1"}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			f := newFleet(t)
			oldBuild := binaryWith[oldItem, none]().released(c[0])
			newBuild := binaryWith[newItem, none]().released(c[1], oldBuild)
			old := f.startOf(oldBuild, c[0], byDefault)
			current := f.startOf(newBuild, c[1], byDefault).wantMinimum(c[0])
			old.stop()
			wantInvalid(t, current.create(t.Context(), "a", `{"extra":"x"}`), "spec.extra")
			current.stop()
			f.startOf(newBuild, c[1], byDefault).wantMinimum(c[0]).stop() // A restart.
			f.startOf(oldBuild, c[0], byDefault).wantMinimum(c[0]).stop() // A rollback.
			current = f.startOf(newBuild, c[1], byDefault).wantMinimum(c[0])

			f.startOf(newBuild, c[2], byDefault).wantMinimum(c[1])
			current.waitFieldAllowed("spec.extra", true)
		})
	}
}

func TestCanaryThatWasRemovedIsNeverFinalized(t *testing.T) {
	f := newFleet(t)
	old := f.start("1.0", byDefault)
	f.start("1.1", byDefault).stop()
	old.stop()
	f.start("1.2", byDefault).wantMinimum("1.0")
}

func TestRestartBesideALowerReleaseFinalizesNothing(t *testing.T) {
	f := newFleet(t)
	old, _, newest := f.start("1.0", byDefault), f.start("1.1", byDefault), f.start("1.2", byDefault)
	old.stop()
	newest.stop()
	f.start("1.2", byDefault).wantMinimum("1.0")
}

func TestExplicitMinimumOutlastsItsFlag(t *testing.T) {
	f := newFleet(t)
	f.start("1.1", byDefault).stop()
	held := f.start("1.2", byDefault)
	raised := f.start("1.2", "1.2")
	f.start("1.2", byDefault).wantMinimum("1.1").stop() // Not every replica has the flag yet.
	held.stop()
	f.waitReleases("finalization", func(r record.Releases) bool { return r.Minimum.String() == "1.2" })
	raised.stop()
	follower := f.start("1.2", byDefault).wantMinimum("1.2")

	f.start("1.2", "1.1").stop()
	follower.eventually("the lower minimum", func() bool { return follower.entry().Minimum.String() == "1.1" })
	f.waitOldest("1.1")
}

func TestMinimumOfAnEarlierLibraryIsTakenOver(t *testing.T) {
	f := newFleet(t)
	first := f.start("1.2", "1.1")
	f.waitSettled(stable)
	support := first.keeper.coordinator.View().Members[testGroup][0].Resources["widgets"]
	first.stop()
	f.asEarlierLibrary()
	f.start("1.3", byDefault).wantMinimum("1.1").stop() // From the record.

	f.asEarlierLibrary()
	f.putEarlierMember("1.2", "1.2", support)
	f.start("1.2", byDefault).wantMinimum("1.2") // From the member key.
}

func TestVersionFlagsAreExplicitOnlyIfTheyNameTheComponent(t *testing.T) {
	for _, c := range []struct {
		flag    string
		skipSet bool
		want    string
	}{
		{flag: "--min-compatibility-version=", want: "1.1 false <nil>"},
		{flag: "--min-compatibility-version=other=1.0", want: "1.1 false <nil>"},
		{flag: "--emulated-version=widgetry=1.1", want: "1.0 false <nil>"},
		{flag: "--emulated-version=widgetry=1.0", want: "1.0 false <nil>"},
		{flag: "--min-compatibility-version=other=1.0,widgetry=1.1", want: "1.1 true <nil>"},
		{flag: "--min-compatibility-version=widgetry=1.2", want: "1.2 true <nil>"},
		{flag: "--min-compatibility-version=widgetry=1.2", skipSet: true, want: "has no effect: call the component registry's Set"},
		{flag: "--emulated-version=widgetry=1.1", skipSet: true, want: "has no effect"},
	} {
		registry := compatibility.NewComponentGlobalsRegistry()
		release, _ := registry.ComponentGlobalsOrRegister("widgetry", compatibility.NewEffectiveVersionFromString("1.2", "1.0", "1.0"), nil)
		registry.ComponentGlobalsOrRegister("other", compatibility.NewEffectiveVersionFromString("1.2", "", ""), nil)
		flags, options := pflag.NewFlagSet("", pflag.PanicOnError), NewOptions()
		options.AddFlags(flags)
		registry.AddFlags(flags)
		_ = flags.Parse([]string{c.flag})
		if !c.skipSet {
			_ = registry.Set() // The result shows a failure.
		}
		got, explicit, err := options.compatibility(API{Component: "widgetry", Release: release})
		wantText(t, c.flag, fmt.Sprint(got.Minimum, explicit, err), c.want)
	}
}

func TestServerWithItsOwnFeatureGatesFlagCanSetTheMinimum(t *testing.T) {
	r := newFleet(t).replica("1.2", byDefault)
	flags := pflag.NewFlagSet("", pflag.PanicOnError)
	flags.String("feature-gates", "", "")
	r.options.AddFlags(flags)
	r.options.AddMinCompatibilityFlag(flags)
	r.check(flags.Parse([]string{"--min-compatibility-version=widgetry=1.1"}))
	r.run().waitServing().wantMinimum("1.1")
}

func TestBuildWithOtherTypesForTheSameReleaseIsRefused(t *testing.T) {
	shipped := binaryWith[oldItem, none]().released("1.0")
	forgot := binaryWith[newItem, none]().released("1.0", shipped)
	type wider struct {
		Name string  `json:"name,omitempty"`
		Size float64 `json:"size,omitempty"`
	}
	for name, c := range map[string]struct {
		before, after binary
		release, kind string
	}{
		"a field":              {shipped, forgot, "1.0", "Widget"},
		"raised only too late": {shipped, forgot.released("1.1", forgot), "1.1", "Widget"},
		"a type":               {shipped, binaryWith[wider, none]().released("1.0"), "1.0", "Widget"},
		"an enum value":        {withEnums("a").released("1.0"), withEnums("a", "b").released("1.0"), "1.0", "Widget"},
		"a kind":               {binaryOf("1.0"), gadgetBinary().released("1.0"), "1.0", "Gadget"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			running := f.startOf(c.before, "1.0", byDefault)
			f.replicaOf(c.after, c.release, byDefault).run().wantRefusal(c.kind+"."+testGroup, "release 1.0", "raise the release", "--storage-accept-changed-types")

			developer := f.replicaOf(c.after, c.release, byDefault)
			developer.options.AcceptChangedTypes = true
			developer.run().waitServing().stop()
			f.startOf(c.after, c.release, byDefault)
			running.createMany(1)
		})
	}
}

func TestNewKeysStaySmallOverManyReleases(t *testing.T) {
	f := newFleet(t)
	b := binaryOf("1.0")
	for minor := range 8 {
		f.startOf(b, fmt.Sprint("1.", minor), "1.0").stop()
	}
	response, err := f.etcd.Get(t.Context(), f.releasesKey(), clientv3.WithPrefix())
	f.check(err)
	if size := len(response.Kvs[0].Value); size > 500 {
		t.Errorf("the key has %d bytes", size)
	}
}
