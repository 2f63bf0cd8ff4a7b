package integration

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1beta1"
	applyv1 "github.com/skewsafe/skewsafe/pkg/generated/applyconfiguration/skewsafe/v1"
	applyv1beta1 "github.com/skewsafe/skewsafe/pkg/generated/applyconfiguration/skewsafe/v1beta1"
)

func TestEachVersionReadsWhatTheOtherWrote(t *testing.T) {
	onEachHost(t, func(t *testing.T, c *cluster) {
		beta := &v1beta1.WorkerPool{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Spec: v1beta1.WorkerPoolSpec{Image: "old"}}
		_, err := c.betaPools.Create(t.Context(), beta, metav1.CreateOptions{})
		must(t, err)
		_, err = c.pools.Create(t.Context(), newPool("a"), metav1.CreateOptions{})
		refused(t, "a second create", err, metav1.StatusReasonAlreadyExists)

		pool := c.get(t, "a")
		equal(t, "image", pool.Spec.Template.Image, "old")
		equal(t, "default replicas", *pool.Spec.Replicas, 1)
		pool.Spec.Replicas, pool.Spec.Template.Image = new(int32(0)), "new"
		_, err = c.pools.Update(t.Context(), pool, metav1.UpdateOptions{})
		must(t, err)
		_, err = c.pools.Update(t.Context(), pool, metav1.UpdateOptions{})
		refused(t, "a stale update", err, metav1.StatusReasonConflict)

		beta, err = c.betaPools.Get(t.Context(), "a", metav1.GetOptions{})
		must(t, err)
		equal(t, "image", beta.Spec.Image, "new")
		equal(t, "size", *beta.Spec.Size, 0)

		must(t, c.betaPools.Delete(t.Context(), "a", metav1.DeleteOptions{}))
		_, err = c.pools.Get(t.Context(), "a", metav1.GetOptions{})
		refused(t, "a get after delete", err, metav1.StatusReasonNotFound)
	})
}

func TestStatusAndSpecAreWrittenApart(t *testing.T) {
	onEachHost(t, func(t *testing.T, c *cluster) {
		pool := newPool("a")
		pool.Status.Replicas = 9
		pool = c.create(t, pool)
		equal(t, "status after create", pool.Status.Replicas, 0)
		equal(t, "first generation", pool.Generation, 1)

		pool.Spec.Template.Image = "ignored"
		pool.Status.Replicas, pool.Status.ObservedGeneration = 2, 1
		pool.Status.Conditions = []metav1.Condition{{Type: "Ready", Status: metav1.ConditionTrue, Reason: "Up", LastTransitionTime: metav1.Now()}}
		pool, err := c.pools.UpdateStatus(t.Context(), pool, metav1.UpdateOptions{})
		must(t, err)
		equal(t, "image after a status write", pool.Spec.Template.Image, "worker:1")
		equal(t, "observedGeneration", pool.Status.ObservedGeneration, 1)
		equal(t, "conditions", len(pool.Status.Conditions), 1)

		pool.Labels, pool.Status.Replicas = map[string]string{"a": "b"}, 9
		pool, err = c.pools.Update(t.Context(), pool, metav1.UpdateOptions{})
		must(t, err)
		equal(t, "status after an update", pool.Status.Replicas, 2)
		equal(t, "generation after status and labels changed", pool.Generation, 1)

		pool.Spec.Template.Image = "worker:2"
		pool, err = c.pools.Update(t.Context(), pool, metav1.UpdateOptions{})
		must(t, err)
		equal(t, "generation after the spec changed", pool.Generation, 2)

		pool.Status.Conditions[0].Status = "Maybe"
		_, err = c.pools.UpdateStatus(t.Context(), pool, metav1.UpdateOptions{})
		invalidAt(t, err, "status.conditions[0].status")
	})
}

func TestScale(t *testing.T) {
	onEachHost(t, func(t *testing.T, c *cluster) {
		c.create(t, newPool("a"))
		scale, err := c.pools.GetScale(t.Context(), "a", metav1.GetOptions{})
		must(t, err)
		equal(t, "replicas", scale.Spec.Replicas, 2)

		scale.Spec.Replicas = 5
		updated, err := c.betaPools.UpdateScale(t.Context(), "a", scale, metav1.UpdateOptions{})
		must(t, err)
		pool := c.get(t, "a")
		equal(t, "replicas", *pool.Spec.Replicas, 5)
		equal(t, "generation", pool.Generation, 2)

		_, err = c.pools.UpdateScale(t.Context(), "a", scale, metav1.UpdateOptions{})
		refused(t, "a stale scale", err, metav1.StatusReasonConflict)
		updated.Spec.Replicas = -1
		_, err = c.pools.UpdateScale(t.Context(), "a", updated, metav1.UpdateOptions{})
		invalidAt(t, err, "spec.replicas")
	})
}

func TestFinalizerHoldsDeletion(t *testing.T) {
	onEachHost(t, func(t *testing.T, c *cluster) {
		pool := newPool("a")
		pool.Finalizers = []string{"example.com/hold"}
		c.create(t, pool)
		must(t, c.pools.Delete(t.Context(), "a", metav1.DeleteOptions{}))
		equal(t, "being deleted", c.get(t, "a").DeletionTimestamp != nil, true)

		_, err := c.pools.Patch(t.Context(), "a", types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
		must(t, err)
		equal(t, "stored", c.stored(t, "a"), "")
	})
}

func TestDryRunStoresNothing(t *testing.T) {
	onEachHost(t, func(t *testing.T, c *cluster) {
		dry := []string{metav1.DryRunAll}
		pool := newPool("a")
		pool.Spec.Replicas = nil
		result, err := c.pools.Create(t.Context(), pool, metav1.CreateOptions{DryRun: dry})
		must(t, err)
		equal(t, "default replicas", *result.Spec.Replicas, 1)
		equal(t, "stored after create", c.stored(t, "a"), "")

		pool = c.create(t, pool)
		before := c.stored(t, "a")
		pool.Spec.Template.Image = "worker:2"
		result, err = c.pools.Update(t.Context(), pool, metav1.UpdateOptions{DryRun: dry})
		must(t, err)
		equal(t, "image", result.Spec.Template.Image, "worker:2")
		must(t, c.pools.Delete(t.Context(), "a", metav1.DeleteOptions{DryRun: dry}))
		equal(t, "stored after update and delete", c.stored(t, "a"), before)
	})
}

func TestServerSideApply(t *testing.T) {
	onEachHost(t, func(t *testing.T, c *cluster) {
		// Each version's pool has that version's name.
		apply := map[string]func(name string, replicas int32, options metav1.ApplyOptions) error{
			"v1": func(name string, replicas int32, options metav1.ApplyOptions) error {
				_, err := c.pools.Apply(t.Context(), applyv1.WorkerPool(name, c.namespace).
					WithSpec(applyv1.WorkerPoolSpec().WithReplicas(replicas).WithTemplate(applyv1.WorkerTemplate().WithImage("worker:1"))).
					WithStatus(applyv1.WorkerPoolStatus().WithReplicas(9)), options)
				return err
			},
			"v1beta1": func(name string, replicas int32, options metav1.ApplyOptions) error {
				_, err := c.betaPools.Apply(t.Context(), applyv1beta1.WorkerPool(name, c.namespace).
					WithSpec(applyv1beta1.WorkerPoolSpec().WithSize(replicas).WithImage("worker:1")).
					WithStatus(applyv1beta1.WorkerPoolStatus().WithObservedGeneration(1)), options)
				return err
			},
		}
		for name, applyAsOwner := range apply {
			for replicas := range int32(2) {
				must(t, applyAsOwner(name, replicas, metav1.ApplyOptions{FieldManager: "owner"}))
				equal(t, name+" replicas", *c.get(t, name).Spec.Replicas, replicas)
			}
			for version, applyAsRival := range apply {
				err := applyAsRival(name, 7, metav1.ApplyOptions{FieldManager: "rival"})
				refused(t, fmt.Sprintf("a rival's %s over the owner's %s", version, name), err, metav1.StatusReasonConflict)
			}
			must(t, applyAsOwner(name, 7, metav1.ApplyOptions{FieldManager: "rival", Force: true}))
			equal(t, name+" forced replicas", *c.get(t, name).Spec.Replicas, 7)

			// Status is reset on the resource and spec on the subresource, so neither write owns the other's fields.
			pool, err := c.pools.ApplyStatus(t.Context(), applyv1.WorkerPool(name, c.namespace).
				WithSpec(applyv1.WorkerPoolSpec().WithReplicas(3)).
				WithStatus(applyv1.WorkerPoolStatus().WithReplicas(4).WithObservedGeneration(2)), metav1.ApplyOptions{FieldManager: "controller"})
			must(t, err)
			equal(t, name+" replicas after a status apply", *pool.Spec.Replicas, 7)
			equal(t, name+" status", pool.Status.Replicas, 4)
			for _, entry := range pool.ManagedFields {
				fields, isController := entry.FieldsV1.String(), entry.Manager == "controller"
				equal(t, entry.Manager+" owns status in "+fields, strings.Contains(fields, "f:status"), isController)
				equal(t, entry.Manager+" owns spec in "+fields, strings.Contains(fields, "f:spec"), !isController)
			}
		}
	})
}

func TestInvalidObjectIsRefusedWithItsPath(t *testing.T) {
	onEachHost(t, func(t *testing.T, c *cluster) {
		pool := newPool("a")
		pool.Spec.Template.Image = ""
		_, err := c.pools.Create(t.Context(), pool, metav1.CreateOptions{})
		invalidAt(t, err, "spec.template.image")
		beta := &v1beta1.WorkerPool{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Spec: v1beta1.WorkerPoolSpec{Size: new(int32(-1)), Image: "i"}}
		_, err = c.betaPools.Create(t.Context(), beta, metav1.CreateOptions{})
		invalidAt(t, err, "spec.size")
		equal(t, "stored after create", c.stored(t, "a"), "")

		pool = c.create(t, newPool("a"))
		before := c.stored(t, "a")
		pool.Spec.Replicas = new(int32(-1))
		_, err = c.pools.Update(t.Context(), pool, metav1.UpdateOptions{})
		invalidAt(t, err, "spec.replicas")
		equal(t, "stored after update", c.stored(t, "a"), before)
	})
}

func TestOversizedObjectIsRefused(t *testing.T) {
	onEachHost(t, func(t *testing.T, c *cluster) {
		// Annotations have a limit of their own, so the bulk is in valid finalizers.
		for limit, bytes := range map[string]int{"etcd's limit": 1800 << 10, "the request limit": 3200 << 10} {
			pool := newPool("a")
			for i := range bytes / 250 {
				pool.Finalizers = append(pool.Finalizers, fmt.Sprintf("%s.com/%06d", strings.Repeat("sub.", 58)+"example", i))
			}
			_, err := c.pools.Create(t.Context(), pool, metav1.CreateOptions{})
			refused(t, "an object over "+limit, err, metav1.StatusReasonRequestEntityTooLarge)
			equal(t, "bytes stored", len(c.stored(t, "a")), 0)
		}
	})
}

func invalidAt(t *testing.T, err error, path string) {
	t.Helper()
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || status.ErrStatus.Code != 422 || status.ErrStatus.Details.Causes[0].Field != path {
		t.Errorf("got %v, want 422 for %s", err, path)
	}
}
