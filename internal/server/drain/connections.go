package drain

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// closeTimeout is how long a peer gets to close a connection after the 429.
	closeTimeout = 2 * time.Second
	// drainInterval is the time between the 429s of two connections.
	drainInterval = 10 * time.Millisecond
	// quietPeriod is the time from the latest request to the next 429.
	quietPeriod = 200 * time.Millisecond
)

const status = `{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"TooManyRequests","code":429,` +
	`"message":"this replica is shutting down, and did not process the request: try again",` +
	`"details":{"retryAfterSeconds":1}}`

var response429 = fmt.Appendf(nil, "HTTP/1.1 429 Too Many Requests\r\nRetry-After: 1\r\nConnection: close\r\n"+
	"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%s", len(status), status)

// connections are the open connections of one http.Server.
type connections struct {
	mu   sync.Mutex
	open map[net.Conn]*connection
	// lastRequest is when the latest request arrived.
	lastRequest time.Time
	// draining is true once every idle connection is drained. Any other is drained as it becomes idle.
	draining bool
}

type connection struct {
	*tls.Conn
	closed chan struct{}
	// busy is true during a request. It and idleSince are guarded by connections.mu.
	busy      bool
	idleSince time.Time
	// drained is set only while busy is false. The connection then carries the 429, and no other response.
	drained atomic.Bool
	// drain calls send429 once. Later calls wait for that one.
	drain func() bool
}

type connectionKey struct{}

func newConnections() *connections { return &connections{open: map[net.Conn]*connection{}} }

// add is the server's ConnContext hook.
func (cs *connections) add(ctx context.Context, conn net.Conn) context.Context {
	c := &connection{Conn: conn.(*tls.Conn), closed: make(chan struct{}), idleSince: time.Now()}
	c.drain = sync.OnceValue(c.send429)
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.open[conn] = c
	return context.WithValue(ctx, connectionKey{}, c)
}

// update is the server's ConnState hook.
func (cs *connections) update(conn net.Conn, state http.ConnState) {
	cs.mu.Lock()
	c := cs.open[conn]
	late := false
	switch {
	case c == nil:
	case state == http.StateActive:
		c.busy = true
		cs.lastRequest = time.Now()
	case state == http.StateIdle:
		c.busy = false
		c.idleSince = time.Now()
		late = cs.draining && !c.drained.Swap(true)
	case state == http.StateClosed || state == http.StateHijacked:
		delete(cs.open, conn)
		close(c.closed)
	}
	cs.mu.Unlock()
	if late {
		c.drain()
	}
}

// drainIdle sends the 429 on every idle connection, and waits for the peers to close them.
//
// kube-apiserver fails a request if the 429 arrives between two adjacent steps: taking the connection from its pool,
// and expecting a response on it. It takes the most recently used connection first. So this starts at the other end of
// the pool, and waits while requests are arriving, for at most maxWait.
func (cs *connections) drainIdle(maxWait time.Duration) {
	var closing sync.WaitGroup
	defer closing.Wait()
	deadline := time.Now().Add(maxWait)
	for {
		mayWait := time.Now().Before(deadline)
		c, done := cs.takeOldestIdle(mayWait)
		if done {
			return
		}
		if c != nil {
			closing.Go(c.drainAndWait)
		}
		if mayWait {
			time.Sleep(drainInterval)
		}
	}
}

// takeOldestIdle marks a connection as drained, and returns it. With mayWait, it returns nil while requests arrive.
func (cs *connections) takeOldestIdle(mayWait bool) (oldest *connection, done bool) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for _, c := range cs.open {
		if !c.busy && !c.drained.Load() && (oldest == nil || c.idleSince.Before(oldest.idleSince)) {
			oldest = c
		}
	}
	if oldest == nil {
		cs.draining = true
		return nil, true
	}
	if mayWait && time.Since(cs.lastRequest) < quietPeriod {
		return nil, false
	}
	oldest.drained.Store(true)
	return oldest, false
}

func (c *connection) drainAndWait() {
	if c.drain() {
		select {
		case <-c.closed:
		case <-time.After(closeTimeout):
		}
	}
}

// send429 sends the 429 if the connection uses HTTP/1.1, and reports whether it did.
func (c *connection) send429() bool {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	if c.HandshakeContext(ctx) != nil || c.ConnectionState().NegotiatedProtocol == "h2" {
		return false
	}
	_ = c.SetWriteDeadline(time.Now().Add(closeTimeout)) // If this fails, so does the write.
	_, err := c.Write(response429)
	return err == nil
}

// wasDrained reports whether the 429 is the response to r. If so, it returns only when the 429 has been sent.
func wasDrained(r *http.Request) bool {
	c, tracked := r.Context().Value(connectionKey{}).(*connection)
	if !tracked || r.ProtoMajor != 1 || !c.drained.Load() {
		return false
	}
	c.drain()
	return true
}
