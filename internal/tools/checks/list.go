package checks

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/skewsafe/skewsafe/internal/tools/apiclient"
	"github.com/skewsafe/skewsafe/internal/tools/result"
)

const acceptTable = "application/json;as=Table;v=v1;g=meta.k8s.io,application/json"

// A page is what later checks need of the first page of a list.
type page struct {
	resourceVersion string
	// first is nil if there is no object.
	first *metav1.ObjectMeta
	// more is whether there are further pages.
	more bool
}

func (c *Client) lists() resourceCheck {
	return resourceCheck{
		applies: func(*resource) bool { return true },
		run:     c.checkList,
		success: "informers and kubectl get the first page of a list",
	}
}

// checkList asks for one page, of the size that kubectl and informers use, and then for kubectl's table.
func (c *Client) checkList(ctx context.Context, r *resource) result.Result {
	first, response := c.list(ctx, r)
	invalid := response.Code == http.StatusBadRequest || response.Code == http.StatusUnprocessableEntity
	switch {
	case response.OK():
		r.page = first
	case invalid && !r.verbs.Has("watch"):
		return notChecked("the server requires a selector or a namespace: %w", response.AsError())
	default:
		return r.explain(response, ListFailed, r.listConsequence(response))
	}
	table := c.api.Do(ctx, apiclient.Request{Path: r.path(""), Query: url.Values{"limit": {"1"}}, Accept: acceptTable})
	if !table.OK() {
		return r.explain(table, ListFailed, "This asks for a Table, so kubectl get fails unless it has -o yaml.")
	}
	return result.Result{Outcome: result.Passed}
}

func (c *Client) list(ctx context.Context, r *resource) (*page, apiclient.Response) {
	response := c.api.Do(ctx, apiclient.Request{Path: r.path(""), Query: url.Values{"limit": {"500"}}})
	if !response.OK() {
		return nil, response
	}
	var list metav1.PartialObjectMetadataList
	err := json.Unmarshal(response.Body, &list)
	if err == nil && list.Kind == "" {
		err = errors.New("it has no kind")
	}
	if err != nil {
		response.Err = fmt.Errorf("the response %.100q is not a list: %w", response.Body, err)
		return nil, response
	}
	p := &page{resourceVersion: list.ResourceVersion, more: list.Continue != ""}
	if len(list.Items) > 0 {
		p.first = list.Items[0].ObjectMeta.DeepCopy()
	}
	return p, response
}

func (r *resource) listConsequence(response apiclient.Response) string {
	consequence := "kubectl get fails, and informers never sync."
	if r.garbageCollected() {
		consequence += " The garbage collector waits for this list."
	}
	if r.deletedWithNamespace() && !unsupported(response) {
		consequence += " Namespace deletion is blocked in each namespace where the list fails."
	}
	return consequence
}

// unlisted is the result of a check that needs the list.
func (r *resource) unlisted() result.Result {
	return notChecked("the check needs a successful list of %s in %s", r.Resource, r.GroupVersion())
}
