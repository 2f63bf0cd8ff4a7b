package servingcert

import (
	"bytes"
	"crypto/x509"
	"strings"
	"testing"
	"time"

	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apiserver/pkg/server/options"
	certutil "k8s.io/client-go/util/cert"
)

var testIssuer = issuer{host: "apiserver.skewsafe.svc", validity: 30 * 24 * time.Hour}

// step advances s, and passes the result through the Secret's format.
func step(t *testing.T, s state, served *pair, overlapElapsed bool, now time.Time) state {
	t.Helper()
	s, err := testIssuer.advance(s, served, overlapElapsed, now)
	if err != nil {
		t.Fatal(err)
	}
	return testIssuer.read(s.data(), now)
}

func trusts(t *testing.T, s state, p *pair) bool {
	t.Helper()
	roots, err := certutil.NewPoolFromBytes(s.bundle)
	if err != nil {
		t.Fatal(err)
	}
	chain, err := certutil.ParseCertsPEM(p.chain)
	if err != nil {
		t.Fatal(err)
	}
	_, err = chain[0].Verify(x509.VerifyOptions{Roots: roots, DNSName: testIssuer.host})
	return err == nil
}

func same(a, b *pair) bool { return bytes.Equal(a.chain, b.chain) }

func TestRotationOverlapsOldAndNew(t *testing.T) {
	now := time.Now()
	first := step(t, state{}, nil, false, now)
	old := first.current
	if s := step(t, first, old, true, now.Add(19*24*time.Hour)); !equalData(s.data(), first.data()) {
		t.Fatal("a certificate with more than a third left was touched")
	}

	for name, staged := range map[string]state{
		"a third is left":       step(t, first, old, true, now.Add(21*24*time.Hour)),
		"the Secret is emptied": step(t, state{}, old, true, now),
	} {
		t.Run(name, func(t *testing.T) {
			fresh := staged.next
			if fresh == nil || !same(staged.current, old) || !trusts(t, staged, old) || !trusts(t, staged, fresh) {
				t.Fatal("step 1: want the old certificate served, and both trusted")
			}
			switched := step(t, staged, old, true, now)
			if !same(switched.current, fresh) || !trusts(t, switched, old) || !trusts(t, switched, fresh) {
				t.Fatal("step 2: want the new certificate served, and both trusted")
			}
			done := step(t, switched, fresh, true, now)
			if !same(done.current, fresh) || trusts(t, done, old) || !trusts(t, done, fresh) || done.rotating() {
				t.Fatal("step 3: want only the new certificate trusted")
			}
			for i, s := range []state{staged, switched} {
				if !equalData(step(t, s, s.current, false, now).data(), s.data()) {
					t.Errorf("step %d did not wait for the overlap", i+2)
				}
			}
		})
	}
}

func TestUnusableContentIsReplaced(t *testing.T) {
	now := time.Now()
	good := step(t, state{}, nil, false, now)
	foreign, err := issuer{host: "apiserver.elsewhere.svc", validity: time.Hour}.issue()
	if err != nil {
		t.Fatal(err)
	}
	for name, test := range map[string]struct {
		state    state
		now      time.Time
		wantKept bool
	}{
		"garbage":         {state{current: &pair{chain: []byte("x"), key: []byte("y")}, bundle: []byte("z")}, now, false},
		"another's key":   {state{current: &pair{chain: good.current.chain, key: foreign.key}}, now, false},
		"another name":    {state{current: foreign, bundle: foreign.ca}, now, false},
		"expired":         {good, now.Add(testIssuer.validity + time.Minute), false},
		"a broken bundle": {state{current: good.current, bundle: []byte("z")}, now, true},
	} {
		t.Run(name, func(t *testing.T) {
			s, err := testIssuer.advance(testIssuer.read(test.state.data(), test.now), nil, false, test.now)
			if err != nil {
				t.Fatal(err)
			}
			if !trusts(t, s, s.current) || s.rotating() || same(s.current, good.current) != test.wantKept {
				t.Errorf("trusted %t, rotating %t, kept %t", trusts(t, s, s.current), s.rotating(), same(s.current, good.current))
			}
		})
	}
}

func TestValidate(t *testing.T) {
	for want, change := range map[string]func(*Options, *options.SecureServingOptions){
		"namespace/name":    func(o *Options, _ *options.SecureServingOptions) { o.Secret = "apiserver-tls" },
		"with no namespace": func(o *Options, _ *options.SecureServingOptions) { o.Service = "skewsafe/apiserver" },
		"at most a quarter": func(o *Options, _ *options.SecureServingOptions) { o.Validity = 3 * time.Minute },
		"remove one":        func(_ *Options, s *options.SecureServingOptions) { s.ServerCert.CertKey.CertFile = "tls.crt" },
	} {
		o, serving := NewOptions(), options.NewSecureServingOptions()
		o.Secret = "skewsafe/apiserver-tls"
		if errs := o.Validate(serving); len(errs) > 0 {
			t.Fatal(errs)
		}
		change(o, serving)
		if err := utilerrors.NewAggregate(o.Validate(serving)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
