// Package fuzzer fills internal objects with random values that survive a round trip.
package fuzzer

import (
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"sigs.k8s.io/randfill"

	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe"
)

// Funcs returns the fill functions of the group, in the form that apimachinery's round-trip tests take.
func Funcs(serializer.CodecFactory) []any {
	return []any{
		func(spec *skewsafe.WorkerPoolSpec, c randfill.Continue) {
			c.FillNoCustom(spec)
			if spec.Replicas == nil { // Decoding would default it.
				spec.Replicas = new(c.Int31())
			}
		},
	}
}
