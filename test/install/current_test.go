//go:build current || matrix

package install

import (
	"testing"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

func TestDoctorOnTheCurrentHost(t *testing.T) {
	testSampleAndOurs(t, map[string]sampleFinding{controlplane.Current: {
		reason: "NotPermitted",
		names:  []string{"mutatingadmissionpolicies", "mutatingadmissionpolicybindings"},
		not:    []string{"flowschemas", "validating"},
	}})
}
