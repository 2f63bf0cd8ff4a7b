//go:build matrix

package storage

import (
	"fmt"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1"
	"github.com/skewsafe/skewsafe/pkg/generated/clientset/versioned"
	typedv1 "github.com/skewsafe/skewsafe/pkg/generated/clientset/versioned/typed/skewsafe/v1"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

// These tests need a binary that really lacks what release 1.3 added, so they run the first release, which is 1.2.

func (f *fleet) start12(flags ...string) *replica {
	f.t.Helper()
	return f.starterOf(controlplane.FirstRelease(f.t))(flags...)
}

func (f *fleet) want12Refused(reason string) {
	f.t.Helper()
	options := controlplane.ServerOptions{Program: controlplane.FirstRelease(f.t)}
	f.wantRefusalOf(options, "release 1.2 cannot read", reason, minimum("1.2"))
}

func (r *replica) classes() typedv1.WorkerClassInterface {
	return versioned.NewForConfigOrDie(r.Config()).SkewsafeV1().WorkerClasses()
}

func (r *replica) createClass() error {
	class := &v1.WorkerClass{ObjectMeta: metav1.ObjectMeta{Name: "small"}}
	return errorOf(r.classes().Create(r.t.Context(), class, metav1.CreateOptions{}))
}

func (r *replica) wantAdditionsOf13Refused() {
	r.t.Helper()
	for what, err := range map[string]error{
		"a class":   r.createClass(),
		"className": r.patch("p", `{"spec":{"className":"small"}}`),
		"resources": r.patch("p", `{"spec":{"resources":{"limits":{"cpu":"1"}}}}`),
	} {
		if !apierrors.IsInvalid(err) || !strings.Contains(err.Error(), minimum("1.3")) {
			r.t.Fatalf("writing %s: got %v", what, err)
		}
	}
}

func TestNothingNewIsStoredBeforeFinalizing(t *testing.T) {
	t.Parallel()
	for name, startFleet := range map[string]func(*fleet) *replica{
		"default-minimum": func(f *fleet) *replica {
			f.start12().Stop(f.t)
			return f.start()
		},
		"stored-as-beta": func(f *fleet) *replica { return f.start(minimum("1.0")) },
		"older-replica-runs": func(f *fleet) *replica {
			f.start12(minimum("1.2"))
			return f.start(minimum("1.3"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			current := startFleet(f)
			current.createFull(newPool("p"))
			current.wantAdditionsOf13Refused()
			f.check(current.patch("p", `{"spec":{"className":"","resources":{"limits":{}}}}`))

			if stored := f.raw(f.key("p")); strings.Contains(stored, `"resources"`) || strings.Contains(stored, `"className"`) {
				t.Errorf("etcd holds %s", stored)
			}
			classKeys := f.prefix + "/skewsafe.example.com/workerclasses/"
			classes, err := f.host.Etcd.Client.Get(t.Context(), classKeys, clientv3.WithPrefix())
			if err != nil || classes.Count > 0 {
				t.Errorf("the classes in etcd: %v, %v", classes, err)
			}

			pools := current.list()
			older := f.start12(minimum("1.0"))
			current.Stop(t)
			older.wantPools(pools)
			f.check(older.patch("p", resize))
		})
	}
}

func TestFirstReleaseRefusesAfterFinalizingUntilThatIsUndone(t *testing.T) {
	f := newFleet(t)
	older := f.start12()
	older.createFull(newPool("p"))
	current := f.start(minimum("1.3"))
	older.Stop(t)

	controlplane.Eventually(t, "classes to be allowed", current.createClass)
	pool := newPool("uses-all")
	pool.Spec.ClassName = "small"
	pool.Spec.Resources.Limits = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("2")}
	current.createFull(pool)
	f.want12Refused("spec.className")

	// A class alone must keep release 1.2 out, or it would answer 404 for a live object.
	f.check(current.patch("uses-all", `{"spec":{"className":null,"resources":null}}`))
	current.Stop(t)
	current = f.start(minimum("1.2"))
	current.waitRecord("the record to drop the fields", func(s status) bool {
		return !strings.Contains(fmt.Sprint(s.PersistedFields), "className")
	})
	f.want12Refused("workerclasses")

	f.check(current.classes().Delete(t.Context(), "small", metav1.DeleteOptions{}))
	current.waitSafe(stable, "1.2")
	pools := current.list()
	current.Stop(t)
	older = f.start12()
	older.wantPools(pools)
	f.check(older.patch("uses-all", resize))
}
