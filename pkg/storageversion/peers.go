package storageversion

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/coordinator"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/fence"
	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/record"
)

// peerFilter answers 503 for a version, resource or subresource that only other replicas serve. A 404 would tell the
// garbage collector that an owner is gone, and it would delete the dependents.
type peerFilter struct {
	routes  *routes
	groups  []string
	release record.Release
	views   interface {
		View() *coordinator.View
		ReadChecked(context.Context) (*coordinator.View, error)
	}
}

func (f peerFilter) wrap(api http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := f.check(r); err != nil {
			writeStatus(w, fence.Unavailable(err.Error()).Status())
			return
		}
		api.ServeHTTP(w, r)
	})
}

// check returns the reason why a 404 might be wrong for the request, or nil.
func (f peerFilter) check(r *http.Request) error {
	gvr, ok := target(r)
	v := f.views.View()
	own := slices.Contains(f.groups, gvr.Group)
	if !ok || !v.Loaded() || (!own && len(v.Members[gvr.Group]) == 0) || !f.routes.lacks(gvr) {
		return nil
	}
	// Read etcd, because a replica that was paused or disconnected may not have seen other replicas join.
	if own && gvr.Resource != "" {
		var err error
		if v, err = f.views.ReadChecked(r.Context()); err != nil {
			return fmt.Errorf("this replica does not serve %s in %s, and another may: %w", gvr.Resource, gvr.GroupVersion(), err)
		}
	}

	// Member keys list only stored resources. In a version that this replica lacks, other replicas may also serve
	// resources that are not stored.
	wholeVersion := f.routes.lacks(gvr.GroupVersion().WithResource(""))
	parent, subresource, _ := strings.Cut(gvr.Resource, "/")
	for _, member := range v.Members[gvr.Group] {
		for name, support := range member.Resources {
			serves := slices.Contains(support.ServedVersions, gvr.GroupVersion().String())
			// If this replica lacks the resource too, the other may be one that does not list its subresources.
			hasPath := subresource == "" || f.routes.lacks(gvr.GroupVersion().WithResource(parent)) ||
				slices.Contains(support.Subresources, gvr.Version+"/"+subresource)
			if serves && (wholeVersion || (name == parent && hasPath)) {
				return fmt.Errorf("this replica is of release %s, and only others serve %s in %s",
					f.release, cmp.Or(gvr.Resource, name), gvr.GroupVersion())
			}
		}
	}
	return nil
}

// target returns what a request asks for. Its Resource is like "pods/status" for a subresource, and empty for the
// discovery of a version.
func target(r *http.Request) (schema.GroupVersionResource, bool) {
	if info, ok := request.RequestInfoFrom(r.Context()); ok && info.IsResourceRequest {
		version := schema.GroupVersion{Group: info.APIGroup, Version: info.APIVersion}
		return version.WithResource(path.Join(info.Resource, info.Subresource)), true
	}
	parts := strings.Split(strings.Trim(r.URL.Path, "/"), "/")
	if len(parts) != 3 || parts[0] != "apis" {
		return schema.GroupVersionResource{}, false
	}
	return schema.GroupVersionResource{Group: parts[1], Version: parts[2]}, true
}
