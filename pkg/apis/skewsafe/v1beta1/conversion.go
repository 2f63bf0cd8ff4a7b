package v1beta1

import (
	"k8s.io/apimachinery/pkg/conversion"

	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe"
)

// Convert_v1beta1_WorkerPoolSpec_To_skewsafe_WorkerPoolSpec converts the fields that have another name or place
// in v1, and leaves the rest to the generated code. conversion-gen finds it by this name.
func Convert_v1beta1_WorkerPoolSpec_To_skewsafe_WorkerPoolSpec(in *WorkerPoolSpec, out *skewsafe.WorkerPoolSpec, s conversion.Scope) error {
	out.Replicas = in.Size
	out.Template.Image = in.Image
	out.Template.Resources = in.Resources
	return autoConvert_v1beta1_WorkerPoolSpec_To_skewsafe_WorkerPoolSpec(in, out, s)
}

// Convert_skewsafe_WorkerPoolSpec_To_v1beta1_WorkerPoolSpec is the reverse.
func Convert_skewsafe_WorkerPoolSpec_To_v1beta1_WorkerPoolSpec(in *skewsafe.WorkerPoolSpec, out *WorkerPoolSpec, s conversion.Scope) error {
	out.Size = in.Replicas
	out.Image = in.Template.Image
	out.Resources = in.Template.Resources
	return autoConvert_skewsafe_WorkerPoolSpec_To_v1beta1_WorkerPoolSpec(in, out, s)
}
