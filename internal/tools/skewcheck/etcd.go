package skewcheck

import (
	"net/url"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	"github.com/skewsafe/skewsafe/internal/tools/harness"
)

// startEtcd runs a throwaway etcd inside this process until t ends, and returns its URL.
func startEtcd(t harness.T) string {
	address := url.URL{Scheme: "http", Host: harness.Loopback(harness.FreePort(t))}
	config := embed.NewConfig()
	config.Dir = harness.TempDir(t)
	config.ListenClientUrls = []url.URL{address}
	config.AdvertiseClientUrls = []url.URL{address}
	config.ListenPeerUrls = nil
	config.UnsafeNoFsync = true
	config.WatchProgressNotifyInterval = 5 * time.Second // as kubeadm sets it
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	// A single member elects itself after one election timeout, which is a second by default.
	config.TickMs = 10
	config.ElectionMs = 100
	etcd, err := embed.StartEtcd(config)
	if err != nil {
		t.Fatalf("starting etcd: %v", err)
	}
	t.Cleanup(etcd.Close)
	select {
	case <-etcd.Server.ReadyNotify():
	case err := <-etcd.Err():
		t.Fatalf("starting etcd: %v", err)
	}
	return address.String()
}
