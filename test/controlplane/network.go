package controlplane

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Proxy forwards TCP connections, and can cut them. With several targets it is a load balancer: each new connection
// goes to the next target that accepts it.
type Proxy struct {
	listener net.Listener
	delay    atomic.Int64

	mu      sync.Mutex
	targets []string
	next    int
	cut     bool
	conns   map[net.Conn]bool
}

// StartProxy forwards to the targets, each a host:port, until t ends.
func StartProxy(t T, targets ...string) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", loopback(0))
	Must(t, err)
	p := &Proxy{listener: listener, targets: targets, conns: map[net.Conn]bool{}}
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			wg.Go(func() { p.forward(conn) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		p.Cut()
		wg.Wait()
	})
	return p
}

// Addr returns the host:port to connect to.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// SetTargets changes where new connections go.
func (p *Proxy) SetTargets(targets ...string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.targets = targets
}

// SetDelay holds each chunk of up to 32 KiB for that long, in both directions. It adds latency and limits the rate.
func (p *Proxy) SetDelay(delay time.Duration) { p.delay.Store(int64(delay)) }

// Cut closes every connection, and every new one until Restore.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cut = true
	for conn := range p.conns {
		_ = conn.Close()
	}
}

// Restore ends a Cut.
func (p *Proxy) Restore() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cut = false
}

func (p *Proxy) forward(client net.Conn) {
	defer func() {
		_ = client.Close()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.conns, client)
	}()
	for _, target := range p.admit(client) {
		server, err := net.Dial("tcp", target)
		if err != nil {
			continue
		}
		var wg sync.WaitGroup
		wg.Go(func() { p.pipe(server, client) })
		p.pipe(client, server)
		wg.Wait()
		return
	}
}

// admit returns the targets to try for a new connection, in order.
func (p *Proxy) admit(client net.Conn) []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cut {
		return nil
	}
	p.conns[client] = true
	p.next++
	order := make([]string, len(p.targets))
	for i := range order {
		order[i] = p.targets[(p.next+i)%len(order)]
	}
	return order
}

// delayed is a writer that waits before each write.
type delayed struct {
	io.Writer
	delay *atomic.Int64
}

func (d delayed) Write(data []byte) (int, error) {
	time.Sleep(time.Duration(d.delay.Load()))
	return d.Writer.Write(data)
}

func (p *Proxy) pipe(to, from net.Conn) {
	_, _ = io.Copy(delayed{to, &p.delay}, from)
	_ = to.Close()
	_ = from.Close()
}
