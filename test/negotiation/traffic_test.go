//go:build matrix

package negotiation

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/skewsafe/skewsafe/test/controlplane"
	"github.com/skewsafe/skewsafe/test/negotiation/behavior"
)

func TestNoRequestForAnOlderVersionOrForStatus(t *testing.T) {
	t.Parallel()
	// This host serves both v1 and v1beta3. With its own controller off, a FlowSchema never gets the condition that
	// the server's controller wants to write.
	h := controlplane.StartHost(t, "1.29", "--enable-priority-and-fairness=false")
	host := startRecorder(t, h)
	s := h.StartServer(t, controlplane.ServerOptions{HostURL: host.URL})
	for range 2 {
		behavior.Classification(t, h).Await(t, "a FlowSchema to classify", s.Config())
	}
	host.wantNone(t, "v1beta3/")
	host.wantNone(t, "/status")
}

func TestIdleServerIsQuiet(t *testing.T) {
	t.Parallel()
	// This outlasts every watch, which ends within ten minutes.
	const window = 11 * time.Minute
	type pair struct {
		minor                   string
		server                  *controlplane.Server
		ours, stock             *recorder
		logged, sent, stockSent int
	}
	var pairs []*pair
	for _, minor := range []string{"1.22", "1.28", controlplane.Current} {
		h := controlplane.StartHost(t, minor)
		p := &pair{minor: minor, ours: startRecorder(t, h), stock: startRecorder(t, h)}
		stock := h.StartServer(t, controlplane.ServerOptions{Program: controlplane.StockAPIServer, HostURL: p.stock.URL, Flags: []string{ownStore()}, NoWait: true})
		p.server = h.StartServer(t, controlplane.ServerOptions{HostURL: p.ours.URL})
		must(t, pools.Write(t, p.server.Config()))
		stock.AwaitLog(t, "Serving securely")
		pairs = append(pairs, p)
	}
	// A stock server polls for OpenAPI every five seconds, which serves as the clock.
	const pollPeriod = 5 * time.Second
	wait := func(duration time.Duration) {
		polls := func() int { return len(pairs[len(pairs)-1].stock.matching("/openapi/v3")) }
		for range duration / pollPeriod {
			before := polls()
			controlplane.Eventually(t, "the stock server's poll", func() error {
				if polls() == before {
					return fmt.Errorf("it has sent %d", before)
				}
				return nil
			})
		}
	}
	wait(2 * pollPeriod)
	for _, p := range pairs {
		p.logged, p.sent, p.stockSent = len(p.server.Logs()), len(p.ours.matching("")), len(p.stock.matching(""))
	}
	wait(window)
	for _, p := range pairs {
		sent, stockSent := len(p.ours.matching(""))-p.sent, len(p.stock.matching(""))-p.stockSent
		t.Logf("on %s, in %s: %d requests, and %d from the stock server", p.minor, window, sent, stockSent)
		if 2*sent > stockSent {
			t.Errorf("on %s the server sent more than half as many requests as a stock one", p.minor)
		}
		if logged := strings.TrimSpace(p.server.Logs()[p.logged:]); logged != "" {
			t.Errorf("on %s the idle server logged:\n%s", p.minor, logged)
		}
	}
}
