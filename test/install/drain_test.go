package install

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/skewsafe/skewsafe/test/controlplane"
)

func TestAStoppingReplicaDropsNoWrite(t *testing.T) {
	t.Parallel()
	h := controlplane.StartHost(t, "1.34")
	// As in the ha overlay, with a shorter delay.
	options := controlplane.ServerOptions{Flags: []string{"--disable-http2-serving", "--shutdown-delay-duration=4s"}}
	old := h.StartServer(t, options)
	successor := h.StartServer(t, options)
	service := controlplane.StartProxy(t, old.Addr())
	h.Register(t, service, controlplane.V1beta1)

	const writers = 8
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	var writes atomic.Int64
	for range writers {
		wg.Go(func() {
			const pool = `{"apiVersion": "skewsafe.example.com/v1beta1", "kind": "WorkerPool",
				"metadata": {"name": "a"}, "spec": {"image": "worker"}}`
			const path = "/apis/skewsafe.example.com/v1beta1/namespaces/default/workerpools?dryRun=All"
			for ctx.Err() == nil {
				response, err := controlplane.Do(t, h.Config(), http.MethodPost, path,
					http.Header{"Content-Type": {"application/json"}}, strings.NewReader(pool))
				if err != nil || response.Code != http.StatusCreated {
					t.Errorf("%d %s: %v", response.Code, response.Body, err)
				}
				writes.Add(1)
			}
		})
	}
	waitForMoreWrites := func() {
		want := writes.Load() + 5*writers
		controlplane.Eventually(t, "more writes", func() error {
			if got := writes.Load(); got < want {
				return fmt.Errorf("%d of %d", got, want)
			}
			return nil
		})
	}

	waitForMoreWrites()
	service.SetTargets(successor.Addr()) // like kube-proxy, it leaves open connections alone
	old.Stop(t)
	waitForMoreWrites()
}
