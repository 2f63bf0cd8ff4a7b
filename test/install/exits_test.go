//go:build matrix

package install

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"syscall"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1"
	"github.com/skewsafe/skewsafe/pkg/generated/clientset/versioned"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

var exits = flag.Int("exits", 50, "the number of replicas that TestReplicaExitsAfterASpike stops")

func TestReplicaExitsAfterASpike(t *testing.T) {
	t.Run("ours", func(t *testing.T) {
		t.Parallel()
		for _, err := range createAcrossExits(t, controlplane.Skewsafe) {
			t.Error(err)
		}
	})
	// Its failures depend on timing, so they are only counted.
	t.Run("stock", func(t *testing.T) {
		t.Parallel()
		// The host lacks this plugin's API, so the server would never be ready.
		createAcrossExits(t, controlplane.StockAPIServer, "--disable-admission-plugins=MutatingAdmissionPolicy")
	})
}

// createAcrossExits fills the host's pool with idle connections to a replica, stops the replica, and sends another
// spike of creates just as it closes its connections. It returns the errors that remain after client-go's own retries.
func createAcrossExits(t *testing.T, program string, flags ...string) (failures []error) {
	const (
		delay = time.Second
		spike = 25 // the size of the host's pool
	)
	h := controlplane.StartHost(t, "1.34")
	options := controlplane.ServerOptions{
		Program: program,
		Flags:   append(flags, "--disable-http2-serving", "--shutdown-delay-duration="+delay.String()),
	}
	start := func() *controlplane.Server {
		server := h.StartServer(t, options)
		// k8s.io/apiserver loads the front proxy's CA in the background, sooner than a kubelet would probe it.
		controlplane.Eventually(t, "the replica to know the host", func() error {
			response, err := controlplane.Do(t, h.AggregatorConfig(server.Addr()), http.MethodGet, "/apis",
				http.Header{"Connection": {"close"}}, nil)
			if response.Code != http.StatusOK {
				return errors.Join(err, errors.New(response.Body))
			}
			return nil
		})
		return server
	}
	staying := start()
	service := controlplane.StartProxy(t, staying.Addr())
	h.Register(t, service)
	pools := versioned.NewForConfigOrDie(h.Config()).SkewsafeV1().WorkerPools("default")

	var mu sync.Mutex
	var creates int
	sendSpike := func() {
		var sending sync.WaitGroup
		for range spike {
			// A create that is processed twice fails, because of its name.
			pool := &v1.WorkerPool{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("pool-", creates)}}
			pool.Spec.Template.Image = "worker"
			creates++
			sending.Go(func() {
				if _, err := pools.Create(t.Context(), pool, metav1.CreateOptions{}); err != nil {
					mu.Lock()
					defer mu.Unlock()
					failures = append(failures, withBody(err))
				}
			})
		}
		sending.Wait()
	}

	random := rand.New(rand.NewPCG(1, 1))
	for range *exits {
		leaving := start()
		// The host takes the connections to the replica that stays first. Watches keep those busy during the spike.
		service.SetTargets(leaving.Addr())
		release := holdConnections(t, h, spike)
		sendSpike()
		service.SetTargets(staying.Addr())
		release()

		leaving.Signal(syscall.SIGTERM)
		time.Sleep(delay - time.Duration(random.Int64N(int64(30*time.Millisecond)))) // This aims, and waits for nothing.
		sendSpike()
		if code := leaving.Wait(t); code != 0 {
			t.Fatalf("the replica's exit code is %d", code)
		}
	}
	t.Logf("%d of %d creates failed across %d exits: %v", len(failures), creates, *exits, failures[:min(3, len(failures))])
	return failures
}

// withBody adds the text of a response that is not a Status. It says which server failed, and why.
func withBody(err error) error {
	cause, _ := apierrors.StatusCause(err, metav1.CauseTypeUnexpectedServerResponse)
	return fmt.Errorf("%w %s", err, cause.Message)
}

// holdConnections takes connections out of the host's pool, and closes them on release.
func holdConnections(t *testing.T, h *controlplane.Host, count int) (release func()) {
	ctx, cancel := context.WithCancel(t.Context())
	pools := versioned.NewForConfigOrDie(h.Config()).SkewsafeV1().WorkerPools("empty")
	for range count {
		_, err := pools.Watch(ctx, metav1.ListOptions{})
		controlplane.Must(t, err)
	}
	return cancel
}
