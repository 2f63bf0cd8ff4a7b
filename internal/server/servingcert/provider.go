package servingcert

import (
	"bytes"
	"fmt"
	"net/http"
	"sync"

	"k8s.io/apiserver/pkg/server/dynamiccertificates"
)

// A provider supplies the current certificate to the generic server, and notifies it of changes.
type provider struct {
	fallback dynamiccertificates.CertKeyContentProvider

	mu        sync.Mutex
	served    *pair
	problem   error // why served is nil
	listeners []dynamiccertificates.Listener
}

func (p *provider) Name() string { return "shared-serving-cert" }

func (p *provider) AddListener(l dynamiccertificates.Listener) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.listeners = append(p.listeners, l)
}

func (p *provider) CurrentCertKeyContent() (cert, key []byte) {
	if served := p.current(); served != nil {
		return served.chain, served.key
	}
	return p.fallback.CurrentCertKeyContent()
}

func (p *provider) current() *pair {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.served
}

// serve switches to the given certificate, and reports whether it is a new one.
func (p *provider) serve(next *pair) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.served != nil && bytes.Equal(p.served.chain, next.chain) {
		return false
	}
	p.served = next
	for _, l := range p.listeners {
		l.Enqueue()
	}
	return true
}

func (p *provider) setProblem(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.problem = err
}

// ready succeeds once the first certificate is loaded. It does not depend on the APIServices, because they may be
// registered much later, and none becomes Available before a replica is ready.
func (p *provider) ready(*http.Request) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.served == nil {
		return fmt.Errorf("no serving certificate: %w", p.problem)
	}
	return nil
}
