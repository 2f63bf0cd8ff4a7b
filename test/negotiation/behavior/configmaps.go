package behavior

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

// FillConfigMaps creates n ConfigMaps of 1 MB in a namespace. They have the label size=large, and the key max with the
// value 8.
func FillConfigMaps(t controlplane.T, h *controlplane.Host, namespace string, n int) {
	t.Helper()
	for i := range n {
		_, err := h.Client.CoreV1().ConfigMaps(namespace).Create(t.Context(), &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("large-", i), Labels: map[string]string{"size": "large"}},
			Data:       map[string]string{"max": "8", "filler": strings.Repeat("x", 1_000_000)},
		}, metav1.CreateOptions{})
		controlplane.Must(t, err)
	}
}
