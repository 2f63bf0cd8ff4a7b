package servingcert

import (
	"bytes"
	"crypto/tls"
	"encoding/pem"
	"time"

	corev1 "k8s.io/api/core/v1"
	certutil "k8s.io/client-go/util/cert"
)

// The Secret's keys, besides tls.crt and tls.key.
const (
	bundleKey   = "ca.crt"   // the CAs that kube-apiserver must trust
	nextCertKey = "next.crt" // trusted, but not served yet
	nextKeyKey  = "next.key"
)

// A pair is a certificate and its key. Each pair has its own CA, whose private key is discarded after signing.
type pair struct {
	chain, key, ca []byte // PEM
	notAfter       time.Time
}

// A state is the content of the Secret.
type state struct {
	current, next *pair // nil if missing or unusable
	bundle        []byte
}

func (s state) data() map[string][]byte {
	data := map[string][]byte{
		bundleKey:               s.bundle,
		corev1.TLSCertKey:       s.current.chain,
		corev1.TLSPrivateKeyKey: s.current.key,
	}
	if s.next != nil {
		data[nextCertKey] = s.next.chain
		data[nextKeyKey] = s.next.key
	}
	return data
}

// rotating reports whether a step remains that waits for the overlap.
func (s state) rotating() bool {
	return !bytes.Equal(s.bundle, s.current.ca)
}

// An issuer creates and validates certificates for one DNS name.
type issuer struct {
	host     string
	validity time.Duration
}

func (i issuer) read(data map[string][]byte, now time.Time) state {
	s := state{
		current: i.parse(data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey], now),
		next:    i.parse(data[nextCertKey], data[nextKeyKey], now),
	}
	// kube-apiserver rejects the whole bundle if one certificate in it is invalid.
	if _, err := certutil.ParseCertsPEM(data[bundleKey]); err == nil {
		s.bundle = data[bundleKey]
	}
	return s
}

func (i issuer) parse(chain, key []byte, now time.Time) *pair {
	cert, err := tls.X509KeyPair(chain, key)
	if err != nil || now.After(cert.Leaf.NotAfter) || cert.Leaf.VerifyHostname(i.host) != nil {
		return nil
	}
	last := cert.Certificate[len(cert.Certificate)-1]
	ca := pem.EncodeToMemory(&pem.Block{Type: certutil.CertificateBlockType, Bytes: last})
	return &pair{chain: chain, key: key, ca: ca, notAfter: cert.Leaf.NotAfter}
}

func (i issuer) issue() (*pair, error) {
	// client-go backdates a certificate by an hour, and counts MaxAge from there.
	options := certutil.SelfSignedCertKeyOptions{Host: i.host, MaxAge: i.validity + time.Hour}
	chain, key, err := certutil.GenerateSelfSignedCertKeyWithOptions(options)
	if err != nil {
		return nil, err
	}
	return i.parse(chain, key, time.Time{}), nil
}

func (i issuer) renewAt(p *pair) time.Time {
	return p.notAfter.Add(-i.validity / 3)
}

// advance takes at most one step of a rotation: trust the next certificate, serve it, then stop trusting the old one.
// The last two steps wait for overlapElapsed, which means that the APIServices have had s.bundle for the length of the
// overlap. served is the certificate that this replica serves now, if any.
func (i issuer) advance(s state, served *pair, overlapElapsed bool, now time.Time) (state, error) {
	var err error
	switch {
	case s.next != nil && (overlapElapsed || s.current == nil):
		s.current = s.next
		s.next = nil
	case s.next != nil:
	case s.current == nil && served != nil && now.Before(served.notAfter):
		// The Secret was emptied while replicas were running. Replacing their certificate immediately would fail
		// requests.
		s.current = served
		s.next, err = i.issue()
	case s.current == nil:
		s.bundle = nil
		s.current, err = i.issue()
	case overlapElapsed && s.rotating():
		s.bundle = nil
	case !s.rotating() && !now.Before(i.renewAt(s.current)):
		s.next, err = i.issue()
	}
	for _, p := range []*pair{s.current, s.next} {
		if p != nil && !bytes.Contains(s.bundle, p.ca) {
			s.bundle = append(bytes.Clone(p.ca), s.bundle...)
		}
	}
	return s, err
}
