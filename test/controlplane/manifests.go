package controlplane

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"path"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// loopbackService stands in for the shipped Service. The aggregator dials its name at the APIService's port.
const loopbackService = `
apiVersion: v1
kind: Service
metadata: {name: apiserver, namespace: skewsafe}
spec: {type: ExternalName, externalName: localhost}
`

// The shipped APIServices.
const (
	V1beta1 = "v1beta1.skewsafe.example.com"
	V1      = "v1.skewsafe.example.com"
)

var apiServiceFiles = map[string]string{
	V1beta1: "artifacts/base/apiservice.yaml",
	V1:      "artifacts/components/v1/apiservice.yaml",
}

// Apply applies YAML documents on the server side. A namespaced object must name its namespace.
func (h *Host) Apply(t T, manifests string) {
	t.Helper()
	for _, object := range decode(t, manifests) {
		Must(t, h.ApplyObject(t.Context(), object))
	}
}

// ApplyFiles is Apply for files, named from the repository's root.
func (h *Host) ApplyFiles(t T, files ...string) {
	t.Helper()
	for _, file := range files {
		h.Apply(t, ReadFile(t, file))
	}
}

// Delete deletes the objects of YAML documents.
func (h *Host) Delete(t T, manifests string) {
	t.Helper()
	for _, object := range decode(t, manifests) {
		Must(t, h.DeleteObject(t.Context(), object))
	}
}

// Register points APIServices at a Server, or at a Proxy over several, with verified TLS, and waits until the host
// serves them. With no name it registers both shipped ones. Any other name has the form "v1alpha1.wardle.example.com".
func (h *Host) Register(t T, backend interface{ Addr() string }, names ...string) {
	t.Helper()
	if len(names) == 0 {
		names = []string{V1beta1, V1}
	}
	_, portText, err := net.SplitHostPort(backend.Addr())
	Must(t, err)
	port, err := strconv.ParseInt(portText, 10, 32)
	Must(t, err)
	for _, name := range names {
		object := apiService(t, name)
		Must(t, unstructured.SetNestedField(object.Object, port, "spec", "service", "port"))
		bundle := base64.StdEncoding.EncodeToString(h.CA.Cert)
		Must(t, unstructured.SetNestedField(object.Object, bundle, "spec", "caBundle"))
		Must(t, h.ApplyObject(t.Context(), object))
	}
	for _, name := range names {
		version, group, _ := strings.Cut(name, ".")
		Eventually(t, "the host to serve "+name, func() error {
			return getOK(t, h.Config(), path.Join("/apis", group, version))
		})
		Eventually(t, "the host to list "+name, func() error {
			_, lists, err := h.Client.Discovery().ServerGroupsAndResources()
			for _, list := range lists {
				if list.GroupVersion == group+"/"+version && len(list.APIResources) > 0 {
					return nil
				}
			}
			return errors.Join(errors.New("not in discovery"), err)
		})
	}
}

// Unregister deletes an APIService.
func (h *Host) Unregister(t T, name string) {
	t.Helper()
	Must(t, h.DeleteObject(t.Context(), apiService(t, name)))
}

func apiService(t T, name string) *unstructured.Unstructured {
	t.Helper()
	if file, ok := apiServiceFiles[name]; ok {
		return decode(t, ReadFile(t, file))[0]
	}
	version, group, _ := strings.Cut(name, ".")
	return decode(t, fmt.Sprintf(`
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: %q}
spec:
  group: %q
  version: %q
  groupPriorityMinimum: 1000
  versionPriority: 10
  service: {name: apiserver, namespace: skewsafe}
`, name, group, version))[0]
}
