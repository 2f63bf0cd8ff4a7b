//go:build garden_next

package main

import (
	_ "embed"

	corev1 "k8s.io/api/core/v1"

	"github.com/skewsafe/skewsafe/test/minimal"
)

const thisRelease = "1.1"

//go:embed history-1.1.txt
var history string

var servedKinds = map[string]minimal.Kinds{coreV1beta1.Group: {"Plant": nil}, opsV1.Group: {"Chore": nil, "Shed": nil}}

// Care has lost the nickname, and has gained a struct by value.
type Care struct {
	Needs corev1.ResourceRequirements `json:"needs"`
	Pot   string                      `json:"pot,omitempty"`
	Light string                      `json:"light,omitempty" enum:"Sun,Shade"`
}
