package checks

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/skewsafe/skewsafe/internal/tools/apiclient"
	"github.com/skewsafe/skewsafe/internal/tools/result"
)

// maxWritten is how many resources of one group version get a dry run. Each one calls the cluster's webhooks.
const maxWritten = 3

// stored is false for a resource that can only be created, such as a review or a token request. Those act at once.
func (r *resource) stored() bool { return r.verbs.HasAll("create", "get", "list", "delete") }

func writable(all []*resource) []*resource {
	resources := slices.DeleteFunc(slices.Clone(all), func(r *resource) bool { return !r.stored() })
	return resources[:min(len(resources), maxWritten)]
}

func (c *Client) checkWrites(ctx context.Context, resources []*resource) []result.Result {
	if len(resources) == 0 {
		return nil
	}
	results := each(ctx, resources, resourceCheck{
		applies: func(*resource) bool { return true },
		run:     c.checkWrite,
		success: "a dry-run write, which stores nothing, gets as far as validation",
	})
	if storage := c.checkStorage(ctx, resources[0].GroupVersion()); storage.Outcome != result.Passed {
		hasPassed := func(r result.Result) bool { return r.Outcome == result.Passed }
		return append(slices.DeleteFunc(results, hasPassed), storage)
	}
	return results
}

// checkStorage asks a server that uses pkg/storageversion whether etcd takes writes. A dry run cannot show that,
// because it only reads from etcd. Other servers do not have this path.
func (c *Client) checkStorage(ctx context.Context, gv schema.GroupVersion) result.Result {
	response := c.Get(ctx, apiPath(gv)+"/storagestatus")
	var status struct {
		WriteError string `json:"writeError"`
	}
	switch {
	case response.Err != nil, response.Code == http.StatusForbidden,
		failedOnHostPath(response), wasNotForwarded(response):
		return notChecked("cannot tell whether etcd is full: %w", response.AsError())
	case !response.OK() || json.Unmarshal(response.Body, &status) != nil || status.WriteError == "":
		return result.Result{Outcome: result.Passed}
	}
	response.Err = fmt.Errorf("writes fail with: %.600s", status.WriteError)
	if finding, ok := explainAnyRequest(response); ok {
		return finding
	}
	return result.Fail(WriteRefused, response.String(), "Check the server's etcd.")
}

// checkWrite finds a server that reads well and refuses writes. It sends two dry runs, neither of which changes
// anything even if the server ignores dryRun.
//
// The first creates an object with no name, which passes through mutating admission and then fails validation. The
// second applies an empty patch to an existing object, which passes through storage and validating admission too.
func (c *Client) checkWrite(ctx context.Context, r *resource) result.Result {
	dryRun := url.Values{"dryRun": {metav1.DryRunAll}}
	object, err := json.Marshal(metav1.TypeMeta{APIVersion: r.GroupVersion().String(), Kind: r.kind})
	if err != nil {
		return notChecked("%w", err)
	}
	created := c.api.Do(ctx, apiclient.Request{
		Method: http.MethodPost, Path: r.path(metav1.NamespaceDefault), Query: dryRun, Body: object,
	})
	finding := c.explainWrite(ctx, r, created)
	if finding.Reason == WriteRefused && created.Code == http.StatusInternalServerError {
		return result.Warn(WriteFailed, created.String(),
			"The server or a webhook may fail only on an empty object. Try a dry run with a real one.")
	}

	// Only a server that has shown that it validates is given a real object's name.
	validates := finding.Outcome == result.Passed && created.Code == http.StatusUnprocessableEntity
	if !validates || !r.verbs.Has("patch") || r.page == nil || r.page.first == nil {
		return finding
	}
	patched := c.api.Do(ctx, apiclient.Request{
		Method: http.MethodPatch, Path: r.pathOf(r.page.first), Query: dryRun,
		ContentType: string(types.MergePatchType), Body: []byte("{}"),
	})
	if patched.Code == http.StatusNotFound || patched.Code == http.StatusConflict {
		return finding // the object was changed in between
	}
	return c.explainWrite(ctx, r, patched)
}

var (
	// unreachableWebhook does not match a webhook that answers with an error: the empty object may have caused it.
	unreachableWebhook = regexp.MustCompile(
		`failed calling webhook .*` +
			`(dial tcp|no endpoints|service "[^"]*" not found|x509:|deadline exceeded|timeout exceeded)`)
	unsyncedParameter = regexp.MustCompile(`APIVersion:([^,]+),Kind:(\w+).* not yet synced to use for admission`)
)

func (c *Client) explainWrite(ctx context.Context, r *resource, response apiclient.Response) result.Result {
	text := response.Message()
	if match := unsyncedParameter.FindStringSubmatch(text); match != nil && !response.OK() {
		finding := result.Fail(ParametersUnreadable, response.String(),
			fmt.Sprintf("An admission policy takes a %s as its parameter. Permit the server to read those, "+
				"or narrow the policy's matchConstraints.", match[2]))
		finding.Needs = c.ResourceOfKind(ctx, schema.FromAPIVersionAndKind(match[1], match[2]))
		return finding
	}
	switch {
	case response.OK():
		return result.Result{Outcome: result.Passed}
	case strings.Contains(text, "not yet ready to handle request"):
		return result.Fail(AdmissionNotReady, response.String(),
			"An admission plugin waits for an API that it cannot list, and refuses every write. Either "+
				"kube-apiserver does not serve that API, or the server may not read it.")
	case unreachableWebhook.MatchString(text):
		return result.Fail(WebhookFailed, response.String(),
			"The connection that fails is from the server to the webhook. Repair the webhook, allow that egress, or "+
				"leave this API group out of the webhook's rules.")
	case strings.Contains(strings.ToLower(text), "does not support dry"):
		return notChecked("%w", response.AsError())
	case response.Code == http.StatusUnprocessableEntity, response.Code == http.StatusBadRequest,
		strings.Contains(text, "denied the request"), strings.Contains(text, "denied request"):
		return result.Result{Outcome: result.Passed}
	case response.Code/100 == 4 && response.Code != http.StatusTooManyRequests && !r.deniedToServer(response):
		return notChecked("%w", response.AsError())
	}
	return r.explain(response, WriteRefused, "Real writes fail too.")
}

// ResourceOfKind returns the host's resource of that kind, if it has one.
func (c *Client) ResourceOfKind(ctx context.Context, kind schema.GroupVersionKind) []schema.GroupResource {
	resources, _ := c.hostResources(ctx, kind.GroupVersion()) // without it, the message still names the kind
	for _, r := range resources {
		if r.Kind == kind.Kind && !strings.Contains(r.Name, "/") {
			return []schema.GroupResource{{Group: kind.Group, Resource: r.Name}}
		}
	}
	return nil
}
