package storeidentity

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/client-go/tools/pager"
)

// maxReported bounds the objects that a message names.
const maxReported = 20

const deleteCommand = "kubectl -n NAMESPACE delete RESOURCE NAME"

// An orphan is a stored object whose namespace is gone, or is newer than the object.
type orphan struct {
	resource, namespace, name string
	created                   time.Time
	// namespaceUID is empty if the namespace is gone.
	namespaceUID types.UID
}

type namespacedLister interface {
	rest.Lister
	rest.Scoper
}

// refuseNewOrphans refuses a store with an orphan that accepted does not cover.
func (g *Guard) refuseNewOrphans(ctx context.Context, accepted acceptance) error {
	acceptCommand := g.record.formatPatchCommand(apiServicesKey, "null")
	orphans, err := g.findOrphans(ctx)
	if err != nil {
		return fmt.Errorf("the server was installed again: %w. To skip this check, run: %s", err, acceptCommand)
	}
	if orphans = slices.DeleteFunc(orphans, accepted.covers); len(orphans) == 0 {
		return nil
	}
	return refusal{fmt.Errorf("the server was installed again, and %s. To accept the objects, run: %s. "+
		"To delete them, accept them and then run: %s", describeOrphans(orphans), acceptCommand, deleteCommand)}
}

func describeOrphans(orphans []orphan) string {
	var names []string
	for _, o := range orphans {
		names = append(names, fmt.Sprintf("%s %s/%s", o.resource, o.namespace, o.name))
	}
	slices.Sort(names)
	return fmt.Sprintf("the namespaces of %d stored objects were deleted, or are newer than the objects: %s. "+
		"Whoever has such a namespace can read them", len(names), strings.Join(names[:min(len(names), maxReported)], ", "))
}

func (g *Guard) findOrphans(ctx context.Context) ([]orphan, error) {
	// The objects are listed first, so that the namespace of one that is created meanwhile is not missed.
	var candidates []orphan
	for resource, storage := range g.store.Resources {
		if lister, ok := storage.(namespacedLister); ok && lister.NamespaceScoped() {
			objects, err := listCandidates(ctx, resource, lister)
			if err != nil {
				return nil, fmt.Errorf("listing %s to check their namespaces: %w", resource, err)
			}
			candidates = append(candidates, objects...)
		}
	}
	if len(candidates) == 0 {
		return nil, nil
	}
	namespaces := map[string]metav1.ObjectMeta{}
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return g.namespaces.List(ctx, options)
	})
	err := pages.EachListItem(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		namespace := object.(*corev1.Namespace)
		namespaces[namespace.Name] = metav1.ObjectMeta{UID: namespace.UID, CreationTimestamp: namespace.CreationTimestamp}
		return nil
	})
	if err != nil {
		return nil, refuseIfForbidden(err, "list on namespaces")
	}

	var orphans []orphan
	for _, o := range candidates {
		if namespace, exists := namespaces[o.namespace]; !exists || namespace.CreationTimestamp.After(o.created) {
			o.namespaceUID = namespace.UID
			orphans = append(orphans, o)
		}
	}
	return orphans, nil
}

// listCandidates returns every object of a resource, with no namespaceUID.
func listCandidates(ctx context.Context, resource string, lister rest.Lister) ([]orphan, error) {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		page := &metainternalversion.ListOptions{Limit: options.Limit, Continue: options.Continue}
		return lister.List(request.WithNamespace(ctx, metav1.NamespaceAll), page)
	})
	var all []orphan
	err := pages.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		object, err := meta.Accessor(item)
		if err != nil {
			return err
		}
		all = append(all, orphan{
			resource:  resource,
			namespace: object.GetNamespace(),
			name:      object.GetName(),
			created:   object.GetCreationTimestamp().Time,
		})
		return nil
	})
	return all, err
}
