package negotiate

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	clientfeatures "k8s.io/client-go/features"
	clientfeaturestesting "k8s.io/client-go/features/testing"
	"k8s.io/client-go/tools/cache"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/apis"
	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/state"
)

// quickly is how long a change of the host may take to reach an informer.
const quickly = 4 * time.Second

// mixedInterval is how often kube-apiservers that disagree are probed.
const mixedInterval = 15 * time.Second

// bubble runs a test in fake time, with both kinds of reflector. The bubble fails it if a goroutine is left.
func bubble(t *testing.T, name string, test func(*testing.T)) {
	for _, watchList := range []bool{true, false} {
		t.Run(fmt.Sprintf("%s/WatchList=%t", name, watchList), func(t *testing.T) {
			clientfeaturestesting.SetFeatureDuringTest(t, clientfeatures.WatchListClient, watchList)
			synctest.Test(t, test)
		})
	}
}

func TestBestVersionIsUsed(t *testing.T) {
	for _, tc := range []struct {
		served  []string
		state   State
		version string
	}{
		{[]string{"v1", "v1beta3"}, Native, "v1"},
		{[]string{"v1beta3", "v1beta2"}, Converted, "v1beta3"},
		{[]string{"v1beta2", "v1beta1"}, Converted, "v1beta2"},
		{[]string{"v1beta1"}, Converted, "v1beta1"},
	} {
		bubble(t, tc.version, func(t *testing.T) {
			h := newFakeHost(serving{flowSchemas: tc.served, levels: tc.served})
			h.put(flowSchemas, "a", "b")
			f := newFixture(t, h, New())
			informer := f.inform(flowSchemas)
			after(0)
			f.wantState(flowSchemas, tc.state, tc.version)
			f.wantCached(informer, "a", "b")
			must(t, f.n.tracker.Ready())

			h.put(flowSchemas, "c")
			h.remove(flowSchemas, "a")
			after(0)
			f.wantCached(informer, "b", "c")
			for _, worse := range tc.served[1:] {
				if h.count("/"+worse) > 0 {
					t.Errorf("the host was asked for %s", worse)
				}
			}
			if f.wantState(policies, Off, ""); h.count("admission") > 0 {
				t.Error("the host was asked for an API that nothing uses")
			}
		})
	}
}

func TestInformerFollowsTheHostWithoutBackingOff(t *testing.T) {
	bubble(t, "upgrades and rollbacks", func(t *testing.T) {
		h := newFakeHost(serving{flowSchemas: {"v1"}})
		f := newFixture(t, h, New())
		f.inform(flowSchemas)
		informer := f.inform(policies)
		after(time.Second)
		f.wantState(policies, Absent, "")
		f.wantCached(informer)

		h.put(policies, "0")
		for i, version := range []string{"v1alpha1", "v1beta1", "v1", "v1", "v1beta1", "v1", "v1alpha1"} {
			h.restart()
			h.remove(policies, fmt.Sprint(i))
			h.put(policies, fmt.Sprint(i+1))
			after(time.Duration(i*i*i) * 5 * time.Second)
			must(t, f.n.tracker.Ready())

			changed, before := f.n.Changed(), f.status(policies)
			h.restart(serving{flowSchemas: {"v1"}, policies: {version}})
			after(quickly)
			f.wantCached(informer, fmt.Sprint(i+1))
			select {
			case <-changed:
			default:
				if before.Version != version {
					t.Fatalf("no change was announced for %s", version)
				}
			}
		}
		if h.count("watch=true", "resourceVersion=0") > 0 {
			t.Error("the resourceVersion of a made-up list reached the host")
		}
	})
	bubble(t, "an API that appears while no watch breaks", func(t *testing.T) {
		h := newFakeHost(serving{})
		f := newFixture(t, h, New())
		informer := f.inform(policies)
		after(time.Hour + time.Second)
		h.put(policies, "a")
		h.change(func() { h.backends = []serving{{policies: {"v1"}}} })
		after(14 * time.Second)
		f.wantCached(informer, "a")
	})
	bubble(t, "a token that expires", func(t *testing.T) {
		h := newFakeHost(serving{policies: {"v1"}})
		f := newFixture(t, h, New())
		informer := f.inform(policies)
		after(time.Minute)
		h.change(func() { h.token = "second" })
		h.restart(h.backends...)
		h.put(policies, "a")
		after(quickly)
		f.wantCached(informer, "a")
	})
	bubble(t, "a list of several pages", func(t *testing.T) {
		h := newFakeHost(serving{policies: {"v1beta1"}})
		var names []string
		for i := range 1001 {
			names = append(names, fmt.Sprintf("%04d", i))
		}
		h.put(policies, names...)
		f := newFixture(t, h, New())
		informer := f.inform(policies)
		after(0)
		f.wantCached(informer, names...)
	})
}

// loaded returns a host with one policy, and a check that an informer has just the given ones.
func loaded(t *testing.T, backends ...serving) (*fakeHost, *fixture, func(names ...string)) {
	h := newFakeHost(backends...)
	h.put(policies, "a")
	f := newFixture(t, h, New())
	informer := f.inform(policies)
	after(quickly)
	f.wantCached(informer, "a")
	return h, f, func(names ...string) { t.Helper(); f.wantCached(informer, names...) }
}

func TestPoliciesAreDroppedOnlyAfterAMinuteOfAbsence(t *testing.T) {
	bubble(t, "absent throughout", func(t *testing.T) {
		h, f, wantCached := loaded(t, serving{policies: {"v1"}})
		h.restart(serving{})
		after(state.AbsenceGrace - time.Second)
		wantCached("a")
		if reason := f.status(policies).Reason; !strings.Contains(reason, "no longer serves") {
			t.Errorf("the reason is %q", reason)
		}
		after(quickly)
		wantCached()
		f.wantState(policies, Absent, "")
	})
	bubble(t, "unreachable in between", func(t *testing.T) {
		h, _, wantCached := loaded(t, serving{policies: {"v1"}})
		for _, backends := range [][]serving{{{}}, nil, {{}}} {
			h.restart(backends...)
			after(state.AbsenceGrace - 10*time.Second)
			wantCached("a")
		}
	})
}

func TestMixedControlPlane(t *testing.T) {
	old, upgraded := serving{policies: {"v1beta1"}}, serving{policies: {"v1", "v1beta1"}}
	for name, tc := range map[string]struct {
		backends []serving
		state    State
		version  string
	}{
		"the version that all serve is preferred": {[]serving{upgraded, old, upgraded}, Converted, "v1beta1"},
		"an API that only some serve is served":   {[]serving{{}, {}, upgraded}, Native, "v1"},
	} {
		bubble(t, name, func(t *testing.T) {
			h, f, wantCached := loaded(t, tc.backends...)
			f.wantState(policies, tc.state, tc.version)
			states := f.states(policies)
			for range 20 {
				h.restart(tc.backends...)
				h.put(policies, "b")
				after(quickly)
				wantCached("a", "b")
				h.remove(policies, "b")
				after(state.AbsenceGrace)
				wantCached("a")
			}
			if seen := states(); len(seen) != 1 {
				t.Fatalf("the state flapped between %q", seen)
			}
			h.change(func() { h.backends = []serving{upgraded} })
			after(time.Minute + mixedInterval)
			f.wantState(policies, Native, "v1")
		})
	}
	bubble(t, "a failed probe of the version in use changes nothing", func(t *testing.T) {
		h, f, _ := loaded(t, upgraded, old)
		h.fail(answering("/v1beta1?", http.StatusServiceUnavailable, ""))
		after(2 * mixedInterval)
		f.wantState(policies, Converted, "v1beta1")
	})
	bubble(t, "one lucky probe changes nothing", func(t *testing.T) {
		h, f, _ := loaded(t, upgraded, old)
		h.restart(upgraded)
		after(2 * mixedInterval)
		f.wantState(policies, Converted, "v1beta1")
	})
}

func TestIdleServerSendsFewRequests(t *testing.T) {
	for version, perMinute := range map[string]float64{"v1": 1, "v1beta1": 6, "none": 6} {
		bubble(t, version, func(t *testing.T) {
			backend := serving{}
			h := newFakeHost(backend)
			for _, api := range apis.Builtin() {
				backend[api.Resource] = []string{version}
			}
			f := newFixture(t, h, New())
			for _, api := range apis.Builtin() {
				f.inform(api.Resource)
			}
			after(quickly)
			before := h.count()
			after(50 * time.Minute)
			if got := float64(h.count()-before) / 50; got > perMinute {
				t.Errorf("got %.1f requests a minute, want at most %.0f", got, perMinute)
			}
		})
	}
}

func TestInformerFollowsARestoredHost(t *testing.T) {
	bubble(t, "whose revision is lower", func(t *testing.T) {
		h := newFakeHost(serving{policies: {"v1"}})
		h.apply(policies, "lost", `metadata: {labels: {last: known}}, spec: {size: 1}`)
		h.put(policies, "a", "a", "a")
		f := newFixture(t, h, New())
		informer := f.inform(policies)
		deleted := make(chan map[string]string, 1)
		_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{DeleteFunc: func(object any) {
			deleted <- object.(*admissionv1.ValidatingAdmissionPolicy).Labels
		}})
		must(t, err)
		after(time.Minute)
		h.change(func() {
			delete(h.objects[policies], "lost")
			h.revision = 1
		})
		h.restart(h.backends...)
		after(quickly)
		f.wantCached(informer, "a")
		if labels := <-deleted; labels["last"] != "known" {
			t.Errorf("the deletion has the labels %v, not those of the last known object", labels)
		}
	})
}

func TestProbeThatMissesWhatRootDiscoveryListsIsRepeated(t *testing.T) {
	bubble(t, "soon", func(t *testing.T) {
		h := newFakeHost(serving{policies: {"v1"}})
		h.fail(answering("k8s.io/v1?", http.StatusNotFound, "{}"))
		f := newFixture(t, h, New())
		f.inform(policies)
		after(0)
		f.wantState(policies, Absent, "")
		h.fail(nil)
		after(quickly)
		f.wantState(policies, Native, "v1")
	})
}
