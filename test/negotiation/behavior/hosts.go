package behavior

import (
	"encoding/json"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/skewsafe/skewsafe/pkg/negotiate"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

// Versions are the best that a host serves of each feature's API, or "" for none.
type Versions struct {
	FlowControl, Validating, Mutating string
}

// Serves returns what a host serves when it is started with OptIn's flags. It is what tests expect, so it is
// written from Kubernetes' history and asks no host.
func Serves(minor string) Versions {
	since := func(steps ...string) (version string) {
		for step := range slices.Chunk(steps, 2) {
			if minor >= step[0] {
				version = step[1]
			}
		}
		return version
	}
	return Versions{
		FlowControl: since("1.22", "v1beta1", "1.23", "v1beta2", "1.26", "v1beta3", "1.29", "v1"),
		Validating:  since("1.26", "v1alpha1", "1.28", "v1beta1", "1.30", "v1"),
		Mutating:    since("1.32", "v1alpha1", "1.34", "v1beta1", "1.36", "v1"),
	}
}

// OptIn returns the flags that switch on a host's policy APIs before v1.
func OptIn(minor string) (flags []string) {
	served := Serves(minor)
	for gate, version := range map[string]string{"ValidatingAdmissionPolicy": served.Validating, "MutatingAdmissionPolicy": served.Mutating} {
		if version != "" && version != "v1" {
			flags = append(flags, "--feature-gates="+gate+"=true", "--runtime-config=admissionregistration.k8s.io/"+version+"=true")
		}
	}
	return flags
}

// OnEveryHost lists what the server may ask for without negotiating. The matrix checks that every host serves it.
var OnEveryHost = []schema.GroupVersionResource{
	{Version: "v1", Resource: "configmaps"},
	{Version: "v1", Resource: "namespaces"},
	{Version: "v1", Resource: "resourcequotas"},
	{Version: "v1", Resource: "secrets"},
	{Group: "admissionregistration.k8s.io", Version: "v1", Resource: "mutatingwebhookconfigurations"},
	{Group: "admissionregistration.k8s.io", Version: "v1", Resource: "validatingwebhookconfigurations"},
	{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"},
	{Group: "authentication.k8s.io", Version: "v1", Resource: "tokenreviews"},
	{Group: "authorization.k8s.io", Version: "v1", Resource: "subjectaccessreviews"},
	{Group: "coordination.k8s.io", Version: "v1", Resource: "leases"},
}

// Status returns a resource's entry in /skewz.
func Status(t controlplane.T, config *rest.Config, resource string) (negotiate.Status, error) {
	resp, err := controlplane.Get(t, config, "/skewz")
	if err != nil {
		return negotiate.Status{}, err
	}
	var page struct{ APIs []negotiate.Status }
	if json.Unmarshal([]byte(resp.Body), &page) == nil {
		for _, status := range page.APIs {
			if status.Resource == resource {
				return status, nil
			}
		}
	}
	return negotiate.Status{}, fmt.Errorf("/skewz does not show %s: %s", resource, resp.Body)
}

// AwaitState waits until /skewz shows a resource in that state and at that version.
func AwaitState(t controlplane.T, s *controlplane.Server, resource string, state negotiate.State, version string) {
	t.Helper()
	controlplane.Eventually(t, fmt.Sprintf("%s to be %s at %q", resource, state, version), func() error {
		status, err := Status(t, s.Config(), resource)
		if err == nil && (status.State != state || status.Version != version) {
			return fmt.Errorf("/skewz shows %+v", status)
		}
		return err
	})
}

// AwaitVersions waits until /skewz shows those versions in use.
func AwaitVersions(t controlplane.T, s *controlplane.Server, want Versions) {
	t.Helper()
	for resource, version := range map[string]string{
		"flowschemas": want.FlowControl, "prioritylevelconfigurations": want.FlowControl,
		"validatingadmissionpolicies": want.Validating, "validatingadmissionpolicybindings": want.Validating,
		"mutatingadmissionpolicies": want.Mutating, "mutatingadmissionpolicybindings": want.Mutating,
	} {
		AwaitVersion(t, s, resource, version)
	}
}

// AwaitVersion waits until /skewz shows a resource in use at that version, or absent for "".
func AwaitVersion(t controlplane.T, s *controlplane.Server, resource, version string) {
	t.Helper()
	state := negotiate.Converted
	switch version {
	case "v1":
		state = negotiate.Native
	case "":
		state = negotiate.Absent
	}
	AwaitState(t, s, resource, state, version)
}

// ParameterRole lets the shipped ServiceAccount read ConfigMaps, as a policy that takes one as its parameter needs.
const ParameterRole = `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: parameters}
rules: [{apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: parameters}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: parameters}
subjects: [{kind: ServiceAccount, namespace: skewsafe, name: apiserver}]
`
