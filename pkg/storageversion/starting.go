package storageversion

import (
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"k8s.io/apiserver/pkg/server"

	"github.com/skewsafe/skewsafe/pkg/storageversion/internal/fence"
)

const (
	// quickStart is how long connections wait for the server itself. Most starts need no more.
	quickStart = 250 * time.Millisecond
	// probeTimeout bounds each connection to a server that is still starting.
	probeTimeout = 5 * time.Second
)

// answerProbes answers liveness probes on the server's port, until the function that it returns is called. The server
// itself cannot do that, because it would also run its post-start hooks.
func answerProbes(serving *server.SecureServingInfo) (stop func()) {
	if serving == nil || serving.Listener == nil {
		return func() {}
	}
	certificate := serving.Cert
	if certificate == nil && len(serving.SNICerts) > 0 {
		certificate = serving.SNICerts[0]
	}
	if certificate == nil {
		return func() {}
	}
	probes := &http.Server{
		Handler:     http.HandlerFunc(serveStarting),
		ReadTimeout: probeTimeout,
		ErrorLog:    log.New(io.Discard, "", 0), // A TCP probe would log a failed handshake.
	}
	probes.SetKeepAlivesEnabled(false)
	config := &tls.Config{
		MinVersion:   max(serving.MinTLSVersion, tls.VersionTLS12),
		CipherSuites: serving.CipherSuites,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			pair, err := tls.X509KeyPair(certificate.CurrentCertKeyContent())
			return &pair, err
		},
	}

	borrowed := &borrowedListener{Listener: serving.Listener, returned: make(chan struct{})}
	stopped := make(chan struct{})
	timer := time.AfterFunc(quickStart, func() {
		defer close(stopped)
		_ = probes.Serve(tls.NewListener(borrowed, config)) // It ends when the listener is returned.
	})
	return func() {
		if timer.Stop() {
			return
		}
		_ = borrowed.Close() // It cannot fail.
		<-stopped
		serving.Listener = &resumedListener{Listener: serving.Listener, pending: borrowed.pending}
	}
}

func serveStarting(w http.ResponseWriter, r *http.Request) {
	if path := strings.TrimSuffix(r.URL.Path, "/"); path == "/livez" || path == "/healthz" {
		_, _ = io.WriteString(w, "ok") // The prober has gone.
		return
	}
	writeStatus(w, fence.Unavailable("this replica is starting: it is waiting for etcd, or scanning the objects").Status())
}

type accepted struct {
	connection net.Conn
	err        error
}

// borrowedListener accepts from a listener that it never closes. Nothing else interrupts an Accept, so one may still
// be pending when it has been closed.
type borrowedListener struct {
	net.Listener
	pending  chan accepted
	returned chan struct{}
	once     sync.Once
}

func (l *borrowedListener) Accept() (net.Conn, error) {
	pending := make(chan accepted, 1)
	go func() {
		connection, err := l.Listener.Accept()
		pending <- accepted{connection, err}
	}()
	select {
	case result := <-pending:
		return result.connection, result.err
	case <-l.returned:
		l.pending = pending
		return nil, net.ErrClosed
	}
}

func (l *borrowedListener) Close() error {
	l.once.Do(func() { close(l.returned) })
	return nil
}

// resumedListener begins with the Accept that a borrowedListener left pending.
type resumedListener struct {
	net.Listener
	pending chan accepted
}

func (l *resumedListener) Accept() (net.Conn, error) {
	if l.pending == nil {
		return l.Listener.Accept()
	}
	result := <-l.pending
	l.pending = nil
	return result.connection, result.err
}
