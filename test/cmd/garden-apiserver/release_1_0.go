//go:build !garden_next && !garden_third

package main

import (
	_ "embed"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/skewsafe/skewsafe/test/minimal"
)

const thisRelease = "1.0"

//go:embed history-1.0.txt
var history string

var servedKinds = map[string]minimal.Kinds{coreV1beta1.Group: {"Plant": nil}, opsV1.Group: {"Chore": nil}}

type plant struct {
	Height   int64  `json:"height"`
	Nickname string `json:"nickname,omitempty"`
	Pot      string `json:"pot,omitempty"`
	Light    string `json:"light,omitempty" enum:"Sun,Shade"`
}

type chore struct {
	Steps []corev1.PodSpec `json:"steps"`
}

func addTypes(s *runtime.Scheme) {
	addKind[plant](s, coreV1beta1, "Plant")
	addKind[chore](s, opsV1, "Chore")
}
