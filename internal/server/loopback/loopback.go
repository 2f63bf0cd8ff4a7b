// Package loopback sets up secure serving with an ECDSA certificate for the server's connections to itself.
// k8s.io/apiserver generates two RSA keys for that at every start, which is about half of the time until it is ready.
package loopback

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"net/http"
	"slices"
	"time"

	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	"k8s.io/apiserver/pkg/server/healthz"
	"k8s.io/apiserver/pkg/server/options"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// ApplyTo replaces serving.ApplyToConfig(config).
func ApplyTo(serving *options.SecureServingOptionsWithLoopback, config *server.Config) error {
	if err := serving.SecureServingOptions.ApplyTo(&config.SecureServing); err != nil || config.SecureServing == nil {
		return err
	}
	certificate, key, err := generate()
	if err != nil {
		return fmt.Errorf("generating the loopback certificate: %w", err)
	}
	cert, err := certutil.EncodeCertificates(certificate)
	if err != nil {
		return err
	}
	content, err := dynamiccertificates.NewStaticSNICertKeyContent(
		"self-signed loopback", cert, key, server.LoopbackClientServerNameOverride)
	if err != nil {
		return err
	}
	// The first certificate for a name takes precedence.
	config.SecureServing.SNICerts = slices.Insert(config.SecureServing.SNICerts, 0, content)
	config.LoopbackClientConfig, err = config.SecureServing.NewLoopbackClientConfig(rand.Text(), cert)

	// As with upstream's check of this name, a liveness probe restarts a server whose certificate has expired.
	valid := healthz.NamedCheck("loopback-serving-certificate", func(*http.Request) error {
		if time.Now().After(certificate.NotAfter) {
			return options.LoopbackCertificateExpiredError{}
		}
		return nil
	})
	config.AddHealthzChecks(valid)
	config.AddLivezChecks(valid)
	return err
}

// generate returns a self-signed certificate that is valid for ten years, and its key in PEM.
func generate() (*x509.Certificate, []byte, error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	certificate, err := certutil.NewSelfSignedCACert(certutil.Config{
		CommonName: server.LoopbackClientServerNameOverride,
		NotBefore:  time.Now().Add(-time.Hour), // The clock may be set back.
	}, private)
	if err != nil {
		return nil, nil, err
	}
	key, err := keyutil.MarshalPrivateKeyToPEM(private)
	return certificate, key, err
}
