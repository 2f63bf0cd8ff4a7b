package integration

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	v1 "github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1"
	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1beta1"
	"github.com/skewsafe/skewsafe/pkg/generated/clientset/versioned"
	"github.com/skewsafe/skewsafe/pkg/generated/informers/externalversions"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

func TestSelectorsAndPaging(t *testing.T) {
	onEachHost(t, func(t *testing.T, c *cluster) {
		for i, name := range strings.Fields("a b c d e") {
			pool := newPool(name)
			pool.Labels = map[string]string{"odd": fmt.Sprint(i%2 == 1)}
			pool.Spec.Template.Image = "image-" + name
			c.create(t, pool)
		}
		list := func(options metav1.ListOptions) (names, next string) {
			list, err := c.pools.List(t.Context(), options)
			must(t, err)
			for _, pool := range list.Items {
				names += pool.Name
			}
			return names, list.Continue
		}
		names, _ := list(metav1.ListOptions{LabelSelector: "odd=true"})
		equal(t, "by label", names, "bd")
		names, _ = list(metav1.ListOptions{FieldSelector: "metadata.name!=c,spec.template.image!=image-d"})
		equal(t, "by field", names, "abe")
		beta, err := c.betaPools.List(t.Context(), metav1.ListOptions{FieldSelector: "spec.image=image-b"})
		must(t, err)
		equal(t, "by v1beta1's field", len(beta.Items), 1)
		_, err = c.pools.List(t.Context(), metav1.ListOptions{FieldSelector: "spec.nonsense=1"})
		refused(t, "an unknown field selector", err, metav1.StatusReasonBadRequest)

		names, next := list(metav1.ListOptions{Limit: 3})
		equal(t, "first page", names, "abc")
		c.create(t, newPool("late"))
		names, next = list(metav1.ListOptions{Limit: 3, Continue: next})
		equal(t, "last page, from the same snapshot", names, "de")
		equal(t, "continue", next, "")
	})
}

func TestWatchSeesEveryChangeInOrder(t *testing.T) {
	onEachHost(t, func(t *testing.T, c *cluster) {
		ctx, cancel := context.WithTimeout(t.Context(), controlplane.Timeout)
		defer cancel()
		watcher, err := c.betaPools.Watch(ctx, metav1.ListOptions{ResourceVersion: c.create(t, newPool("earlier")).ResourceVersion})
		must(t, err)
		pool := c.create(t, newPool("a"))
		pool.Spec.Template.Image = "worker:2"
		_, err = c.pools.Update(ctx, pool, metav1.UpdateOptions{})
		must(t, err)
		must(t, c.pools.Delete(ctx, "a", metav1.DeleteOptions{}))

		for _, want := range []struct {
			change watch.EventType
			image  string
		}{{watch.Added, "worker:1"}, {watch.Modified, "worker:2"}, {watch.Deleted, "worker:2"}} {
			event := <-watcher.ResultChan()
			if pool, ok := event.Object.(*v1beta1.WorkerPool); !ok || event.Type != want.change || pool.Spec.Image != want.image {
				t.Fatalf("got %+v, want %+v", event, want)
			}
		}
	})
}

func TestWatchListInformersSync(t *testing.T) {
	onEachHost(t, func(t *testing.T, c *cluster) {
		c.create(t, newPool("a"))
		// A reflector falls back to a list when WatchList fails, which would hide the failure.
		var lists atomic.Int32
		config := c.Config()
		config.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(r *http.Request) (*http.Response, error) {
				if r.URL.Query().Get("watch") != "true" {
					lists.Add(1)
				}
				return next.RoundTrip(r)
			})
		})
		factory := externalversions.NewSharedInformerFactoryWithOptions(versioned.NewForConfigOrDie(config), 0, externalversions.WithNamespace(c.namespace))
		informers := map[string]cache.SharedIndexInformer{}
		for _, version := range []string{"v1beta1", "v1"} {
			served, err := c.client.Discovery().ServerResourcesForGroupVersion(v1.SchemeGroupVersion.Group + "/" + version)
			must(t, err)
			for _, api := range served.APIResources {
				if strings.Contains(api.Verbs.String(), "watch") {
					resource := v1.SchemeGroupVersion.WithResource(api.Name)
					resource.Version = version
					informer, err := factory.ForResource(resource)
					must(t, err)
					informers[resource.String()] = informer.Informer()
				}
			}
		}
		equal(t, "resources that offer watch", len(informers), 7)
		factory.Start(t.Context().Done())
		t.Cleanup(factory.Shutdown)
		for name, informer := range informers {
			controlplane.Eventually(t, name, func() error {
				if !informer.HasSynced() {
					return errors.New("not synced")
				}
				return nil
			})
			_, resource, _ := strings.Cut(name, "Resource=")
			objects := map[string]int{"workerpools": 1, "workerclasses": 0, "serverreplicas": 1, "storagerecords": 2}
			equal(t, "objects of "+name, len(informer.GetStore().List()), objects[resource])
		}
		equal(t, "lists", lists.Load(), 0)

		lister := factory.Skewsafe().V1().WorkerPools().Lister().WorkerPools(c.namespace)
		c.create(t, newPool("b"))
		controlplane.Eventually(t, "the lister", func() error {
			_, err := lister.Get("b")
			return err
		})
	})
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestNamespaceWithObjectsCanBeDeleted(t *testing.T) {
	onEachHost(t, func(t *testing.T, c *cluster) {
		c.create(t, newPool("a"))
		// The namespace controller asks for protobuf first. One release of it serves all hosts, to save compiling more.
		controlplane.StartProcess(t, controlplane.Binary(t, "1.34", "kube-controller-manager"),
			"--kubeconfig="+c.Kubeconfig, "--controllers=namespace", "--leader-elect=false", "--secure-port=0")
		must(t, c.Client.CoreV1().Namespaces().Delete(t.Context(), c.namespace, metav1.DeleteOptions{}))
		controlplane.Eventually(t, "the namespace to go", func() error {
			namespace, err := c.Client.CoreV1().Namespaces().Get(t.Context(), c.namespace, metav1.GetOptions{})
			if apierrors.IsNotFound(err) {
				return nil
			}
			return errors.Join(err, fmt.Errorf("%+v", namespace.Status))
		})
		equal(t, "stored", c.stored(t, "a"), "")
	})
}

func TestClientThatPrefersProtobufIsServed(t *testing.T) {
	onEachHost(t, func(t *testing.T, c *cluster) {
		c.create(t, newPool("a"))
		config := c.Config()
		config.AcceptContentTypes = "application/vnd.kubernetes.protobuf,application/json"
		pools := versioned.NewForConfigOrDie(config).SkewsafeV1().WorkerPools(c.namespace)
		list, err := pools.List(t.Context(), metav1.ListOptions{})
		must(t, err)
		equal(t, "pools", len(list.Items), 1)
		must(t, pools.DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
		equal(t, "stored", c.stored(t, "a"), "")
	})
}
