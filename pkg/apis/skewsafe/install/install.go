// Package install registers every version of the API with a scheme.
package install

import (
	"errors"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe"
	v1 "github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1"
	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1beta1"
)

// Install registers the group's types, and the Scale type of the scale subresource.
func Install(scheme *runtime.Scheme) error {
	// The handlers convert through an internal version. Scale has only one version, which serves as both.
	scheme.AddKnownTypes(autoscalingv1.SchemeGroupVersion, &autoscalingv1.Scale{})
	internal := schema.GroupVersion{Group: autoscalingv1.GroupName, Version: runtime.APIVersionInternal}
	scheme.AddKnownTypes(internal, &autoscalingv1.Scale{})

	return errors.Join(
		skewsafe.AddToScheme(scheme),
		v1.AddToScheme(scheme),
		v1beta1.AddToScheme(scheme),
		selectImageBy(scheme, v1.SchemeGroupVersion, "spec.template.image"),
		selectImageBy(scheme, v1beta1.SchemeGroupVersion, "spec.image"),
		scheme.SetVersionPriority(v1.SchemeGroupVersion, v1beta1.SchemeGroupVersion),
	)
}

// selectImageBy adds a field selector for the image, under the path that the field has in the given version.
func selectImageBy(scheme *runtime.Scheme, version schema.GroupVersion, path string) error {
	kind := version.WithKind("WorkerPool")
	return scheme.AddFieldLabelConversionFunc(kind, func(label, value string) (string, string, error) {
		if label == path {
			return "spec.template.image", value, nil
		}
		return runtime.DefaultMetaV1FieldSelectorConversion(label, value)
	})
}
