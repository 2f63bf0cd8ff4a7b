package apiserver_test

import (
	"bytes"
	"path/filepath"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/skewsafe/skewsafe/internal/api"
	"github.com/skewsafe/skewsafe/internal/server/embeddedetcd"
	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe"
)

func TestPoolThatBreaksANewerRuleCanBeUpdatedAndDeleted(t *testing.T) {
	ctx := t.Context()
	dir := t.TempDir()
	client, stop := startServer(t, dir)
	held := newPool("p")
	held.Finalizers = []string{"example.com/hold"}
	_, err := client.SkewsafeV1().WorkerPools("default").Create(ctx, held, metav1.CreateOptions{})
	check(t, err)
	stop()

	t.Log("etcd gets an image that only a looser rule would have accepted.")
	etcd, err := embeddedetcd.Start(ctx, filepath.Join(dir, "etcd"))
	check(t, err)
	raw, err := clientv3.NewFromURL(etcd.Endpoint)
	check(t, err)
	const key = api.EtcdPrefix + "/" + skewsafe.GroupName + "/workerpools/default/p"
	stored, err := raw.Get(ctx, key)
	check(t, err)
	_, err = raw.Put(ctx, key, string(bytes.Replace(stored.Kvs[0].Value, []byte("worker:1"), []byte("a b"), 1)))
	check(t, err)
	check(t, raw.Close())
	etcd.Close()

	client, _ = startServer(t, dir)
	const pool = "v1/namespaces/default/workerpools/p"
	check(t, patch(ctx, client, pool, `{"spec":{"replicas":2}}`))
	check(t, patch(ctx, client, pool+"/scale", `{"spec":{"replicas":3}}`))
	wantError(t, patch(ctx, client, pool, `{"spec":{"template":{"image":"a c"}}}`), metav1.StatusReasonInvalid, "image")
	wantError(t, patch(ctx, client, pool, `{"metadata":{"labels":{"a b":""}}}`), metav1.StatusReasonInvalid, "labels")
	check(t, client.SkewsafeV1().WorkerPools("default").Delete(ctx, "p", metav1.DeleteOptions{}))
	check(t, patch(ctx, client, pool, `{"metadata":{"finalizers":null}}`))
	wantError(t, patch(ctx, client, pool, "{}"), metav1.StatusReasonNotFound, "")
}
