// This file makes API Priority and Fairness (APF) work on Kubernetes 1.26 to 1.28, which serve flowcontrol v1beta3 and
// not v1. Copy it, and call config.Wrap(withFlowControlFallback) on the rest.Config before you create clients from it.

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

const (
	flowControlV1          = "flowcontrol.apiserver.k8s.io/v1"
	flowControlV1beta3     = "flowcontrol.apiserver.k8s.io/v1beta3"
	preserveZeroAnnotation = "flowcontrol.k8s.io/v1beta3-preserve-zero-concurrency-shares"
	apfFieldManager        = "api-priority-and-fairness-config-consumer-v1"
)

// withFlowControlFallback changes only requests for flowcontrol v1, so it has no effect while APF is disabled.
func withFlowControlFallback(next http.RoundTripper) http.RoundTripper {
	return fallbackTransport{next: next}
}

type fallbackTransport struct{ next http.RoundTripper }

func (t fallbackTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	prefix, resource, isFlowControl := strings.Cut(request.URL.Path, "/apis/"+flowControlV1+"/")
	if !isFlowControl {
		return t.next.RoundTrip(request)
	}
	// kube-apiserver writes the same FlowSchema status as APF does. Skipping the write keeps the RBAC read-only.
	if request.Method == http.MethodPatch && request.URL.Query().Get("fieldManager") == apfFieldManager {
		_ = request.Body.Close()
		return newLocalResponse(http.StatusOK, `{"apiVersion":"`+flowControlV1+`","kind":"FlowSchema"}`), nil
	}
	// Discovery is not cached. An upgrade of kube-apiserver ends the watches, and the next ones use the new version.
	// If discovery fails, the request is sent unchanged, as it would be without this file.
	needsFallback := request.Method == http.MethodGet &&
		t.getDiscoveryStatus(request, prefix+"/apis/"+flowControlV1) == http.StatusNotFound &&
		t.getDiscoveryStatus(request, prefix+"/apis/"+flowControlV1beta3) == http.StatusOK
	if !needsFallback {
		return t.next.RoundTrip(request)
	}
	// Streaming lists are at most alpha before 1.29. After this error, an informer sends a list and then a watch.
	if request.URL.Query().Get("sendInitialEvents") == "true" {
		const invalid = `{"apiVersion":"v1","kind":"Status","status":"Failure","reason":"Invalid","code":422}`
		return newLocalResponse(http.StatusUnprocessableEntity, invalid), nil
	}
	request = request.Clone(request.Context())
	request.URL.Path = prefix + "/apis/" + flowControlV1beta3 + "/" + resource
	request.Header.Set("Accept", "application/json")
	response, err := t.next.RoundTrip(request)
	if err == nil && response.StatusCode == http.StatusOK {
		response.Body = &convertingBody{Closer: response.Body, decoder: json.NewDecoder(response.Body)}
		response.ContentLength = -1
	}
	return response, err
}

// getDiscoveryStatus gets path with the credentials of original. It returns the status code, or 0 after an error.
func (t fallbackTransport) getDiscoveryStatus(original *http.Request, path string) int {
	ctx, cancel := context.WithTimeout(original.Context(), 5*time.Second)
	defer cancel()
	request := original.Clone(ctx)
	request.URL.Path, request.URL.RawQuery = path, ""
	response, err := t.next.RoundTrip(request)
	if err != nil {
		return 0
	}
	_, _ = io.Copy(io.Discard, response.Body) // The connection can then be reused.
	_ = response.Body.Close()
	return response.StatusCode
}

func newLocalResponse(code int, body string) *http.Response {
	header := http.Header{"Content-Type": {"application/json"}}
	return &http.Response{StatusCode: code, Header: header, Body: io.NopCloser(strings.NewReader(body))}
}

// convertingBody converts a response to v1, one JSON document at a time: a list, or each event of a watch.
type convertingBody struct {
	io.Closer
	decoder   *json.Decoder
	converted bytes.Buffer
}

func (b *convertingBody) Read(buffer []byte) (int, error) {
	if b.converted.Len() == 0 {
		var document unstructured.Unstructured
		if err := b.decoder.Decode(&document.Object); err != nil {
			return 0, err
		}
		if err := convertToV1(&document); err != nil {
			return 0, err
		}
		if err := json.NewEncoder(&b.converted).Encode(document.Object); err != nil {
			return 0, err
		}
	}
	return b.converted.Read(buffer)
}

// convertToV1 converts a watch event, a list or an object in place. Both versions have the same field names.
func convertToV1(document *unstructured.Unstructured) error {
	if object, isWatchEvent := document.Object["object"].(map[string]any); isWatchEvent {
		return convertToV1(&unstructured.Unstructured{Object: object})
	}
	if document.GetAPIVersion() == flowControlV1beta3 {
		document.SetAPIVersion(flowControlV1)
	}
	if document.IsList() {
		return document.EachListItem(func(item runtime.Object) error {
			return convertToV1(item.(*unstructured.Unstructured))
		})
	}
	return setPriorityLevelDefaults(document)
}

// setPriorityLevelDefaults sets the fields that APF requires in a PriorityLevelConfiguration, and ignores other kinds.
func setPriorityLevelDefaults(level *unstructured.Unstructured) error {
	levelType, _, _ := unstructured.NestedString(level.Object, "spec", "type")
	switch levelType {
	case "Limited":
		// In v1beta3, zero shares mean the default of 30, unless the annotation is set. APF panics on a missing value.
		shares, _, _ := unstructured.NestedFloat64(level.Object, "spec", "limited", "nominalConcurrencyShares")
		if _, preserveZero := level.GetAnnotations()[preserveZeroAnnotation]; shares == 0 && !preserveZero {
			shares = 30
		}
		return unstructured.SetNestedField(level.Object, shares, "spec", "limited", "nominalConcurrencyShares")
	case "Exempt":
		// Before 1.28 there is no spec.exempt. Without it, APF discards the level and the FlowSchemas that use it.
		if exempt, _, _ := unstructured.NestedMap(level.Object, "spec", "exempt"); exempt == nil {
			return unstructured.SetNestedMap(level.Object, map[string]any{}, "spec", "exempt")
		}
	}
	return nil
}
