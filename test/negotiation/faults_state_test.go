package negotiation

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/negotiation/behavior"
)

// These rows concern the quotas and the store's identity, which ours keeps on the host. Stock has neither.
func init() {
	hostFaults = append(hostFaults,
		hostFault{name: "The host is restored from a backup, while a quota exists", minor: "1.34",
			before: (*faultFixture).createQuota, inject: (*faultFixture).restoreHostAfterCreate},
		hostFault{name: "Twelve clients create on three replicas, below a quota", minor: "1.34",
			before: (*faultFixture).createQuota, inject: (*faultFixture).createOnThreeReplicas},
		hostFault{name: "The APIService is created again, and an object has outlived its namespace", minor: "1.34",
			inject: (*faultFixture).recreateAPIService},
		hostFault{name: "The store's ConfigMap is emptied, and the server restarts", minor: "1.34",
			inject: (*faultFixture).emptyStoreConfigMap},
	)
}

func (s *faultFixture) createQuota() {
	s.role.set("", rbacv1.PolicyRule{
		APIGroups: []string{""},
		Resources: []string{"resourcequotas", "resourcequotas/status"},
		Verbs:     []string{"list", "watch", "update"},
	})
	const count = "count/workerpools.skewsafe.example.com"
	s.host.Kubectl(s.t, "create", "quota", "pools", "--hard="+count+"=100000")
	s.host.Kubectl(s.t, "patch", "quota", "pools", "--subresource=status", "--type=merge",
		fmt.Sprintf(`--patch={"status":{"hard":{%[1]q:"100000"},"used":{%[1]q:"0"}}}`, count))
}

func (s *faultFixture) restartServer(extraFlags ...string) {
	s.server.Flags = append(s.server.Flags, extraFlags...)
	s.server.Restart(s.t)
	s.server.WaitReady(s.t)
}

func (s *faultFixture) restoreHostAfterCreate() {
	s.restartServer("--etcd-servers=" + controlplane.StartEtcd(s.t, 1, "--unsafe-no-fsync").URLs()[0])
	restore := s.host.Backup(s.t)
	must(s.t, pools.Write(s.t, s.server.Config()))
	restore()
	// Without this, whether stock sees later objects depends on how its watches reconnect. The quota keeps its
	// resourceVersion from the backup.
	for range 500 {
		_, err := s.host.Etcd.Client.Put(s.t.Context(), "/revision", "")
		must(s.t, err)
	}
}

func (s *faultFixture) createOnThreeReplicas() {
	options := s.server.ServerOptions
	options.NoWait = false
	replicas := []*controlplane.Server{s.server, s.host.StartServer(s.t, options), s.host.StartServer(s.t, options)}
	var clients errgroup.Group
	for i := range 12 {
		clients.Go(func() (err error) {
			for range 10 {
				err = errors.Join(err, pools.Write(s.t, replicas[i%len(replicas)].Config()))
			}
			return err
		})
	}
	must(s.t, clients.Wait())
}

// enableStoreIdentity applies the shipped ConfigMap, and restarts our server with it.
func (s *faultFixture) enableStoreIdentity() {
	manifests := controlplane.ReadFile(s.t, "artifacts/base/store-identity.yaml")
	s.host.Apply(s.t, strings.Replace(manifests, "name: apiserver\n", "name: "+s.role.name+"\n", 1))
	controlplane.Eventually(s.t, "the permission for the ConfigMap", func() error {
		_, err := s.host.TryKubectl(s.t, "", "get", "--namespace=skewsafe", "configmap/apiserver-store",
			"--as=system:serviceaccount:skewsafe:"+s.role.name)
		return err
	})
	if s.server.Program == controlplane.Skewsafe {
		s.restartServer("--store-identity-configmap=skewsafe/apiserver-store")
	}
	s.registerAPIService()
}

// registerAPIService returns once our server has recorded the APIService, or at once for stock.
func (s *faultFixture) registerAPIService() {
	s.host.Register(s.t, s.server, controlplane.V1)
	if s.server.Program != controlplane.Skewsafe {
		return
	}
	uid := s.host.Kubectl(s.t, "get", "apiservice", controlplane.V1, "--output=jsonpath={.metadata.uid}")
	s.host.Kubectl(s.t, "wait", "--namespace=skewsafe", "configmap/apiserver-store",
		"--for=jsonpath={.data.apiServices}="+uid, "--timeout="+controlplane.Timeout.String())
}

func (s *faultFixture) recreateAPIService() {
	s.enableStoreIdentity()
	namespace := behavior.Name()
	s.host.Kubectl(s.t, "create", "namespace", namespace)
	s.host.Kubectl(s.t, "create", "--namespace="+namespace,
		"--filename="+controlplane.Root(s.t)+"/artifacts/examples/workerpool-v1.yaml")
	s.host.ForceDeleteNamespace(s.t, namespace)
	s.host.Unregister(s.t, controlplane.V1)
	s.registerAPIService()
}

func (s *faultFixture) emptyStoreConfigMap() {
	s.enableStoreIdentity()
	s.host.Kubectl(s.t, "patch", "--namespace=skewsafe", "configmap/apiserver-store", "--type=merge", `--patch={"data":null}`)
	s.restartServer()
}
