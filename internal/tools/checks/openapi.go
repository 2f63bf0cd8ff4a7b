package checks

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	openapiv2 "github.com/google/gnostic-models/openapiv2"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kube-openapi/pkg/spec3"
	openapimodels "k8s.io/kube-openapi/pkg/util/proto"

	"github.com/skewsafe/skewsafe/internal/tools/apiclient"
	"github.com/skewsafe/skewsafe/internal/tools/result"
)

const acceptOpenAPIProtobuf = "application/com.github.proto-openapi.spec.v2@v1.0+protobuf"

// An openAPIDocument is the host's /openapi/v2, into which it merges every server's. One bad part breaks it for all.
type openAPIDocument struct {
	parts
	// clientErr is the error that kubectl and other clients of the protobuf encoding get.
	clientErr error
	// listInvalid returns the group versions whose parts are invalid.
	listInvalid func() []string
}

type parts struct {
	Paths       map[string]json.RawMessage `json:"paths"`
	Definitions map[string]json.RawMessage `json:"definitions"`
	Parameters  map[string]json.RawMessage `json:"parameters"`
}

func (c *Client) fetchOpenAPI(ctx context.Context) (*openAPIDocument, error) {
	request := apiclient.Request{Path: "/openapi/v2", MaxResponseBytes: maxOpenAPIBytes}
	response := c.api.Do(ctx, request)
	if !response.OK() {
		return nil, response.AsError()
	}
	d := &openAPIDocument{}
	if err := json.Unmarshal(response.Body, &d.parts); err != nil {
		return nil, fmt.Errorf("/openapi/v2 is not JSON: %w", err)
	}
	d.listInvalid = sync.OnceValue(d.invalidGroupVersions)

	request.Accept = acceptOpenAPIProtobuf
	response = c.api.Do(ctx, request)
	switch {
	case response.Err != nil, response.Code == http.StatusTooManyRequests:
		return nil, response.AsError()
	case !response.OK():
		d.clientErr = fmt.Errorf("as protobuf, %s", response)
	default:
		var parsed openapiv2.Document
		if d.clientErr = proto.Unmarshal(response.Body, &parsed); d.clientErr == nil {
			_, d.clientErr = openapimodels.NewOpenAPIData(&parsed)
		}
	}
	return d, nil
}

var reference = regexp.MustCompile(`"\$ref":\s*"#/(definitions|parameters)/([^"]*)"`)

// partOf returns the paths of a group version with all that they refer to, and the references that clients cannot
// resolve.
func (p parts) partOf(groupVersion string) (own parts, broken []string) {
	own = parts{
		Paths:       map[string]json.RawMessage{},
		Definitions: map[string]json.RawMessage{},
		Parameters:  map[string]json.RawMessage{},
	}
	var queue []json.RawMessage
	for path, item := range p.Paths {
		if strings.HasPrefix(path, "/apis/"+groupVersion+"/") {
			own.Paths[path] = item
			queue = append(queue, item)
		}
	}
	bad := sets.New[string]()
	for ; len(queue) > 0; queue = queue[1:] {
		for _, match := range reference.FindAllStringSubmatch(string(queue[0]), -1) {
			section, name := match[1], match[2]
			target, ok := p.section(section)[name]
			// A slash in a name is escaped in references to it, and clients look the name up without unescaping.
			if !ok || strings.Contains(name, "/") {
				bad.Insert(section + "/" + name)
			} else if own.section(section)[name] == nil {
				own.section(section)[name] = target
				queue = append(queue, target)
			}
		}
	}
	return own, sets.List(bad)
}

func (p parts) section(name string) map[string]json.RawMessage {
	if name == "parameters" {
		return p.Parameters
	}
	return p.Definitions
}

// An unresolvedError lists references that clients cannot resolve, sorted, each as SECTION/NAME.
type unresolvedError []string

func (e unresolvedError) Error() string { return "unresolved references: " + Abbreviate(e) }

// validate parses the part of one group version alone, as the host and its clients parse the whole.
func (p parts) validate(groupVersion string) (paths int, err error) {
	own, broken := p.partOf(groupVersion)
	if len(broken) > 0 {
		return len(own.Paths), unresolvedError(broken)
	}
	document, err := json.Marshal(struct {
		Swagger string            `json:"swagger"`
		Info    map[string]string `json:"info"`
		parts
	}{"2.0", map[string]string{"title": groupVersion, "version": "0"}, own})
	if err != nil {
		return len(own.Paths), err
	}
	parsed, err := openapiv2.ParseDocument(document)
	if err == nil {
		_, err = openapimodels.NewOpenAPIData(parsed)
	}
	return len(own.Paths), err
}

var groupVersionOfPath = regexp.MustCompile(`^/apis/([^/]+/[^/]+)/`)

func (p parts) invalidGroupVersions() []string {
	groupVersions := sets.New[string]()
	for path := range p.Paths {
		if match := groupVersionOfPath.FindStringSubmatch(path); match != nil {
			groupVersions.Insert(match[1])
		}
	}
	return slices.DeleteFunc(sets.List(groupVersions), func(groupVersion string) bool {
		_, err := p.validate(groupVersion)
		return err == nil
	})
}

func (c *Client) checkOpenAPI(ctx context.Context, gv schema.GroupVersion, resources []*resource) []result.Result {
	v2 := c.checkOpenAPIV2(ctx, gv, len(writable(resources)) > 0)
	switch v3 := c.checkOpenAPIV3(ctx, gv); {
	case v3.Outcome == result.Passed:
		return []result.Result{v2}
	case v2.Outcome == result.Passed:
		return []result.Result{v3}
	default:
		return []result.Result{v2, v3}
	}
}

func (c *Client) checkOpenAPIV2(ctx context.Context, gv schema.GroupVersion, written bool) result.Result {
	d, err := c.host.openAPI.get(ctx, c.unqueued().fetchOpenAPI)
	if err != nil {
		return notChecked("%w", err)
	}
	paths, err := d.validate(gv.String())
	switch {
	case err != nil:
		message := fmt.Sprintf("%s makes the cluster's /openapi/v2 invalid: %.600v. %s", gv, err, d.effect())
		return result.Fail(BrokenOpenAPI, message, openAPIV2Fix(err))
	case paths == 0:
		return noOpenAPI(gv, written)
	case d.clientErr != nil && len(d.listInvalid()) == 0:
		return result.Warn(ClusterOpenAPI,
			fmt.Sprintf("clients cannot use the cluster's /openapi/v2: %.600v", d.clientErr),
			"No API group's part is invalid on its own. Read kube-apiserver's log, and check any proxy in front of it.")
	case d.clientErr != nil:
		return result.Pass("%s is valid, but the cluster's /openapi/v2 is invalid because of %s",
			gv, Abbreviate(d.listInvalid()))
	default:
		return result.Pass("%s is in the cluster's /openapi/v2, which is valid", gv)
	}
}

func noOpenAPI(gv schema.GroupVersion, written bool) result.Result {
	message := fmt.Sprintf(`%s is not in the cluster's /openapi/v2. If the server serves none, kube-apiserver keeps `+
		`logging: loading OpenAPI spec for "%s.%s" failed`, gv, gv.Version, gv.Group)
	effect := "No request fails because of it."
	if written {
		effect = "An older kubectl cannot explain or validate these objects."
	}
	return result.Warn(NoOpenAPI, message, effect+" After a start, wait a minute for kube-apiserver to fetch it. "+
		"Otherwise set OpenAPIConfig and OpenAPIV3Config in the server, which also ends those log lines.")
}

// effect says which clients an invalid document breaks. kubectl does not resolve every reference.
func (d *openAPIDocument) effect() string {
	if d.clientErr == nil {
		return "kubectl can still parse it, but clients that resolve every reference cannot"
	}
	return fmt.Sprintf("Clients that use OpenAPI v2, such as kubectl explain before 1.27, fail for every API "+
		"group: %.200v", d.clientErr)
}

func openAPIV2Fix(err error) string {
	references, ok := errors.AsType[unresolvedError](err)
	switch {
	case !ok:
		return "Correct the server's OpenAPI v2 schemas. They may not use anyOf, oneOf or nullable."
	case strings.HasPrefix(references[0], "parameters/"):
		return "kube-apiserver up to 1.27 drops shared parameters when it merges documents. Inline them in the " +
			"server's document, as skewsafe's pkg/negotiate does."
	default:
		return "Define every schema that is referenced, under a name without a slash. " + ModelNamesFix
	}
}

var v3Reference = regexp.MustCompile(`"\$ref":\s*"#/(components/schemas|definitions)/([^"]*)"`)

// checkOpenAPIV3 reads the document that kubectl apply and kubectl explain prefer. The host passes that request on.
func (c *Client) checkOpenAPIV3(ctx context.Context, gv schema.GroupVersion) result.Result {
	const fix = "Correct the server's OpenAPI v3 definitions. Only clients of this group version are affected."
	// The host holds up this request while it waits for any other server's document, so a delay proves nothing.
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	response := c.Get(ctx, "/openapi/v3"+apiPath(gv))
	switch {
	case response.Code == http.StatusNotFound:
		return result.Result{Outcome: result.Passed} // clients then use v2
	case response.Err != nil, response.Code/100 == 4:
		return notChecked("%w", response.AsError())
	case !response.OK():
		if finding, ok := explainAnyRequest(response); ok {
			return finding
		}
		return result.Fail(BrokenOpenAPI, response.String(), fix)
	}
	var document spec3.OpenAPI
	if err := json.Unmarshal(response.Body, &document); err != nil {
		return result.Fail(BrokenOpenAPI, fmt.Sprintf("%s: %.600v", response.Request, err), fix)
	}
	for _, match := range v3Reference.FindAllSubmatch(response.Body, -1) {
		name := strings.ReplaceAll(string(match[2]), "~1", "/")
		if string(match[1]) == "definitions" {
			message := fmt.Sprintf("%s: the reference to %.200s begins with #/definitions/, as in OpenAPI v2, "+
				"so kubectl explain cannot follow it", response.Request, name)
			return result.Fail(BrokenOpenAPI, message, "Set OpenAPIV3Config with server.DefaultOpenAPIV3Config, and make "+
				"each reference with the ref callback. skewsafe's pkg/clientcompat also corrects the prefix.")
		}
		if document.Components == nil || document.Components.Schemas[name] == nil {
			message := fmt.Sprintf("%s: the reference to %.200s is unresolved", response.Request, name)
			if strings.Contains(name, "/") {
				return result.Fail(BrokenOpenAPI, message, ModelNamesFix)
			}
			return result.Fail(BrokenOpenAPI, message, fix)
		}
	}
	return result.Result{Outcome: result.Passed}
}
