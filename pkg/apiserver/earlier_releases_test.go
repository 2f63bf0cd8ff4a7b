package apiserver_test

import (
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1"
)

func TestFirstReleaseReadsWhatACompatibleServerStored(t *testing.T) {
	dir := t.TempDir()
	client, stop := startServer(t, dir, "--min-compatibility-version=skewsafe=1.0")
	_, err := client.SkewsafeV1().WorkerPools("default").Create(t.Context(), newPool("p"), metav1.CreateOptions{})
	check(t, err)
	stop()

	client, _ = startServer(t, dir, "--emulated-version=skewsafe=1.0")
	_, err = client.SkewsafeV1beta1().WorkerPools("default").Get(t.Context(), "p", metav1.GetOptions{})
	check(t, err)
	_, err = client.SkewsafeV1().WorkerPools("default").Get(t.Context(), "p", metav1.GetOptions{})
	if !apierrors.IsNotFound(err) {
		t.Errorf("reading v1 from release 1.0: got %v", err)
	}
}

func TestRelease13IsGatedUntilFinalized(t *testing.T) {
	ctx := t.Context()
	client, _ := startServer(t, t.TempDir(), "--min-compatibility-version=skewsafe=1.2")
	const (
		invalid   = metav1.StatusReasonInvalid
		finalized = "--min-compatibility-version=skewsafe=1.3"
	)

	classes, err := client.SkewsafeV1().WorkerClasses().List(ctx, metav1.ListOptions{})
	if err != nil || len(classes.Items) > 0 {
		t.Errorf("listing classes: got %v, %v", classes, err)
	}
	_, err = client.SkewsafeV1().WorkerClasses().Create(ctx, newClass("small", nil), metav1.CreateOptions{})
	wantError(t, err, invalid, finalized)
	wantError(t, createPool(ctx, client, "p", "small", 1), invalid, finalized)

	check(t, createPool(ctx, client, "p", "", 1))
	for version, body := range map[string]string{
		"v1":      `{"spec":{"template":{"resources":{"limits":{"cpu":"1"}}}}}`,
		"v1beta1": `{"spec":{"resources":{"limits":{"cpu":"1"}}}}`,
	} {
		wantError(t, patch(ctx, client, version+"/namespaces/default/workerpools/p", body), invalid, finalized)
	}
}

func TestEarlierReleasesHaveNoClasses(t *testing.T) {
	for _, release := range []string{"1.0", "1.1", "1.2"} {
		t.Run(release, func(t *testing.T) {
			ctx := t.Context()
			client, _ := startServer(t, t.TempDir(), "--emulated-version=skewsafe="+release)
			_, err := client.SkewsafeV1().WorkerClasses().List(ctx, metav1.ListOptions{})
			wantError(t, err, metav1.StatusReasonNotFound, "")

			const pools = "v1beta1/namespaces/default/workerpools"
			create := client.Discovery().RESTClient().Post().AbsPath("apis", v1.SchemeGroupVersion.Group, pools)
			check(t, create.Body([]byte(`{"metadata":{"name":"p"},"spec":{"image":"i"}}`)).Do(ctx).Error())
			check(t, patch(ctx, client, pools+"/p/scale", `{"spec":{"replicas":9}}`))
			wantError(t, patch(ctx, client, pools+"/p", `{"spec":{"className":"c"}}`), metav1.StatusReasonInvalid, "className")
		})
	}
}
