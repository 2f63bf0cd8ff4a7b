package clientcompat

import (
	"fmt"
	"slices"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/sharding"
	"k8s.io/client-go/dynamic"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

const (
	lowerShard = "shardRange(object.metadata.uid, '0x0000000000000000', '0x8000000000000000')"
	poolAPI    = "skewsafe.example.com/v1"
)

var (
	poolResource = schema.FromAPIVersionAndKind(poolAPI, "").GroupVersion().WithResource("workerpools")
	noteResource = schema.FromAPIVersionAndKind(noteAPI, "").GroupVersion().WithResource("notes")
)

// A shardDeletion is the result of deleting lowerShard of a collection. The names are sorted.
type shardDeletion struct {
	all, otherShard, remaining []string
	err                        error
}

// deleteShard fills a new namespace with at least 20 objects, some in each shard, and then deletes lowerShard.
func (c cluster) deleteShard(namespace string, resource schema.GroupVersionResource, body string) shardDeletion {
	ctx := c.t.Context()
	c.kubectl("create namespace " + namespace)
	client := dynamic.NewForConfigOrDie(c.Config()).Resource(resource).Namespace(namespace)
	selector, err := sharding.Parse(lowerShard)
	controlplane.Must(c.t, err)

	var d shardDeletion
	for len(d.all) < 20 || len(d.otherShard) == 0 || len(d.otherShard) == len(d.all) {
		object := &unstructured.Unstructured{}
		controlplane.Must(c.t, object.UnmarshalJSON([]byte(body)))
		object.SetName(fmt.Sprintf("object-%03d", len(d.all)))
		var created *unstructured.Unstructured
		controlplane.Eventually(c.t, "the creation of "+object.GetName(), func() (err error) {
			created, err = client.Create(ctx, object, metav1.CreateOptions{})
			return err
		})
		inLowerShard, err := selector.Matches(created)
		controlplane.Must(c.t, err)
		d.all = append(d.all, created.GetName())
		if !inLowerShard {
			d.otherShard = append(d.otherShard, created.GetName())
		}
	}

	options := metav1.ListOptions{ShardSelector: lowerShard}
	_, err = client.List(ctx, options)
	controlplane.Must(c.t, err)
	d.err = client.DeleteCollection(ctx, metav1.DeleteOptions{}, options)
	list, err := client.List(ctx, metav1.ListOptions{})
	controlplane.Must(c.t, err)
	for _, item := range list.Items {
		d.remaining = append(d.remaining, item.GetName())
	}
	return d
}

func (d shardDeletion) wantRefusal(t *testing.T, server string) {
	t.Helper()
	if !apierrors.IsInvalid(d.err) || !slices.Equal(d.remaining, d.all) {
		t.Errorf("%s: got %v and %d of %d objects, want a refusal", server, d.err, len(d.remaining), len(d.all))
	}
}

func (d shardDeletion) wantRemaining(t *testing.T, server string, want []string) {
	t.Helper()
	if d.err != nil || !slices.Equal(d.remaining, want) {
		t.Errorf("%s: got %v and %q, want %q", server, d.err, d.remaining, want)
	}
}

func TestDeleteOfAShardSparesTheOthers(t *testing.T) {
	const (
		pool = `{"apiVersion":"` + poolAPI + `","kind":"WorkerPool","spec":{"template":{"image":"worker"}}}`
		note = `{"apiVersion":"` + noteAPI + `","kind":"Note"}`
	)
	forEachHost(t, func(c cluster) {
		t := c.t
		deletePools := func(namespace string, s *controlplane.Server) shardDeletion {
			defer s.Kill()
			c.Register(t, s, controlplane.V1)
			defer c.Unregister(t, controlplane.V1)
			return c.deleteShard(namespace, poolResource, pool)
		}
		deletePools("stock", c.startStockServer()).wantRemaining(t, "the control", nil)

		deletePools("gate-off", c.StartServer(t, controlplane.ServerOptions{})).wantRefusal(t, "the sample")

		gateOn := controlplane.ServerOptions{Flags: []string{"--feature-gates=ShardedListAndWatch=true"}}
		d := deletePools("gate-on", c.StartServer(t, gateOn))
		d.wantRemaining(t, "the sample with the feature gate", d.otherShard)

		example := controlplane.ServerOptions{Program: "./examples/options-one-by-one", Flags: []string{"--etcd-prefix=/a"}}
		deletePools("example", c.StartServer(t, example)).wantRefusal(t, "options-one-by-one")

		c.StartOwnStorageExample(t)
		c.deleteShard("own-storage", noteResource, note).wantRefusal(t, "own-storage")
	})
}
