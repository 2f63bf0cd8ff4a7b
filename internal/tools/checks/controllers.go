package checks

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	metainternalscheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/skewsafe/skewsafe/internal/tools/apiclient"
	"github.com/skewsafe/skewsafe/internal/tools/result"
)

// The controllers of kube-controller-manager use client-go's metadata client, which prefers protobuf. These are its
// Accept headers. The client itself is not used, because it reads responses of any size.
const (
	acceptMetadata = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1," +
		"application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
	acceptMetadataList = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1," +
		"application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
	acceptProtobuf = "application/vnd.kubernetes.protobuf,application/json"
)

// garbageCollected reports whether the garbage collector watches the resource. The quota controller watches some of
// these, with the same requests.
func (r *resource) garbageCollected() bool {
	return r.preferred && r.verbs.HasAll("list", "watch", "delete")
}

func (r *resource) deletedWithNamespace() bool {
	return r.preferred && r.namespaced && r.verbs.Has("delete")
}

// getMetadata decodes a response in either encoding.
func (c *Client) getMetadata(ctx context.Context, r apiclient.Request, into runtime.Object) apiclient.Response {
	response := c.api.Do(ctx, r)
	if !response.OK() || json.Unmarshal(response.Body, into) == nil {
		return response
	}
	if err := runtime.DecodeInto(metainternalscheme.Codecs.UniversalDeserializer(), response.Body, into); err != nil {
		response.Err = fmt.Errorf("the response cannot be decoded: %w", err)
	}
	return response
}

func (c *Client) listMetadata(ctx context.Context, path string) (*metav1.PartialObjectMetadataList, apiclient.Response) {
	list := &metav1.PartialObjectMetadataList{}
	r := apiclient.Request{Path: path, Query: url.Values{"limit": {"1"}}, Accept: acceptMetadataList}
	return list, c.getMetadata(ctx, r, list)
}

func (c *Client) controllers() resourceCheck {
	return resourceCheck{
		applies: (*resource).garbageCollected,
		run:     c.checkControllers,
		success: "the garbage collector and the quota controller can read metadata",
	}
}

func (c *Client) checkControllers(ctx context.Context, r *resource) result.Result {
	const consequence = "The garbage collector and the quota controller make this metadata-only request. " +
		"They cannot track this resource, and may stall for the whole cluster."
	if r.page == nil {
		return r.unlisted()
	}
	if _, response := c.listMetadata(ctx, r.path("")); !response.OK() {
		return r.explain(response, MetadataFailed, consequence)
	}
	watch := apiclient.Request{Path: r.path(""), Query: r.watchQuery(), Accept: acceptMetadata}
	events, response := c.api.Watch(ctx, watch)
	if events != nil {
		events.Close()
	}
	if !response.OK() && response.Code != http.StatusGone {
		return r.explain(response, MetadataFailed, consequence)
	}
	if r.page.first == nil || !r.verbs.Has("get") {
		return result.Result{Outcome: result.Passed}
	}
	return c.checkOwnerLookup(ctx, r)
}

// checkOwnerLookup gets a listed object as the garbage collector gets an owner. If the owner is not found, or has
// another UID, the garbage collector deletes its dependents.
func (c *Client) checkOwnerLookup(ctx context.Context, r *resource) result.Result {
	listed := r.page.first
	var got metav1.PartialObjectMetadata
	response := c.getMetadata(ctx, apiclient.Request{Path: r.pathOf(listed), Accept: acceptMetadata}, &got)
	switch {
	case response.OK() && got.UID == listed.UID:
		return result.Result{Outcome: result.Passed}
	case response.OK():
		response.Err = fmt.Errorf("the UID is %q, and in the list it is %q", got.UID, listed.UID)
	case response.Code != http.StatusNotFound:
		return r.explain(response, OwnerLookupFailed, "The garbage collector cannot look up an owner.")
	}
	again, relisted := c.list(ctx, r)
	if again == nil {
		return notChecked("%s, and a second list failed: %w", response, relisted.AsError())
	}
	if again.first == nil || r.pathOf(again.first) != r.pathOf(listed) {
		return result.Result{Outcome: result.Passed} // the object was deleted in between
	}
	newer := !again.first.CreationTimestamp.Equal(&listed.CreationTimestamp)
	if newer || got.UID != "" && again.first.UID == got.UID {
		return result.Result{Outcome: result.Passed} // the object was replaced in between
	}
	return result.Fail(OwnerLookupFailed,
		response.String()+". The garbage collector treats this listed object as deleted, and deletes what it owns",
		"Make get and list return the same objects, with the same UIDs, on every replica.")
}

// unsupported reports whether the namespace controller treats an error as "not supported", and continues.
func unsupported(response apiclient.Response) bool {
	return response.Code == http.StatusNotFound || response.Code == http.StatusMethodNotAllowed
}

func (c *Client) namespaceDeletion() resourceCheck {
	return resourceCheck{
		applies: (*resource).deletedWithNamespace,
		run:     c.checkNamespaceDeletion,
		success: "the namespace controller can empty a namespace",
	}
}

// checkNamespaceDeletion makes the namespace controller's requests, for a namespace that does not exist. The delete is
// a dry run, and is sent only once the list is known to be empty, so a server that ignores dry runs loses nothing.
func (c *Client) checkNamespaceDeletion(ctx context.Context, r *resource) result.Result {
	const consequence = "Namespace deletion is blocked: every deleted namespace stays Terminating."
	namespace := "skewsafe-check-" + rand.String(8)
	list, response := c.listMetadata(ctx, r.path(namespace))
	if response.OK() && len(list.Items) > 0 {
		return result.Fail(NamespaceDeletionBlocked,
			response.Request.String()+" returns objects, although that namespace does not exist. "+consequence,
			"Make the server's List honor the namespace, or declare the resource cluster-scoped.")
	}
	if response.OK() && r.verbs.Has("deletecollection") {
		if c.SkipDryRunWrites {
			return notChecked("no collection is deleted in a cluster, even as a dry run")
		}
		const options = `{"apiVersion":"v1","kind":"DeleteOptions","propagationPolicy":"Background","dryRun":["All"]}`
		response = c.api.Do(ctx, apiclient.Request{
			Method: http.MethodDelete,
			Path:   r.path(namespace),
			Query:  url.Values{"dryRun": {metav1.DryRunAll}},
			Accept: acceptProtobuf,
			Body:   []byte(options),
		})
	}
	switch {
	case response.OK(), unsupported(response):
		return result.Result{Outcome: result.Passed}
	case response.Code == http.StatusBadRequest, strings.Contains(response.Message(), namespace+`" not found`):
		return notChecked("the server refuses a dry run, or a namespace that does not exist: %w", response.AsError())
	}
	return r.explain(response, NamespaceDeletionBlocked, consequence)
}
