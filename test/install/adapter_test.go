//go:build matrix

package install

import (
	"encoding/base64"
	"fmt"
	"net"
	"testing"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

const (
	adapterRBAC = `
{apiVersion: v1, kind: ServiceAccount, metadata: {name: adapter, namespace: skewsafe}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: adapter}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
subjects: [{kind: ServiceAccount, name: adapter, namespace: skewsafe}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: adapter, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects: [{kind: ServiceAccount, name: adapter, namespace: skewsafe}]`

	adapterAPIService = `
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1beta2.custom.metrics.k8s.io}
spec:
  group: custom.metrics.k8s.io
  version: v1beta2
  groupPriorityMinimum: 100
  versionPriority: 100
  service: {namespace: skewsafe, name: apiserver, port: %s}
  caBundle: %s`
)

func TestDoctorFindsNothingMissingForAnAdapterWithTheTwoStandardBindings(t *testing.T) {
	t.Parallel()
	h := controlplane.StartHost(t, "1.34")
	h.Apply(t, adapterRBAC)
	adapter := h.StartServer(t, controlplane.ServerOptions{
		Program:        controlplane.MetricsAdapter,
		Adapter:        true,
		ServiceAccount: "skewsafe/adapter",
		Flags:          []string{"--enable-priority-and-fairness=false"}, // the default of most adapters
	})
	const name = "v1beta2.custom.metrics.k8s.io"
	// Register would wait for resources in aggregated discovery, where an adapter does not list its metrics.
	_, port, _ := net.SplitHostPort(adapter.Addr())
	h.Apply(t, fmt.Sprintf(adapterAPIService, port, base64.StdEncoding.EncodeToString(h.CA.Cert)))
	server := diagnose(t, h, name+" --service-account=skewsafe/adapter")
	if rbac := server.MissingRBAC + server.UpgradeRBAC; rbac != "" {
		t.Errorf("it is told to grant:\n%s", rbac)
	}
}
