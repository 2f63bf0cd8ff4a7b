//go:build garden_third

package main

import (
	_ "embed"

	corev1 "k8s.io/api/core/v1"

	"github.com/skewsafe/skewsafe/test/minimal"
)

const thisRelease = "1.2"

//go:embed history-1.2.txt
var history string

// Plants have gained a subresource.
var servedKinds = map[string]minimal.Kinds{
	coreV1beta1.Group: {"Plant": {"status"}},
	opsV1.Group:       {"Chore": nil, "Shed": nil},
}

// Care has lost the pot, and has gained a kind of light.
type Care struct {
	Needs corev1.ResourceRequirements `json:"needs"`
	Light string                      `json:"light,omitempty" enum:"Sun,Shade,Lamp"`
}
