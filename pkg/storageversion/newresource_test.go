package storageversion

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apiserver/pkg/storage"
)

const (
	gadgetMarker = "resource:gadgets." + testGroup
	gadgetKey    = "/" + testGroup + "/gadgets/g"
)

var gadgets = schema.GroupResource{Group: testGroup, Resource: "gadgets"}

func newGadget() runtime.Object { return &widget[none]{} }

func gadgetBinary() binary {
	b := binaryOf("1.0")
	b.register(runtime.APIVersionInternal, "Gadget", newGadget())
	b.register("v1beta1", "Gadget", newGadget())
	return b.released("1.1", b)
}

// gadgeteer is a replica of release 1.1, which adds the resource gadgets.
type gadgeteer struct {
	*replica
	gadgets storage.Interface
}

func (f *fleet) gadgeteer(minimum string, change ...func(*replica)) gadgeteer {
	f.t.Helper()
	r := f.replicaOf(gadgetBinary(), "1.1", minimum)
	for _, apply := range change {
		apply(r)
	}
	f.check(r.build())
	store, err := r.newStoreOf("gadgets", newGadget, func() runtime.Object { return &widgetList[none]{} })
	f.check(err)
	return gadgeteer{r.run().waitServing(), store}
}

func (g gadgeteer) createGadget(ctx context.Context) error {
	gadget := newGadget()
	g.check(json.Unmarshal([]byte(`{"metadata":{"name":"g"}}`), gadget))
	return g.gadgets.Create(ctx, gadgetKey, gadget, newGadget(), 0)
}

func (g gadgeteer) waitAllowed(allowed bool) {
	g.t.Helper()
	g.eventually(fmt.Sprint("gadgets allowed: ", allowed), func() bool { return g.keeper.ResourceAllowed(gadgets) == allowed })
}

func (g gadgeteer) oldestRelease() string {
	return g.keeper.coordinator.View().Entries[gadgets].Record.OldestRelease
}

func TestNewResourceIsGatedByTheReplicasThatLackIt(t *testing.T) {
	f := newFleet(t)
	old, raised := f.start("1.0", "1.0"), f.gadgeteer("1.1")
	f.eventually("agreement", func() bool { return len(raised.keeper.coordinator.View().Entries[gadgets].Record.Conditions) > 1 })
	wantInvalid(t, raised.createGadget(t.Context()), "gadgets", "--min-compatibility-version=widgetry=1.1")
	if oldest := raised.oldestRelease(); oldest != "1.0" {
		t.Errorf("while no gadget can exist, the oldest release is %s", oldest)
	}

	old.stop()
	raised.waitAllowed(true)
	f.check(raised.createGadget(t.Context()))
	f.replica("1.0", "1.0").run().wantRefusal(gadgetMarker, "the newer release")

	// During a rollback, the older resource lists the marker for as long as a gadget exists.
	raised.stop()
	lowered := f.gadgeteer("1.0")
	f.eventually("the blocker", func() bool { return lowered.keeper.coordinator.View().Entries[gadgets].Blocked() })
	f.replica("1.0", "1.0").run().wantRefusal(gadgetMarker)
	f.check(lowered.gadgets.Delete(t.Context(), gadgetKey, newGadget(), nil, storage.ValidateAllObjectFunc, nil, storage.DeleteOptions{}))
	if record := f.waitSettled(beta); record.OldestRelease != "1.0" {
		t.Errorf("the oldest release is %s", record.OldestRelease)
	}
	f.start("1.0", "1.0")
}

func TestResourceIsNotAllowedOnAViewInWhichAnOldReplicaHasSinceJoined(t *testing.T) {
	f := newFleet(t)
	first := f.start("1.0", "1.0")
	raised := f.gadgeteer("1.1")
	allowing, landed := raised.holdBefore("state/gadgets"), raised.holdAfter("state/gadgets")
	first.stop()
	allowing.wait()

	// A replica without the gadgets' registry withdraws the marker, so an old one can join. Neither stores gadgets.
	lowered := f.replicaOf(gadgetBinary(), "1.1", "1.0")
	f.check(lowered.build())
	lowered.run().waitServing()
	f.waitSettled(beta)
	f.start("1.0", "1.0")
	lowered.stop()
	allowing.open()
	landed.wait()
	if state := f.raw(f.root() + "state/gadgets"); state != `{"format":1,"encoding":"`+beta+`","persisted":["`+beta+`"]}` {
		t.Errorf("beside an old replica, the state is %s", state)
	}
	landed.open()
}

func TestResourceThatIsInUseAtAdoptionIsNotGated(t *testing.T) {
	for name, before := range map[string]func(*fleet){
		"it has objects": func(f *fleet) {
			f.start("1.0", "1.0").stop()
			f.put(f.prefix+gadgetKey+"0", `{"kind":"Gadget","apiVersion":"`+beta+`"}`)
		},
		"an earlier library recorded it": func(f *fleet) {
			f.start("1.0", "1.0").stop()
			f.put(f.root()+"state/gadgets", f.raw(f.stateKey()))
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			before(f)
			f.check(f.gadgeteer("1.0").createGadget(t.Context()))
		})
	}
}

func TestResourceNewerThanTheEmulatedReleaseStoresNothing(t *testing.T) {
	f := newFleet(t)
	g := f.gadgeteer("1.0", func(r *replica) { r.release.SetEmulationVersion(version.MustParse("1.0")) })
	wantInvalid(t, g.createGadget(t.Context()), "gadgets")
	if g.keeper.Serves(gadgets.WithVersion("v1beta1")) || !g.keeper.Serves(widgets.WithVersion("v1beta1")) {
		t.Error("Serves is wrong")
	}
}
