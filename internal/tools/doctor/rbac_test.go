package doctor

import (
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1beta1"
)

func TestParameterNeed(t *testing.T) {
	const rule = "{apiGroups: [''], resources: [configmaps], "
	for name, tc := range map[string]struct {
		api  v1beta1.HostAPI
		want need
	}{
		"a name in a namespace": {
			v1beta1.HostAPI{Namespace: "a", MissingRule: rule + "resourceNames: ['b'], verbs: [get, list, watch]}"},
			need{namespace: "a", name: "b", gets: true},
		},
		"a selector": {
			v1beta1.HostAPI{Namespace: "a", MissingRule: rule + "verbs: [list, watch]}"},
			need{namespace: "a"},
		},
		"an earlier release, which reads every object": {
			v1beta1.HostAPI{MissingRule: rule + "verbs: [get, list, watch]}"},
			need{gets: true},
		},
		"no rule": {v1beta1.HostAPI{}, need{gets: true}},
	} {
		tc.api.Resource = "configmaps"
		tc.want.resource = schema.GroupResource{Resource: "configmaps"}
		tc.want.parameter = true
		if got := parameterNeed(tc.api); got != tc.want {
			t.Errorf("%s: got %+v, want %+v", name, got, tc.want)
		}
	}
}
