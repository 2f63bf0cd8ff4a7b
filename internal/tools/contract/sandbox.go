package contract

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/skewsafe/skewsafe/internal/tools/apiclient"
)

const namespacesPath = "/api/v1/namespaces"

// A sandbox is what a run adds to the cluster: two namespaces, and the webhooks of the admission rules.
type sandbox struct {
	client *apiclient.Client
	// token is part of every name, so that no name is somebody else's.
	token      string
	namespaces []corev1.Namespace
	// webhooks holds the paths of the webhook configurations.
	webhooks []string
	// webhooksErr says why they could not be created, and webhooksSince when they were.
	webhooksErr   error
	webhooksSince time.Time
}

func newSandbox(config *rest.Config, timeout time.Duration) (*sandbox, error) {
	c, err := newClient(config, timeout)
	return &sandbox{client: c, token: rand.String(8)}, err
}

func (b *sandbox) prepare(ctx context.Context, subjects []*subject) error {
	ctx = context.WithoutCancel(ctx) // the cleanup must know what exists
	for _, suffix := range []string{"a", "b"} {
		namespace := corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "skewcheck-" + b.token + "-" + suffix}}
		a := b.do(ctx, request{Method: http.MethodPost, Path: namespacesPath, Body: encode(namespace)})
		if !a.OK() {
			return fmt.Errorf("cannot create a namespace for the contract checks: %s", a)
		}
		namespace.UID = a.object().GetUID()
		b.namespaces = append(b.namespaces, namespace)
	}
	b.webhooksErr = b.addWebhooks(ctx, subjects)
	b.webhooksSince = time.Now()
	return nil
}

// cleanUp removes all that the run created, and names what it could not.
func (r *run) cleanUp(ctx context.Context, subjects []*subject) error {
	r.Logf("cleaning up")
	ctx = context.WithoutCancel(ctx)
	var left []string
	for _, webhook := range r.webhooks {
		if a := r.do(ctx, request{Method: http.MethodDelete, Path: webhook}); !a.OK() && a.Code != http.StatusNotFound {
			left = append(left, a.String())
		}
	}
	var mu sync.Mutex
	inParallel(subjects, func(s *subject) {
		objects := s.removeObjects(ctx)
		mu.Lock()
		defer mu.Unlock()
		left = slices.Concat(left, objects, s.strays)
	})
	if len(r.namespaces) > 0 {
		resources := r.namespacedResources()
		for _, namespace := range r.namespaces {
			if err := r.removeNamespace(ctx, namespace.Name, resources); err != nil {
				left = append(left, fmt.Sprintf("the namespace %s: %v", namespace.Name, err))
			}
		}
	}
	if len(left) > 0 {
		return fmt.Errorf("could not clean up everything. Delete by hand what has %s in its name:\n  %s",
			r.token, strings.Join(left, "\n  "))
	}
	return nil
}

// removeObjects deletes the subject's objects, and describes those that stay.
func (s *subject) removeObjects(ctx context.Context) []string {
	var last response
	left := slices.Clone(s.named)
	gone := func(r ref) bool {
		if last.Err != nil {
			return false // do not wait for a server that hangs once for each object
		}
		got := s.do(ctx, request{Path: s.path(r)})
		if got.Code == http.StatusNotFound {
			return true
		}
		s.release(ctx, r, got.object())
		last = s.discard(ctx, r)
		return last.Code == http.StatusNotFound
	}
	if poll(ctx, s.client.Timeout(), func() bool {
		left = slices.DeleteFunc(left, gone)
		return len(left) == 0 || last.Err != nil
	}); len(left) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("up to %d of %s: %s", len(left), s, last)}
}

// namespacedResources returns what a namespace can hold. Groups whose discovery fails are left out.
func (r *run) namespacedResources() []schema.GroupVersionResource {
	config := rest.CopyConfig(r.Config)
	config.Timeout = r.client.Timeout()
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil // newClient accepted the same configuration
	}
	lists, _ := client.ServerPreferredNamespacedResources()
	var resources []schema.GroupVersionResource
	for _, list := range discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "delete"}}, lists) {
		for _, resource := range list.APIResources {
			gv, _ := schema.ParseGroupVersion(list.GroupVersion)
			resources = append(resources, gv.WithResource(resource.Name))
		}
	}
	return resources
}

// removeNamespace does the work of the namespace controller, one object at a time. The controller would delete whole
// collections, and a faulty server might then delete the objects of other namespaces, or block the deletion for good.
func (r *run) removeNamespace(ctx context.Context, name string, resources []schema.GroupVersionResource) error {
	self := path.Join(namespacesPath, name)
	// The controller ignores a namespace that has no finalizer. The first delete then only marks it as terminating.
	bare := corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
	terminate := request{Method: http.MethodDelete, Path: self}
	for _, step := range []request{{Method: http.MethodPut, Path: self + "/finalize", Body: encode(bare)}, terminate} {
		if a := r.do(ctx, step); !a.OK() {
			return errors.New(a.String())
		}
	}
	var remaining string
	resources = slices.Clone(resources)
	if !poll(ctx, r.client.Timeout(), func() bool {
		resources = slices.DeleteFunc(resources, func(resource schema.GroupVersionResource) bool {
			empty := r.sweep(ctx, resource, name)
			if !empty {
				remaining = resource.GroupResource().String()
			}
			return empty
		})
		return len(resources) == 0
	}) {
		return fmt.Errorf("it still holds %s", remaining)
	}
	if a := r.do(ctx, terminate); !a.OK() && a.Code != http.StatusNotFound {
		return errors.New(a.String())
	}
	return nil
}

// sweep deletes what controllers have put into one of the run's namespaces, and reports whether there was nothing.
// It deletes nothing of the server under test, whose list might put other objects into that namespace.
func (r *run) sweep(ctx context.Context, resource schema.GroupVersionResource, namespace string) bool {
	if slices.ContainsFunc(r.APIs, func(api metav1.APIResourceList) bool {
		return resource.Group != "" && path.Dir(api.GroupVersion) == resource.Group
	}) {
		return true
	}
	collection := collectionPath(resource, namespace)
	var list metav1.PartialObjectMetadataList
	_ = json.Unmarshal(r.do(ctx, request{Path: collection}).Body, &list) // what cannot be listed cannot be deleted
	empty := true
	for _, item := range list.Items {
		if item.Namespace == namespace && item.Name != "" {
			empty = false
			options := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(item.UID))}
			r.do(ctx, deleteRequest(path.Join(collection, item.Name), options))
		}
	}
	return empty
}
