//go:build garden_next || garden_third

package main

import (
	"math"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

type plant struct {
	Height int64 `json:"height"`
	Care   `json:",inline"`
}

// plantV1 cannot hold every height.
type plantV1 struct {
	Height int32 `json:"height"`
	Care   `json:",inline"`
}

// chore's PodSpec has gained a field, as it does with each k8s.io/api.
type chore struct {
	Steps []struct {
		corev1.PodSpec `json:",inline"`
		Weather        string `json:"weather,omitempty"`
	} `json:"steps"`
}

type shed struct{}

func addTypes(s *runtime.Scheme) {
	addKind[plant](s, coreV1beta1, "Plant")
	addKind[plantV1](s, schema.GroupVersion{Group: coreV1beta1.Group, Version: "v1"}, "Plant")
	addKind[chore](s, opsV1, "Chore")
	addKind[shed](s, opsV1, "Shed")
	addConversion(s, func(in plantV1) plant { return plant{int64(in.Height), in.Care} })
	addConversion(s, func(in plant) plantV1 { return plantV1{int32(min(in.Height, math.MaxInt32)), in.Care} })
}

func addConversion[From, To any](s *runtime.Scheme, convert func(From) To) {
	utilruntime.Must(s.AddConversionFunc(&object[From]{}, &object[To]{}, func(from, to any, _ conversion.Scope) error {
		in, out := from.(*object[From]), to.(*object[To])
		out.ObjectMeta = in.ObjectMeta
		out.Spec = convert(in.Spec)
		return nil
	}))
}
