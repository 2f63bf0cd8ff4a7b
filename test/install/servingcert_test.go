package install

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	certutil "k8s.io/client-go/util/cert"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

// apiService has no CA bundle, like the shipped ones.
func apiService(version, service, addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return fmt.Sprintf(`
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: %[1]s.skewsafe.example.com}
spec:
  {group: skewsafe.example.com, version: %[1]s, groupPriorityMinimum: 1000, versionPriority: 10,
   service: {namespace: skewsafe, name: %s, port: %s}}`, version, service, port)
}

func waitForAnswer(t *testing.T, h *controlplane.Host, path string) {
	t.Helper()
	controlplane.Eventually(t, "the host to serve "+path, func() error { return get(t, h, path) })
}

func get(t *testing.T, h *controlplane.Host, path string) error {
	response, err := controlplane.Get(t, h.Config(), path)
	if err == nil && response.Code != http.StatusOK {
		return fmt.Errorf("%d: %s", response.Code, response.Body)
	}
	return err
}

func caBundle(t *testing.T, h *controlplane.Host, name string) []byte {
	t.Helper()
	response, err := controlplane.Get(t, h.Config(), "/apis/apiregistration.k8s.io/v1/apiservices/"+name)
	var object apiregistrationv1.APIService
	if err := errors.Join(err, json.Unmarshal([]byte(response.Body), &object)); err != nil {
		t.Fatal(err)
	}
	return object.Spec.CABundle
}

// handshake connects anew, as the host's pooled connections would outlive any mistake.
func handshake(s *controlplane.Server, bundle []byte) error {
	roots, err := certutil.NewPoolFromBytes(bundle)
	if err != nil {
		return err
	}
	config := &tls.Config{RootCAs: roots, ServerName: "apiserver.skewsafe.svc", MinVersion: tls.VersionTLS12}
	conn, err := tls.Dial("tcp", s.Addr(), config)
	if err != nil {
		return err
	}
	return conn.Close()
}

func TestSharedCertificate(t *testing.T) {
	t.Parallel()
	const v1beta1Pools = "/apis/skewsafe.example.com/v1beta1/workerpools"
	const v1Pools = "/apis/skewsafe.example.com/v1/workerpools"
	minor := "1.34"
	if controlplane.Matrix {
		minor = "1.22"
	}
	h := controlplane.StartHost(t, minor)
	options := controlplane.ServerOptions{
		OwnCert: true, NoWait: true,
		Flags: []string{"--serving-cert-secret=skewsafe/apiserver-tls", "--serving-cert-overlap=4s"},
	}
	a, b := h.StartServer(t, options), h.StartServer(t, options)
	balancer := controlplane.StartProxy(t, a.Addr(), b.Addr())

	t.Log("Without its Secret a replica is unready, and says why.")
	controlplane.Eventually(t, "the reason", func() error {
		response, err := controlplane.Get(t, a.Config(), "/readyz/serving-cert")
		if !strings.Contains(response.Body, "skewsafe/apiserver-tls") {
			return errors.Join(err, errors.New(response.Body))
		}
		return nil
	})

	t.Log("With it, replicas are ready before any APIService exists.")
	h.ApplyFiles(t, "artifacts/base/serving-cert.yaml")
	a.WaitReady(t)
	b.WaitReady(t)

	t.Log("An APIService gets the bundle when it appears, unless it is another Service's.")
	h.Apply(t, apiService("v1", "another", balancer.Addr()))
	h.Apply(t, apiService("v1beta1", "apiserver", balancer.Addr()))
	waitForAnswer(t, h, v1beta1Pools)
	if len(caBundle(t, h, controlplane.V1)) > 0 {
		t.Error("the bundle was set on an APIService of another Service")
	}
	h.Apply(t, apiService("v1", "apiserver", balancer.Addr()))
	waitForAnswer(t, h, v1Pools)

	t.Log("Applying the manifests again takes nothing back.")
	old := caBundle(t, h, controlplane.V1beta1)
	h.ApplyFiles(t, "artifacts/base/serving-cert.yaml")
	h.Apply(t, apiService("v1beta1", "apiserver", balancer.Addr()))
	if !bytes.Equal(caBundle(t, h, controlplane.V1beta1), old) {
		t.Error("the bundle changed")
	}

	t.Log("All through a rotation, the host's bundle verifies every replica.")
	h.Kubectl(t, "-n", "skewsafe", "patch", "secret", "apiserver-tls", "--type=merge", `--patch={"data":null}`)
	controlplane.Eventually(t, "the old CA to go", func() error {
		bundle := caBundle(t, h, controlplane.V1beta1)
		err := errors.Join(handshake(a, bundle), handshake(b, bundle))
		// On a slow machine the rotation may have taken two steps since the bundle was read.
		if err != nil && bytes.Equal(bundle, caBundle(t, h, controlplane.V1beta1)) {
			t.Fatal(err)
		}
		if err := get(t, h, v1beta1Pools); err != nil {
			t.Fatal(err)
		}
		if bytes.Contains(bundle, old) {
			return errors.New("it is still trusted")
		}
		return nil
	})
	if handshake(a, old) == nil || handshake(b, old) == nil {
		t.Error("a replica still serves the old certificate")
	}

	checkMetricsReference(t, a)

	t.Log("A replica that starts later serves the same certificate.")
	bundle := caBundle(t, h, controlplane.V1beta1)
	b.Restart(t)
	b.WaitReady(t)
	if err := handshake(b, bundle); err != nil {
		t.Error(err)
	}
}
