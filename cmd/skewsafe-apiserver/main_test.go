package main

import (
	"crypto/x509"
	"os"
	"testing"
)

// The image holds nothing but the binary. A webhook without a caBundle is verified with the roots that this test loads.
func TestPublicCAsAreTrustedWithoutFiles(t *testing.T) {
	t.Setenv("SSL_CERT_FILE", os.DevNull)
	t.Setenv("SSL_CERT_DIR", t.TempDir())
	roots, err := x509.SystemCertPool()
	if err != nil || roots.Equal(x509.NewCertPool()) {
		t.Errorf("there are no roots: %v", err)
	}
}
