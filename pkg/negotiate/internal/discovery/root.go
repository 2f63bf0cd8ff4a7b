package discovery

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/apis"
)

// root is the latest response of /apis, for the groups that are negotiated.
type root struct {
	code int
	// failingSince is when /apis began to answer with anything but a document or a 304. It is zero if it has not.
	failingSince time.Time
	etag         string
	// listed has the resources of each group version. The set is empty before 1.27, where /apis has no resources.
	listed map[schema.GroupVersion]sets.Set[string]
}

type rootGroup struct {
	Name     string            `json:"name"`     // before 1.27
	Metadata metav1.ObjectMeta `json:"metadata"` // since 1.27
	Versions []struct {
		Version   string `json:"version"`
		Resources []struct {
			Resource string `json:"resource"`
		} `json:"resources"`
	} `json:"versions"`
}

// next reads /apis again. It fails only if there was no response at all.
func (r root) next(
	ctx context.Context, client *http.Client, host *url.URL, wanted func(group string) bool,
) (root, error) {
	const aggregated = "application/json;g=apidiscovery.k8s.io;as=APIGroupDiscoveryList;v="
	req := newGet(ctx, host.JoinPath("apis"))
	req.Header.Set("Accept", aggregated+"v2,"+aggregated+"v2beta1,application/json")
	req.Header.Set("If-None-Match", r.etag)
	resp, err := sendToFastest(client.Do, req)
	if err != nil {
		return root{}, err
	}
	var document struct {
		Groups []rootGroup `json:"groups"`
		Items  []rootGroup `json:"items"`
	}
	err = apis.Decode(resp, &document)
	r.code = resp.StatusCode
	if err != nil && r.code != http.StatusNotModified {
		r.failingSince = cmp.Or(r.failingSince, time.Now())
		return r, nil
	}
	r.failingSince = time.Time{}
	if r.code == http.StatusNotModified {
		return r, nil
	}
	r.etag = resp.Header.Get("ETag")
	r.listed = map[schema.GroupVersion]sets.Set[string]{}
	for _, group := range append(document.Groups, document.Items...) {
		name := cmp.Or(group.Name, group.Metadata.Name)
		if !wanted(name) {
			continue
		}
		for _, version := range group.Versions {
			resources := sets.New[string]()
			for _, resource := range version.Resources {
				resources.Insert(resource.Resource)
			}
			r.listed[schema.GroupVersion{Group: name, Version: version.Version}] = resources
		}
	}
	return r, nil
}

func (r root) healthy() bool { return r.failingSince.IsZero() }

// starting reports whether /apis has only just begun to fail, as it does while a kube-apiserver starts.
func (r root) starting() bool { return !r.healthy() && time.Since(r.failingSince) < startupPeriod }

// fingerprint changes when the answer does. fmt prints maps in sorted order.
func (r root) fingerprint() string {
	if r.healthy() {
		return fmt.Sprint(r.listed)
	}
	return fmt.Sprint(r.code)
}

// contradicts reports whether /apis lists a resource that a probe did not find.
func (r root) contradicts(resource schema.GroupVersionResource, t tally) bool {
	resources, listed := r.listed[resource.GroupVersion()]
	if listed && resources.Len() == 0 {
		return !t.groupVersionServed()
	}
	return resources.Has(resource.Resource)
}
