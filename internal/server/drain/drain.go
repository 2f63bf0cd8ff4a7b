// Package drain makes kube-apiserver close its connections to a replica that is shutting down.
//
// Removing a pod from its Service affects only new connections. kube-apiserver keeps its open ones in a pool, and a
// write that it sends on one of them just as the replica closes it fails, with no retry. So the replica never closes a
// connection that kube-apiserver could still use:
//
//   - During --shutdown-delay-duration, each response asks kube-apiserver to close its connection.
//   - When the delay ends, the replica sends a 429 with Retry-After on each idle connection. kube-apiserver either
//     discards that connection, or takes the 429 as the answer to a request that it has just sent. The replica does not
//     process that request, and clients repeat it.
//
// This works only on HTTP/1.1, so use it with --disable-http2-serving. On HTTP/2 the server would send GOAWAY, and
// kube-apiserver cannot retry a write whose body it has already sent when the GOAWAY arrives.
package drain

import (
	"context"
	"io"
	"net/http"
	"time"

	"k8s.io/apiserver/pkg/server"
)

// maxQuietWait bounds how much longer than its delay a replica waits for requests to stop arriving.
const maxQuietWait = 3 * time.Second

// Install prepares s to drain its connections when ctx ends. Call it last, and then run s with the same context.
func Install(ctx context.Context, s *server.GenericAPIServer) error {
	open := newConnections()
	chain := s.Handler.FullHandlerChain
	s.Handler.FullHandlerChain = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if wasDrained(r) {
			// Unread data would make the close a reset, which can overtake the 429.
			_, _ = io.Copy(io.Discard, r.Body)
			panic(http.ErrAbortHandler)
		}
		// A watch sends its headers long before a shutdown ends it, so its connection is never reused.
		if r.ProtoMajor == 1 && (ctx.Err() != nil || r.URL.Query().Has("watch")) {
			w.Header().Set("Connection", "close")
		}
		chain.ServeHTTP(w, r)
	})
	configureHTTPServer(s, func(httpServer *http.Server) {
		httpServer.ConnContext = open.add
		httpServer.ConnState = open.update
	})
	// The server keeps serving until the delay has passed and its hooks have returned.
	return s.AddPreShutdownHook("drain-connections", func() error {
		time.Sleep(s.ShutdownDelayDuration)
		open.drainIdle(min(s.ShutdownDelayDuration, maxQuietWait))
		return nil
	})
}
