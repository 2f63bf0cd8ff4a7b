package apiserver_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1"
	"github.com/skewsafe/skewsafe/pkg/apiserver"
	"github.com/skewsafe/skewsafe/pkg/generated/clientset/versioned"
)

func newClass(name string, maxReplicas *int32) *v1.WorkerClass {
	return &v1.WorkerClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.WorkerClassSpec{MaxReplicas: maxReplicas}}
}

func createPool(ctx context.Context, client versioned.Interface, name, className string, replicas int32) error {
	pool := newPool(name)
	pool.Spec.ClassName = className
	pool.Spec.Replicas = &replicas
	_, err := client.SkewsafeV1().WorkerPools("default").Create(ctx, pool, metav1.CreateOptions{})
	return err
}

// patch merges a patch into the object at a path such as "v1/workerclasses/small".
func patch(ctx context.Context, client versioned.Interface, path, body string) error {
	request := client.Discovery().RESTClient().Patch(types.MergePatchType).Body([]byte(body))
	return request.AbsPath("apis", v1.SchemeGroupVersion.Group, path).Do(ctx).Error()
}

func wantError(t *testing.T, err error, reason metav1.StatusReason, text string) {
	t.Helper()
	if apierrors.ReasonForError(err) != reason || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %s with %q", err, reason, text)
	}
}

func TestClassLimit(t *testing.T) {
	ctx := t.Context()
	client, _ := startServer(t, t.TempDir(), "--min-compatibility-version=skewsafe="+apiserver.BinaryRelease)
	classes := client.SkewsafeV1().WorkerClasses()
	for name, limit := range map[string]*int32{"small": new(int32(5)), "empty": new(int32(0)), "unlimited": nil} {
		eventually(ctx, t, func(ctx context.Context) error {
			_, err := classes.Create(ctx, newClass(name, limit), metav1.CreateOptions{})
			return err
		})
	}
	const (
		forbidden = metav1.StatusReasonForbidden
		pool      = "v1/namespaces/default/workerpools/p"
		betaPool  = "v1beta1/namespaces/default/workerpools/p"
	)
	replicas := func(n int) string { return fmt.Sprintf(`{"spec":{"replicas":%d}}`, n) }

	eventually(ctx, t, func(ctx context.Context) error { return createPool(ctx, client, "p", "small", 5) })
	wantError(t, createPool(ctx, client, "q", "small", 6), forbidden, `WorkerClass "small", whose spec.maxReplicas is 5`)
	wantError(t, createPool(ctx, client, "q", "empty", 1), forbidden, "spec.maxReplicas is 0")
	wantError(t, createPool(ctx, client, "q", "absent", 0), forbidden, `WorkerClass "absent" does not exist`)
	check(t, createPool(ctx, client, "large", "unlimited", 1000))
	check(t, createPool(ctx, client, "classless", "", 1000))

	t.Log("Every way to grow is checked.")
	for path, body := range map[string]string{
		pool:                replicas(6),
		pool + "/scale":     replicas(6),
		betaPool:            `{"spec":{"size":6}}`,
		betaPool + "/scale": replicas(6),
	} {
		wantError(t, patch(ctx, client, path, body), forbidden, "6 replicas exceed")
	}
	wantError(t, patch(ctx, client, pool, `{"spec":{"className":"empty"}}`), forbidden, "5 replicas exceed")

	t.Log("A pool that is over a lowered limit can do anything but grow.")
	check(t, patch(ctx, client, "v1/workerclasses/small", `{"spec":{"maxReplicas":1}}`))
	check(t, patch(ctx, client, pool, replicas(4)))
	check(t, patch(ctx, client, pool+"/scale", replicas(3)))
	check(t, patch(ctx, client, pool+"/status", `{"status":{"replicas":9}}`))
	check(t, patch(ctx, client, pool, `{"metadata":{"labels":{"a":"b"},"finalizers":["example.com/hold"]}}`))
	wantError(t, patch(ctx, client, pool+"/scale", replicas(4)), forbidden, "spec.maxReplicas is 1")

	t.Log("So can a pool whose class is gone.")
	check(t, classes.Delete(ctx, "small", metav1.DeleteOptions{}))
	wantError(t, patch(ctx, client, pool+"/scale", replicas(4)), forbidden, "does not exist")
	check(t, patch(ctx, client, pool+"/scale", replicas(2)))
	check(t, client.SkewsafeV1().WorkerPools("default").Delete(ctx, "p", metav1.DeleteOptions{}))
	check(t, patch(ctx, client, pool, `{"metadata":{"finalizers":null}}`))
	wantError(t, patch(ctx, client, pool, "{}"), metav1.StatusReasonNotFound, "")
}
