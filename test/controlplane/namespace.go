package controlplane

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ForceDeleteNamespace removes a namespace without deleting its objects, as its controller does for an API that is not
// registered.
func (h *Host) ForceDeleteNamespace(t T, name string) {
	t.Helper()
	namespaces := h.Client.CoreV1().Namespaces()
	Must(t, namespaces.Delete(t.Context(), name, metav1.DeleteOptions{}))
	namespace, err := namespaces.Get(t.Context(), name, metav1.GetOptions{})
	Must(t, err)
	namespace.Spec.Finalizers = nil
	_, err = namespaces.Finalize(t.Context(), namespace, metav1.UpdateOptions{})
	Must(t, err)
}
