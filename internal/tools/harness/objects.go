package harness

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// ApplyObject applies an object on the server side. A namespaced object must name its namespace.
func (h *Host) ApplyObject(ctx context.Context, object *unstructured.Unstructured) error {
	body, err := object.MarshalJSON()
	if err != nil {
		return err
	}
	request := h.Client.Discovery().RESTClient().Patch(types.ApplyPatchType).AbsPath(pathOf(object)).Body(body)
	if err := request.Param("fieldManager", "controlplane").Param("force", "true").Do(ctx).Error(); err != nil {
		return fmt.Errorf("applying %s: %w", pathOf(object), err)
	}
	return nil
}

// DeleteObject deletes an object.
func (h *Host) DeleteObject(ctx context.Context, object *unstructured.Unstructured) error {
	return h.Client.Discovery().RESTClient().Delete().AbsPath(pathOf(object)).Do(ctx).Error()
}

// pathOf asks no discovery, which fails in part while an aggregated server is down.
func pathOf(object *unstructured.Unstructured) string {
	resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
	prefix := path.Join("/apis", object.GetAPIVersion())
	if resource.Group == "" {
		prefix = "/api/v1"
	}
	if object.GetNamespace() != "" {
		prefix = path.Join(prefix, "namespaces", object.GetNamespace())
	}
	return path.Join(prefix, resource.Resource, object.GetName())
}

// Decode returns the objects of YAML documents.
func Decode(t T, manifests string) []*unstructured.Unstructured {
	t.Helper()
	var objects []*unstructured.Unstructured
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifests)); ; {
		object := &unstructured.Unstructured{}
		err := decoder.Decode(&object.Object)
		if errors.Is(err, io.EOF) {
			return objects
		}
		Must(t, err)
		if len(object.Object) > 0 {
			objects = append(objects, object)
		}
	}
}
