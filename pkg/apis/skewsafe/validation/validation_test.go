package validation

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe"
)

type pool = skewsafe.WorkerPool

func TestErrorsNameTheFieldAsTheClientsVersionDoes(t *testing.T) {
	const cpuRequest = "resources.requests[cpu]"
	for name, c := range map[string]struct {
		change      func(*pool)
		v1, v1beta1 string
	}{
		"valid":             {func(*pool) {}, "", ""},
		"zero replicas":     {func(p *pool) { p.Spec.Replicas = new(int32(0)) }, "", ""},
		"longest image":     {func(p *pool) { p.Spec.Template.Image = strings.Repeat("i", maxImageBytes) }, "", ""},
		"bad name":          {func(p *pool) { p.Name = "No_Good" }, "metadata.name", "metadata.name"},
		"negative replicas": {func(p *pool) { p.Spec.Replicas = new(int32(-1)) }, "spec.replicas", "spec.size"},
		"negative timeout":  {func(p *pool) { p.Spec.DrainTimeoutSeconds = new(int32(-1)) }, "spec.drainTimeoutSeconds", "spec.drainTimeoutSeconds"},
		"no image":          {func(p *pool) { p.Spec.Template.Image = "" }, "spec.template.image", "spec.image"},
		"long image":        {func(p *pool) { p.Spec.Template.Image = strings.Repeat("i", maxImageBytes+1) }, "spec.template.image", "spec.image"},
		"space in image":    {func(p *pool) { p.Spec.Template.Image = "a b" }, "spec.template.image", "spec.image"},
		"escape in image":   {func(p *pool) { p.Spec.Template.Image = "a\x1b[2J" }, "spec.template.image", "spec.image"},

		"bad class name":   {func(p *pool) { p.Spec.ClassName = "a/b" }, "spec.className", "spec.className"},
		"request at limit": {requestAndLimit("cpu", "1000m", "1"), "", ""},
		"request too high": {requestAndLimit("cpu", "2", "1"), "spec.template." + cpuRequest, "spec." + cpuRequest},
		"negative request": {requestAndLimit("cpu", "-1", "1"), "spec.template." + cpuRequest, "spec." + cpuRequest},
		"bad resource name": {
			func(p *pool) { p.Spec.Template.Resources.Limits = corev1.ResourceList{"a b": {}} },
			"spec.template.resources.limits[a b]", "spec.resources.limits[a b]",
		},
		"repeated claim": {
			func(p *pool) { p.Spec.Template.Resources.Claims = []corev1.ResourceClaim{{Name: "a"}, {Name: "a"}} },
			"spec.template.resources.claims[1].name", "spec.resources.claims[1].name",
		},
	} {
		valid := &pool{ObjectMeta: metav1.ObjectMeta{Name: "p", Namespace: "n"}}
		valid.Spec.Template.Image = "i"
		p := valid.DeepCopy()
		c.change(p)
		for version, want := range map[string]string{"v1": c.v1, "v1beta1": c.v1beta1} {
			if got := paths(ValidateWorkerPool(p, version)); got != want {
				t.Errorf("%s in %s: errors at %q, want %q", name, version, got, want)
			}
			if got := paths(ValidateWorkerPoolUpdate(p, valid, version)); p.Name == valid.Name && got != want {
				t.Errorf("an update to %s in %s: errors at %q, want %q", name, version, got, want)
			}
			if got := paths(ValidateWorkerPoolUpdate(p, p.DeepCopy(), version)); got != "" {
				t.Errorf("an update that keeps %s in %s: errors at %q", name, version, got)
			}
		}
	}
}

func requestAndLimit(name corev1.ResourceName, request, limit string) func(*pool) {
	return func(p *pool) {
		p.Spec.Template.Resources.Requests = corev1.ResourceList{name: resource.MustParse(request)}
		p.Spec.Template.Resources.Limits = corev1.ResourceList{name: resource.MustParse(limit)}
	}
}

func TestClassLimitMayBeZeroButNotNegative(t *testing.T) {
	for limit, want := range map[int32]string{0: "", -1: "spec.maxReplicas"} {
		class := &skewsafe.WorkerClass{ObjectMeta: metav1.ObjectMeta{Name: "c"}}
		class.Spec.MaxReplicas = &limit
		if got := paths(ValidateWorkerClass(class)); got != want {
			t.Errorf("limit %d: errors at %q, want %q", limit, got, want)
		}
		if got := paths(ValidateWorkerClassUpdate(class, &skewsafe.WorkerClass{})); got != want {
			t.Errorf("an update to limit %d: errors at %q, want %q", limit, got, want)
		}
		if got := paths(ValidateWorkerClassUpdate(class, class.DeepCopy())); got != "" {
			t.Errorf("an update that keeps limit %d: errors at %q", limit, got)
		}
	}
}

func TestStatusIsValidated(t *testing.T) {
	ready := metav1.Condition{Type: "Ready", Status: "Maybe", Reason: "Unsure", LastTransitionTime: metav1.Now()}
	for want, status := range map[string]skewsafe.WorkerPoolStatus{
		"":                            {Replicas: 1, ObservedGeneration: 2},
		"status.replicas":             {Replicas: -1},
		"status.observedGeneration":   {ObservedGeneration: 3},
		"status.conditions[0].status": {Conditions: []metav1.Condition{ready}},
	} {
		p := &pool{ObjectMeta: metav1.ObjectMeta{Generation: 2}, Status: status}
		if got := paths(ValidateWorkerPoolStatusUpdate(p, &pool{})); got != want {
			t.Errorf("%+v: errors at %q, want %q", status, got, want)
		}
		if got := paths(ValidateWorkerPoolStatusUpdate(p, p.DeepCopy())); got != "" {
			t.Errorf("an update that keeps %+v: errors at %q", status, got)
		}
	}
}

func paths(errs field.ErrorList) string {
	var fields []string
	for _, err := range errs {
		fields = append(fields, err.Field)
	}
	return strings.Join(fields, " ")
}
