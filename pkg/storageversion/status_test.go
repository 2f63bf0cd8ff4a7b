package storageversion

import (
	"context"
	"crypto/aes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apiserver/pkg/storage/value"
	aestransformer "k8s.io/apiserver/pkg/storage/value/encrypt/aes"
)

var (
	widgetsResource = metav1.APIResource{Name: "widgets", Kind: "Widget"}
	statusResources = []metav1.APIResource{widgetsResource, {Name: "widgets/status", Kind: "Widget"}}
)

// serveAPI runs the replica, and returns a function that sends it a request for a path in v1.
func (r *replica) serveAPI(resources ...metav1.APIResource) func(method, path string) string {
	if r.keeper == nil {
		r.check(r.build())
	}
	handler := r.serveDiscovery(resources...)
	r.run().waitServing()
	return func(method, path string) string {
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, httptest.NewRequestWithContext(r.t.Context(), method, "/apis/"+stable+path, nil))
		return fmt.Sprint(response.Code, " ", response.Body)
	}
}

func TestSubresourceThatOnlyOthersServeGets503(t *testing.T) {
	f := newFleet(t)
	old := f.replica("1.1", "1.1").serveAPI(widgetsResource)
	wantText(t, "alone", old(http.MethodGet, "/widgets/a/status"), "404 ")
	current := f.replica("1.2", "1.1")
	current.serveAPI(statusResources...)
	wantText(t, "beside a newer replica", old(http.MethodPut, "/widgets/a/status"), "503 ", "widgets/status")
	wantText(t, "another subresource", old(http.MethodGet, "/widgets/a/scale"), "404 ")
	current.stop()
	wantText(t, "after the rollback", old(http.MethodGet, "/widgets/a/status"), "404 ")
}

func TestStatusNamesNoReleaseWhileEtcdCannotBeRead(t *testing.T) {
	f := newFleet(t)
	r := f.replica("1.2", "1.1")
	f.check(r.build())
	var down atomic.Bool
	r.gates.onRead = func(*clientv3.GetResponse) error {
		if down.Load() {
			return context.DeadlineExceeded
		}
		return nil
	}
	request := r.serveAPI(widgetsResource)
	wantText(t, "the status", request(http.MethodGet, "/storagestatus"), `"kind": "StorageStatus"`, `"component": "widgetry"`, "\n  \"oldestRelease\": \"1.1\"")
	down.Store(true)
	if status := r.keeper.status(t.Context(), testGroup); status.OldestRelease != "" || len(status.Records) != 1 {
		t.Errorf("got %s", jsonOf(status))
	}
}

// withKeys encrypts with the first of the keys, and decrypts with any.
func withKeys(names ...string) value.Transformer {
	var keys []value.PrefixTransformer
	for _, name := range names {
		block, err := aes.NewCipher(fmt.Appendf(nil, "%32s", name))
		utilruntime.Must(err)
		gcm, err := aestransformer.NewGCMTransformer(block) // It authenticates the key in etcd, as well as the value.
		utilruntime.Must(err)
		keys = append(keys, value.PrefixTransformer{Prefix: []byte("k8s:enc:aesgcm:v1:" + name + ":"), Transformer: gcm})
	}
	return value.NewPrefixTransformers(nil, keys...)
}

func TestRequestedScanReencryptsAndIsPendingUntilThen(t *testing.T) {
	f := newFleet(t)
	f.transformer = withKeys("old")
	first := f.start("1.1", byDefault)
	first.createMany(3)
	first.stop()

	f.transformer = withKeys("new", "old")
	r := f.replica("1.1", byDefault)
	request := r.serveAPI(widgetsResource)
	const scan = "/storagestatus/widgets/scan"
	wantText(t, "a dry run", request(http.MethodPost, scan+"?dryRun=All"), "202 ")
	wantText(t, "a bad dry run", request(http.MethodPost, scan+"?dryRun=yes"), "400 ")
	wantText(t, "another resource", request(http.MethodPost, "/storagestatus/gadgets/scan"), "404 ")
	wantText(t, "the status", jsonOf(r.keeper.status(t.Context(), testGroup)), `"reason":"Complete"`)
	f.wantStored("w0002", ":old:")

	last := r.holdBefore("w0002")
	wantText(t, "a request", request(http.MethodPost, scan), "202 ")
	if status := r.keeper.status(t.Context(), testGroup); meta.IsStatusConditionTrue(status.Records[0].Conditions, migrated) {
		t.Errorf("got %s", jsonOf(status))
	}
	f.waitReason(migrated, "Migrating")
	last.open()
	f.waitSettled(stable)
	for i := range 3 {
		f.wantStored(fmt.Sprintf("w%04d", i), ":new:")
	}
	f.check(r.get("w0000"))
}

func TestMissingKeyIsToBeRestoredAndNothingIsReencryptedUnasked(t *testing.T) {
	f := newFleet(t)
	for _, key := range []string{"lost", "old"} {
		f.transformer = withKeys(key, "lost")
		r := f.start("1.1", byDefault)
		f.check(r.create(t.Context(), key, `{"size":1}`))
		r.stop()
	}
	f.transformer = withKeys("new", "old")
	r := f.start("1.1", byDefault)
	f.eventually("a scan", func() bool { return r.get("lost") != nil && r.entry().Blocked() })
	message := meta.FindStatusCondition(f.waitReason(migrated, "UndecodableObjects").Conditions, migrated).Message
	if !strings.Contains(message, "Restore the key") || strings.Contains(message, "delete") {
		t.Errorf("the advice is: %s", message)
	}
	f.wantStored("old", ":old:")
}
