package harness

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"os"
	"time"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// KeyPair is a certificate and its key, as PEM and as files.
type KeyPair struct {
	Cert, Key         []byte
	CertFile, KeyFile string
}

// CA is a certificate authority.
type CA struct {
	KeyPair
	cert *x509.Certificate
	key  crypto.Signer
	dir  string
}

// NewCA makes an authority whose files are removed when t ends.
func NewCA(t T, name string) *CA {
	t.Helper()
	ca := &CA{key: newKey(t), dir: TempDir(t)}
	var err error
	config := cert.Config{CommonName: name, NotBefore: time.Now().Add(-time.Hour)}
	ca.cert, err = cert.NewSelfSignedCACert(config, ca.key)
	Must(t, err)
	ca.KeyPair = ca.save(t, ca.cert.Raw, ca.key)
	return ca
}

// Client issues a certificate for a user.
func (ca *CA) Client(t T, user string, groups ...string) KeyPair {
	t.Helper()
	return ca.issue(t, &x509.Certificate{
		Subject:     pkix.Name{CommonName: user, Organization: groups},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
}

// Serving issues a certificate for loopback and the given DNS names.
func (ca *CA) Serving(t T, names ...string) KeyPair {
	t.Helper()
	return ca.issue(t, &x509.Certificate{
		Subject:     pkix.Name{CommonName: "localhost"},
		DNSNames:    append([]string{"localhost"}, names...),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	})
}

func (ca *CA) issue(t T, template *x509.Certificate) KeyPair {
	t.Helper()
	template.NotBefore = ca.cert.NotBefore
	template.NotAfter = ca.cert.NotAfter
	template.KeyUsage = x509.KeyUsageDigitalSignature
	key := newKey(t)
	der, err := x509.CreateCertificate(rand.Reader, template, ca.cert, key.Public(), ca.key)
	Must(t, err)
	return ca.save(t, der, key)
}

func (ca *CA) save(t T, der []byte, key crypto.Signer) KeyPair {
	t.Helper()
	certPEM, err := cert.EncodeCertificates(&x509.Certificate{Raw: der})
	Must(t, err)
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	Must(t, err)
	return KeyPair{
		Cert:     certPEM,
		Key:      keyPEM,
		CertFile: writeFile(t, ca.dir, "*.crt", certPEM),
		KeyFile:  writeFile(t, ca.dir, "*.key", keyPEM),
	}
}

func newKey(t T) crypto.Signer {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Must(t, err)
	return key
}

// writeFile writes a new private file, named as by os.CreateTemp.
func writeFile(t T, dir, pattern string, data []byte) string {
	t.Helper()
	file, err := os.CreateTemp(dir, pattern)
	Must(t, err)
	_, err = file.Write(data)
	Must(t, err)
	Must(t, file.Close())
	return file.Name()
}
