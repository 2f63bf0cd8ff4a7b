//go:build chart

package monitoring

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

// newScraper starts a host with the shipped RBAC for monitoring, and the controller that fills in its token.
func newScraper(t *testing.T) *scraper {
	t.Helper()
	key := controlplane.NewCA(t, "tokens")
	h := controlplane.StartHost(t, "1.34", "--service-account-key-file="+key.CertFile)
	h.ApplyFiles(t, "artifacts/base/serving-cert.yaml", "artifacts/components/monitoring/rbac.yaml")
	h.StartControllerManager(t, "--controllers=serviceaccount-token", "--service-account-private-key-file="+key.KeyFile)
	monitor := controlplane.ReadFile(t, "artifacts/components/monitoring/servicemonitor.yaml")
	return &scraper{host: h, monitor: only[serviceMonitor](t, monitor, "ServiceMonitor")}
}

// start starts a replica with the shared certificate, as the manifests do.
func (s *scraper) start(t *testing.T, flags ...string) *controlplane.Server {
	t.Helper()
	flags = append(flags, "--serving-cert-secret=skewsafe/apiserver-tls")
	return s.host.StartServer(t, controlplane.ServerOptions{OwnCert: true, Flags: flags})
}

func TestAlertsOnRunningServers(t *testing.T) {
	t.Parallel()
	s := newScraper(t)
	t.Run("healthy", s.testHealthy)
	t.Run("storage faults", s.testStorageFaults)
	t.Run("certificate in a file", s.testCertificateFile)
	t.Run("host faults", s.testHostFaults) // It stops the host.
	s.checkSelectors(t)
}

func (s *scraper) testHealthy(t *testing.T) {
	replica := s.start(t, "--embedded-etcd-dir="+filepath.Join(controlplane.TempDir(t), "etcd"))
	config := s.config(t, replica)
	waitValue(t, config, "skewsafe_storage_etcd_quota_bytes", 2<<30, 0)
	waitValue(t, config, "apiserver_storage_size_bytes", 1<<20, 1<<20-1)
	waitValue(t, config, "skewsafe_storage_condition", 1, 0)
	s.waitFiring(t, []*controlplane.Server{replica})

	response, err := controlplane.Get(t, rest.AnonymousClientConfig(config), "/metrics")
	must(t, err)
	equal(t, "a scrape without the token", response.Code, http.StatusForbidden)
	response, err = controlplane.Get(t, config, "/apis/skewsafe.example.com/v1/workerpools")
	must(t, err)
	equal(t, "a list with the token", response.Code, http.StatusForbidden)
}

func (s *scraper) testStorageFaults(t *testing.T) {
	etcd := controlplane.StartEtcd(t, 1, "--unsafe-no-fsync", "--quota-backend-bytes=16777216")
	servers := "--etcd-servers=" + etcd.URLs()[0]
	put := func(key, value string) {
		_, err := etcd.Client.Put(t.Context(), key, value)
		must(t, err)
	}

	put(controlplane.WorkerPoolKey(controlplane.EtcdPrefix, "default", "damaged"), "not JSON")
	// An undecodable object would keep the watch cache from filling, and so delay readiness.
	old := s.start(t, servers, "--watch-cache=false", "--min-compatibility-version=skewsafe=1.0")
	s.waitFiring(t, []*controlplane.Server{old}, "SkewsafeMigrationBlocked")

	raised := s.start(t, servers, "--watch-cache=false", "--min-compatibility-version=skewsafe=1.2")
	replicas := []*controlplane.Server{old, raised}
	s.waitFiring(t, replicas, "SkewsafeMigrationBlocked", "SkewsafeReplicasDisagree")

	// The file grows by more than each value, and its size shows only after a commit, so the steps are small.
	controlplane.Eventually(t, "etcd to be nearly full", func() error {
		status, err := etcd.Client.Status(t.Context(), etcd.URLs()[0])
		if err != nil || status.DbSize > 13<<20 {
			return err
		}
		put("/ballast", strings.Repeat("x", 100_000))
		return fmt.Errorf("it has %d bytes", status.DbSize)
	})
	s.waitFiring(t, replicas, "SkewsafeMigrationBlocked", "SkewsafeReplicasDisagree", "SkewsafeEtcdNearlyFull")

	t.Log("A scrape succeeds while etcd does not answer.")
	etcd.Members[0].Pause()
	defer etcd.Members[0].Resume()
	waitValue(t, s.config(t, old), "skewsafe_storage_etcd_quota_bytes", 16<<20, 0)
}

func (s *scraper) testCertificateFile(t *testing.T) {
	const day = 24 * time.Hour
	dir := t.TempDir()
	// issue replaces the files, and returns the CA.
	issue := func(lifetime time.Duration) []byte {
		options := certutil.SelfSignedCertKeyOptions{Host: "apiserver.skewsafe.svc", MaxAge: lifetime}
		chain, key, err := certutil.GenerateSelfSignedCertKeyWithOptions(options)
		must(t, err)
		must(t, os.WriteFile(filepath.Join(dir, "tls.crt"), chain, 0o600))
		must(t, os.WriteFile(filepath.Join(dir, "tls.key"), key, 0o600))
		return chain
	}
	ca := issue(3 * day)
	replica := s.host.StartServer(t, controlplane.ServerOptions{OwnCert: true, Flags: []string{
		"--tls-cert-file=" + filepath.Join(dir, "tls.crt"), "--tls-private-key-file=" + filepath.Join(dir, "tls.key"),
	}})
	config := s.config(t, replica)
	config.CAData = ca
	controlplane.Eventually(t, "the alert", func() error {
		scraped, err := scrape(t, config)
		if err != nil {
			return err
		}
		return checkFiring(t, scraped, "SkewsafeCertificateExpiring")
	})

	config.CAData = issue(90 * day)
	waitValue(t, config, expiryMetric, (90 * day).Seconds(), day.Seconds())
}

func (s *scraper) testHostFaults(t *testing.T) {
	s.host.Kubectl(t, "patch", "clusterrole", "skewsafe:apiserver", "--type=json", `--patch=[
		{"op": "test", "path": "/rules/1/resources/3", "value": "validatingadmissionpolicies"},
		{"op": "remove", "path": "/rules/1/resources/3"}]`)
	replica := s.host.StartServer(t, controlplane.ServerOptions{
		OwnCert: true, NoWait: true, Flags: []string{"--serving-cert-secret=skewsafe/apiserver-tls"},
	})
	s.waitFiring(t, []*controlplane.Server{replica}, "SkewsafeHostAPIForbidden", "SkewsafeWritesRefused")

	t.Log("Without kube-apiserver, the server cannot authorize a scrape. SkewsafeScrapeFailing reports that.")
	config := s.config(t, replica)
	s.host.Kill()
	controlplane.Eventually(t, "a scrape to be refused", func() error {
		response, err := controlplane.Get(t, config, "/metrics")
		if err == nil && response.Code == http.StatusOK {
			return errors.New("it succeeded")
		}
		return err
	})
}
