package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

// firstStart measures the start in which a server adopts pkg/storageversion, and so scans the existing objects.
func (b *bench) firstStart(t controlplane.T) []result {
	const roundTrip = 10 * time.Millisecond
	objects := 5 * b.objects
	measure := func(program string) side {
		return func(t controlplane.T) sample {
			s := newStore(t, b.newest)
			before := s.serve(t, controlplane.StockAPIServer, "--watch-cache=false")
			s.fill(t, before, objects)
			before.Kill()

			etcd := "--etcd-servers=http://" + distant(t, s.Members[0].Addr, roundTrip/2)
			options := controlplane.ServerOptions{Program: program, Flags: []string{etcd}, NoWait: true}
			server := s.host.StartServer(t, options)
			began := time.Now()
			measured := sample{}
			measured["live"] = secondsUntil(t, began, func() error {
				response, err := controlplane.Get(t, server.Config(), "/livez")
				if err == nil && response.Code != http.StatusOK {
					err = fmt.Errorf("/livez answers %d", response.Code)
				}
				return err
			})
			measured["ready"] = secondsUntil(t, began, func() error { return server.Ready(t) })
			newClient(t, server).list(t, objects)
			return measured
		}
	}
	all := interleave(t, b.repeats, measure(controlplane.Skewsafe), measure(controlplane.StockAPIServer))
	what := fmt.Sprintf("First start on %d objects, etcd %d ms away, to ", objects, roundTrip.Milliseconds())
	return []result{
		{what + "live", "s", stockWiring, atMost(1), all[0].of("live"), all[1].of("live")},
		{what + "ready", "s", stockWiring, atMost(2), all[0].of("ready"), all[1].of("ready")},
	}
}

// distant returns an address that reaches target with a delay in each direction. Unlike controlplane.Proxy, it does not
// limit the rate.
func distant(t controlplane.T, target string, delay time.Duration) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", target)
			if err != nil {
				_ = client.Close()
				continue
			}
			go copyLate(client, server, delay)
			go copyLate(server, client, delay)
		}
	}()
	return listener.Addr().String()
}

func copyLate(to io.WriteCloser, from io.Reader, delay time.Duration) {
	type packet struct {
		data []byte
		due  time.Time
	}
	inFlight := make(chan packet, 4096)
	go func() {
		defer close(inFlight)
		for buffer := make([]byte, 256<<10); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			inFlight <- packet{append([]byte(nil), buffer[:n]...), time.Now().Add(delay)}
		}
	}()
	for p := range inFlight {
		time.Sleep(time.Until(p.due))
		_, _ = to.Write(p.data) // If the peer has gone, the other direction closes from.
	}
	_ = to.Close()
}
