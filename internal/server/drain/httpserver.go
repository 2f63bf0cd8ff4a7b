package drain

import (
	"crypto/tls"
	"io"
	"net"
	"net/http"

	"k8s.io/apiserver/pkg/server"
	"k8s.io/klog/v2"
)

// configureHTTPServer arranges for configure to be called with the http.Server of s, before that accepts a connection
// from the network.
//
// k8s.io/apiserver creates the http.Server as it starts to serve, and only a request's context refers to it. So the
// listener's first connection is a pipe, on which this process sends one request.
func configureHTTPServer(s *server.GenericAPIServer, configure func(*http.Server)) {
	client, first := net.Pipe()
	listener := &heldListener{Listener: s.SecureServingInfo.Listener, first: first, released: make(chan struct{})}
	s.SecureServingInfo.Listener = listener

	chain := s.Handler.FullHandlerChain
	s.Handler.FullHandlerChain = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.RemoteAddr == first.RemoteAddr().String() {
			configure(r.Context().Value(http.ServerContextKey).(*http.Server))
			return
		}
		chain.ServeHTTP(w, r)
	})
	listener.sendRequest = func() error {
		defer func() { _ = client.Close() }()
		secure := tls.Client(client, &tls.Config{InsecureSkipVerify: true}) // The peer is this process.
		if _, err := io.WriteString(secure, "GET / HTTP/1.0\r\n\r\n"); err != nil {
			return err
		}
		_, err := io.Copy(io.Discard, secure)
		return err
	}
}

// A heldListener returns one connection of its own, and the network's only after sendRequest has returned.
type heldListener struct {
	net.Listener
	first       net.Conn
	sendRequest func() error
	released    chan struct{}
}

func (l *heldListener) Accept() (net.Conn, error) {
	first := l.first
	if first == nil {
		<-l.released
		return l.Listener.Accept()
	}
	l.first = nil
	go func() {
		defer close(l.released)
		if err := l.sendRequest(); err != nil {
			klog.ErrorS(err, "Cannot track connections, so a shutdown may fail requests on idle ones")
		}
	}()
	return first, nil
}
