package checks

import (
	"context"
	"fmt"
	"net/http"
	"path"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/skewsafe/skewsafe/internal/tools/apiclient"
)

// hostDocuments holds what is read from the host once for all servers.
type hostDocuments struct {
	index     once[*index]
	openAPI   once[*openAPIDocument]
	resources sync.Map // from schema.GroupVersion to *once[[]metav1.APIResource]
}

// once computes a value for all callers. It ignores the first caller's deadline, which is for one server.
type once[T any] struct {
	start sync.Once
	done  chan struct{}
	value T
	err   error
}

func (o *once[T]) get(ctx context.Context, compute func(context.Context) (T, error)) (T, error) {
	o.start.Do(func() {
		o.done = make(chan struct{})
		go func() {
			defer close(o.done)
			o.value, o.err = compute(context.WithoutCancel(ctx))
		}()
	})
	select {
	case <-o.done:
		return o.value, o.err
	case <-ctx.Done():
		var zero T
		return zero, apiclient.ErrOutOfTime
	}
}

// An index is the host's /apis. Hosts without aggregated discovery fill in only the groups.
type index struct {
	groups    *metav1.APIGroupList
	resources map[schema.GroupVersion]*metav1.APIResourceList
	stale     map[schema.GroupVersion]error
}

func (c *Client) index(ctx context.Context) (*index, error) {
	return c.host.index.get(ctx, func(context.Context) (*index, error) {
		config := rest.CopyConfig(c.config)
		config.Timeout = c.Timeout()
		client, err := discovery.NewDiscoveryClientForConfig(config)
		if err != nil {
			return nil, err
		}
		i := &index{}
		i.groups, i.resources, i.stale, err = client.GroupsAndMaybeResources()
		return i, err
	})
}

// versions returns the versions of a group, most preferred first.
func (i *index) versions(group string) []string {
	var versions []string
	for _, g := range i.groups.Groups {
		if g.Name != group {
			continue
		}
		for _, v := range g.Versions {
			versions = append(versions, v.Version)
		}
	}
	return versions
}

// preferred reports whether controllers use this version of a resource. They use one version of each.
func (i *index) preferred(resource schema.GroupVersionResource) bool {
	for _, version := range i.versions(resource.Group) {
		if version == resource.Version {
			break
		}
		list := i.resources[schema.GroupVersion{Group: resource.Group, Version: version}]
		if list != nil && hasResource(list.APIResources, resource.Resource) {
			return false
		}
	}
	return true
}

// hostResources returns the resources of a group version, or none if the host does not serve it.
func (c *Client) hostResources(ctx context.Context, gv schema.GroupVersion) ([]metav1.APIResource, error) {
	cell, _ := c.host.resources.LoadOrStore(gv, &once[[]metav1.APIResource]{})
	return cell.(*once[[]metav1.APIResource]).get(ctx, func(ctx context.Context) ([]metav1.APIResource, error) {
		response := c.unqueued().Get(ctx, apiPath(gv))
		if response.Code == http.StatusNotFound {
			return nil, nil
		}
		if !response.OK() {
			return nil, response.AsError()
		}
		var list metav1.APIResourceList
		if err := json.Unmarshal(response.Body, &list); err != nil {
			return nil, fmt.Errorf("%s: %w", response.Request, err)
		}
		return list.APIResources, nil
	})
}

// Served returns the versions at which the host serves a resource, most preferred first.
func (c *Client) Served(ctx context.Context, resource schema.GroupResource) ([]string, error) {
	i, err := c.index(ctx)
	if err != nil {
		return nil, err
	}
	var served []string
	for _, version := range i.versions(resource.Group) {
		resources, err := c.hostResources(ctx, resource.WithVersion(version).GroupVersion())
		if err != nil {
			return nil, err
		}
		if hasResource(resources, resource.Resource) {
			served = append(served, version)
		}
	}
	return served, nil
}

func hasResource(resources []metav1.APIResource, name string) bool {
	return slices.ContainsFunc(resources, func(r metav1.APIResource) bool { return r.Name == name })
}

func apiPath(gv schema.GroupVersion) string {
	if gv.Group == "" {
		return path.Join("/api", gv.Version)
	}
	return path.Join("/apis", gv.Group, gv.Version)
}
