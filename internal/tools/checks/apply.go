package checks

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/skewsafe/skewsafe/internal/tools/apiclient"
	"github.com/skewsafe/skewsafe/internal/tools/result"
)

func (c *Client) applies() resourceCheck {
	return resourceCheck{
		applies: func(r *resource) bool { return r.stored() && r.verbs.Has("patch") },
		run:     c.checkApply,
		success: "server-side apply of a new object reaches the storage",
	}
}

var objectNotFound = regexp.MustCompile(`(\S+) "[^"]*" not found`)

// checkApply applies an object that does not exist. The object has a UID, for which k8s.io/apiserver answers 409 once
// the storage has agreed to create it. So no webhook is called, and nothing is stored even if dryRun is ignored. The
// invalid label has that effect on a server that does not check the UID.
func (c *Client) checkApply(ctx context.Context, r *resource) result.Result {
	const consequence = "kubectl apply --server-side, Flux and Helm 4 cannot create these objects."
	object := metav1.PartialObjectMetadata{
		TypeMeta: metav1.TypeMeta{APIVersion: r.GroupVersion().String(), Kind: r.kind},
		ObjectMeta: metav1.ObjectMeta{
			Name: "skewsafe-check-" + rand.String(8), UID: uuid.NewUUID(), Labels: map[string]string{"-": "-"},
		},
	}
	if r.namespaced {
		object.Namespace = metav1.NamespaceDefault
	}
	body, err := json.Marshal(object)
	if err != nil {
		return notChecked("%w", err)
	}
	response := c.api.Do(ctx, apiclient.Request{
		Method: http.MethodPatch, Path: r.pathOf(&object.ObjectMeta),
		Query:       url.Values{"dryRun": {metav1.DryRunAll}, "fieldManager": {"skewsafe-check"}},
		ContentType: string(types.ApplyYAMLPatchType), Body: body, Note: "server-side apply",
	})
	message := fmt.Sprintf("%s. %s", response, consequence)

	switch missing := objectNotFound.FindStringSubmatch(response.Message()); {
	case response.OK(), response.Code == http.StatusConflict, response.Code == http.StatusUnprocessableEntity:
		return result.Result{Outcome: result.Passed}
	case response.Code == http.StatusBadRequest, missing != nil && !r.isNamedBy(missing[1]):
		return notChecked("the server refuses this object for another reason: %w", response.AsError())
	case response.Code == http.StatusNotFound:
		return result.Fail(ApplyFailed, message,
			"If the object does not exist and forceAllowCreate is set, the storage's Update must create it. "+
				"Until then, use client-side apply, which in Helm 4 is --server-side=false.")
	case response.Code == http.StatusUnsupportedMediaType, response.Code == http.StatusMethodNotAllowed:
		return result.Warn(ApplyFailed, message, "The server does not offer server-side apply. Use client-side apply.")
	case strings.Contains(response.Message(), "no corresponding type"):
		return result.Fail(ApplyFailed, message, "The server's OpenAPI has no model for this kind. "+ModelNamesFix)
	}
	return r.explain(response, ApplyFailed, consequence)
}

// isNamedBy reports whether an error's subject, such as widgets.example.com or Widget, is this resource.
func (r *resource) isNamedBy(subject string) bool {
	name, _, _ := strings.Cut(subject, ".")
	return name == r.Resource || strings.EqualFold(name, r.kind)
}
