package controlplane

import (
	"net"
	"slices"
	"time"
)

// StartBalancer starts a round-robin TCP load balancer with no health checks, and returns it with its URL, for
// ServerOptions.HostURL. Unlike a plain Proxy, it closes a connection whose member is down instead of trying the next.
// A member is the address of a Host, or a result of DeadMember, HangingMember or SlowMember. The first member gets
// the first connection.
func StartBalancer(t T, members ...string) (balancer *Proxy, url string) {
	t.Helper()
	var links []string
	for _, member := range members {
		links = append(links, StartProxy(t, member).Addr())
	}
	// A Proxy begins with its second target.
	balancer = StartProxy(t, slices.Concat(links[len(links)-1:], links[:len(links)-1])...)
	return balancer, "https://" + balancer.Addr()
}

// DeadMember returns an address that closes each connection at once.
func DeadMember(t T) string {
	t.Helper()
	return StartProxy(t).Addr()
}

// HangingMember returns an address that accepts connections and never answers, like a frozen process.
func HangingMember(t T) string {
	t.Helper()
	listener, err := net.Listen("tcp", loopback(0))
	Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener.Addr().String()
}

// SlowMember returns an address of the host at which each round trip takes that much longer.
func SlowMember(t T, h *Host, roundTrip time.Duration) string {
	t.Helper()
	link := StartProxy(t, h.Addr())
	link.SetDelay(roundTrip / 2)
	return link.Addr()
}
