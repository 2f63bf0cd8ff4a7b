package skewcheck

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/skewsafe/skewsafe/internal/tools/manifests"
)

func TestExamplesThatTheServerDoesNotServeAreNamed(t *testing.T) {
	const (
		thing     = "apiVersion: example.com/v1\nkind: Thing\n---\n"
		oldThing  = "apiVersion: example.com/v1beta1\nkind: Thing\n---\n"
		misspelt  = "apiVersion: example.com/v1\nkind: Thimg\n---\n"
		namespace = "apiVersion: v1\nkind: Namespace\n---\n"
	)
	resources := []metav1.APIResource{{Kind: "Thing"}}
	apis := []metav1.APIResourceList{{GroupVersion: "example.com/v1", APIResources: resources}}
	for content, want := range map[string]string{
		thing + oldThing + namespace: "",
		oldThing:                     "example.com/v1beta1 Thing",
		thing + misspelt:             "example.com/v1 Thimg",
		namespace:                    "v1 Namespace",
		"\ufeff---\r\n" + strings.ReplaceAll(thing+misspelt, "\n", "\r\n"): "example.com/v1 Thimg",
	} {
		examples, err := manifests.LoadObjects(t.Context(), strings.NewReader(content), []string{manifests.StdinPath})
		if got := strings.Join(unusedExamples(examples, apis), ", "); err != nil || got != want {
			t.Errorf("%q: got %q, %v; want %q", content, got, err, want)
		}
	}
}
