//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httputil"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1beta1"
	"github.com/skewsafe/skewsafe/pkg/generated/clientset/versioned"
	typed "github.com/skewsafe/skewsafe/pkg/generated/clientset/versioned/typed/skewsafe/v1beta1"
)

const (
	writers   = 4
	idlePools = 100 // which only a migration rewrites
)

// A load counts up the size of a few pools, through the host, and reads each write back.
type load struct {
	pools typed.WorkerPoolInterface
	// sizes are the acknowledged sizes, by pool.
	sizes            [writers + idlePools]int32
	requests, failed atomic.Int64
}

func poolName(n int) string { return fmt.Sprintf("load-%03d", n) }

func newLoad(t *testing.T) *load {
	t.Helper()
	l := &load{}
	config := restConfig(t)
	config.Timeout = time.Minute
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return counter{next, l} })
	l.pools = versioned.NewForConfigOrDie(config).SkewsafeV1beta1().WorkerPools(metav1.NamespaceDefault)
	for n := range l.sizes {
		pool := &v1beta1.WorkerPool{ObjectMeta: metav1.ObjectMeta{Name: poolName(n)}, Spec: v1beta1.WorkerPoolSpec{Size: new(int32(0)), Image: "worker"}}
		if _, err := l.pools.Create(t.Context(), pool, metav1.CreateOptions{}); err != nil {
			t.Fatal(err)
		}
	}
	return l
}

// start runs the load until the returned function is called. A request that fails, even once, fails t.
func (l *load) start(t *testing.T) (stop func()) {
	l.requests.Store(0)
	l.failed.Store(0)
	running, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	for n := range writers {
		wg.Go(func() {
			wait.UntilWithContext(running, func(context.Context) {
				if err := l.increment(t.Context(), n); err != nil {
					t.Errorf("%s: %v", time.Now().Format(time.TimeOnly), err)
				}
			}, 200*time.Millisecond)
		})
	}
	return func() {
		cancel()
		wg.Wait()
		t.Logf("%d requests", l.requests.Load())
		if l.requests.Load() == 0 || l.failed.Load() > 0 {
			t.Errorf("%d requests got no answer or were turned away", l.failed.Load())
		}
		if err := l.verify(t.Context()); err != nil {
			t.Error(err)
		}
	}
}

func (l *load) increment(ctx context.Context, n int) error {
	patch := fmt.Appendf(nil, `{"spec":{"size":%d}}`, l.sizes[n]+1)
	if _, err := l.pools.Patch(ctx, poolName(n), types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return err
	}
	l.sizes[n]++
	return l.check(ctx, n)
}

func (l *load) check(ctx context.Context, n int) error {
	pool, err := l.pools.Get(ctx, poolName(n), metav1.GetOptions{})
	if err == nil && *pool.Spec.Size != l.sizes[n] {
		return fmt.Errorf("%s has size %d, but %d was acknowledged", pool.Name, *pool.Spec.Size, l.sizes[n])
	}
	return err
}

func (l *load) verify(ctx context.Context) error {
	for n := range l.sizes {
		if err := l.check(ctx, n); err != nil {
			return err
		}
	}
	return nil
}

// A counter sees the failures that client-go hides by trying again. A stopping replica's 429 is not one.
type counter struct {
	next http.RoundTripper
	load *load
}

func (c counter) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := c.next.RoundTrip(request)
	c.load.requests.Add(1)
	switch {
	case err != nil:
		c.load.failed.Add(1)
		log.Printf("%s %s: %v", request.Method, request.URL.Path, err)
	case response.StatusCode >= http.StatusBadRequest && response.StatusCode != http.StatusTooManyRequests:
		c.load.failed.Add(1)
		dump, _ := httputil.DumpResponse(response, true) // the body says which server refused, and why
		log.Printf("%s %s:\n%s", request.Method, request.URL.Path, dump)
	}
	return response, err
}
