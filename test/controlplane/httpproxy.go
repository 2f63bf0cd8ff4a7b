package controlplane

import (
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"

	"k8s.io/client-go/rest"
)

// StartHTTPProxy returns an HTTPS server, for ServerOptions.HostURL, that gives each request to intercept.
// Its next forwards the request, with the caller's token, to each of the hosts in turn.
func StartHTTPProxy(
	t T, intercept func(w http.ResponseWriter, r *http.Request, next http.Handler), hosts ...*Host,
) *httptest.Server {
	t.Helper()
	transport, err := rest.TransportFor(rest.AnonymousClientConfig(hosts[0].Config()))
	Must(t, err)
	serving := hosts[0].CA.Serving(t)
	certificate, err := tls.X509KeyPair(serving.Cert, serving.Key)
	Must(t, err)
	var turn atomic.Int64
	quiet := log.New(io.Discard, "", 0)
	forward := &httputil.ReverseProxy{Transport: transport, FlushInterval: -1, ErrorLog: quiet}
	forward.Rewrite = func(r *httputil.ProxyRequest) {
		r.SetURL(&url.URL{Scheme: "https", Host: hosts[turn.Add(1)%int64(len(hosts))].Addr()})
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		intercept(w, r, forward)
	}))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	server.EnableHTTP2 = true
	server.Config.ErrorLog = quiet
	server.StartTLS()
	t.Cleanup(server.Close)
	return server
}
