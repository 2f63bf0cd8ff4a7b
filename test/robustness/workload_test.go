package robustness

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/skewsafe/skewsafe/pkg/apis/skewsafe/v1beta1"
	clientv1beta1 "github.com/skewsafe/skewsafe/pkg/generated/clientset/versioned/typed/skewsafe/v1beta1"
	"github.com/skewsafe/skewsafe/test/controlplane"
)

const (
	// All writers compete for the busyObjects. They sort first, so a migration reads them before a writer has changed
	// them. The coldObjects are written once, so only a migration changes them.
	busyObjects = 5
	coldObjects = 25

	// Clients take the endpoints in turn: each replica, then the host's aggregator.
	hostEndpoint  = replicaCount
	endpointCount = replicaCount + 1
	writerCount   = 11
	watcherCount  = 3

	// A writer sends a request every thinkTime, or slowFactor times less often while the workload is slow.
	thinkTime  = 100 * time.Millisecond
	slowFactor = 10
)

// workload sends requests in v1beta1, which every release serves, and records what happens.
type workload struct {
	replicas []*replica
	// clients has one for each endpoint.
	clients []*clientv1beta1.SkewsafeV1beta1Client
	began   time.Time
	writes  atomic.Int32
	// slow saves CPU while a step only waits for a process or a lease.
	slow atomic.Bool
	// seen is the last revision that each watcher has reached.
	seen [watcherCount]atomic.Int64

	mu      sync.Mutex
	history history
}

func newWorkload(f *fleet) *workload {
	w := &workload{replicas: f.replicas, began: time.Now()}
	for _, r := range f.replicas {
		w.clients = append(w.clients, clientv1beta1.NewForConfigOrDie(r.Config()))
	}
	w.clients = append(w.clients, clientv1beta1.NewForConfigOrDie(f.host.Config()))
	return w
}

// write sends random requests to one endpoint until stop ends. It stays with a replica that is paused or cut off,
// so that stale writes are waiting when that comes back.
func (w *workload) write(ctx, stop context.Context, client int, random *rand.Rand) {
	turn := client
	wait.UntilWithContext(stop, func(context.Context) {
		if turn++; w.slow.Load() && turn%slowFactor != 0 {
			return
		}
		op := operation{
			Client: client,
			Name:   fmt.Sprint("busy-", random.IntN(busyObjects)),
			Verb:   pick(random, get, create, create, update, patch, patch, patch, remove),
		}
		var read *v1beta1.WorkerPool
		switch op.Verb {
		case update:
			var result operation
			result, read = w.do(ctx, operation{Client: client, Name: op.Name, Verb: get}, nil)
			if result.Outcome != succeeded {
				return
			}
			op.Read = result.Result.Image
			op.Write.Drain = result.Result.Drain
		case patch:
			op.KeepsDrain = random.IntN(2) == 0
			if !op.KeepsDrain {
				op.Write.Drain = pick(random, 0, 1+random.Int32N(1000))
			}
		}
		w.do(ctx, op, read)
	}, thinkTime)
}

// do sends op exactly once, and records it. An update changes read.
func (w *workload) do(ctx context.Context, op operation, read *v1beta1.WorkerPool) (operation, *v1beta1.WorkerPool) {
	if op.Verb != get && op.Verb != remove {
		op.Write.Image = fmt.Sprint("write-", w.writes.Add(1))
	}
	ctx, cancel := context.WithTimeout(ctx, controlplane.Timeout)
	defer cancel()
	op.Released = op.endpoint() != hostEndpoint && w.replicas[op.endpoint()].released.Load()
	pool := &v1beta1.WorkerPool{}
	op.Call = int64(time.Since(w.began))
	// Without strict validation an old replica ignores a field that it does not know, as any Kubernetes API does.
	result := op.request(w.clients[op.endpoint()].RESTClient(), read).
		Namespace("default").Resource("workerpools").Param("fieldValidation", "Strict").MaxRetries(0).Do(ctx)
	op.Return = int64(time.Since(w.began))
	err := result.Error()
	if err == nil && op.Verb != remove {
		err = result.Into(pool)
		op.Result = valueOf(pool)
		op.Revision = revisionOf(pool)
	}
	if err != nil {
		op.Error = err.Error()
	}
	op.Outcome = outcomeOf(err)
	if op.endpoint() == hostEndpoint {
		op.Outcome = outcomeThroughHost(err)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.history.Operations = append(w.history.Operations, op)
	return op, pool
}

func (op operation) request(client rest.Interface, read *v1beta1.WorkerPool) *rest.Request {
	switch op.Verb {
	case create:
		return client.Post().Body(&v1beta1.WorkerPool{
			ObjectMeta: metav1.ObjectMeta{Name: op.Name},
			Spec:       v1beta1.WorkerPoolSpec{Image: op.Write.Image},
		})
	case update:
		read.Spec.Image = op.Write.Image
		return client.Put().Name(op.Name).Body(read)
	case patch:
		drain := ""
		if op.Write.Drain != 0 {
			drain = fmt.Sprint(`, "drainTimeoutSeconds": `, op.Write.Drain)
		} else if !op.KeepsDrain {
			drain = `, "drainTimeoutSeconds": null`
		}
		body := fmt.Appendf(nil, `{"spec": {"image": %q%s}}`, op.Write.Image, drain)
		return client.Patch(types.MergePatchType).Name(op.Name).Body(body)
	case remove:
		return client.Delete().Name(op.Name)
	default:
		return client.Get().Name(op.Name)
	}
}

func outcomeOf(err error) outcome {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	switch {
	case err == nil:
		return succeeded
	case apierrors.IsNotFound(err):
		return notFound
	case apierrors.IsAlreadyExists(err):
		return alreadyExists
	case errors.Is(err, syscall.ECONNREFUSED), apierrors.IsServiceUnavailable(err):
		return refused
	case answered && status.ErrStatus.Code < http.StatusInternalServerError:
		return refused
	default:
		return unknown
	}
}

// outcomeThroughHost is outcomeOf for an answer that may be the aggregator's own. Those are plain text, not a Status.
func outcomeThroughHost(err error) outcome {
	body, plainText := apierrors.StatusCause(err, metav1.CauseTypeUnexpectedServerResponse)
	switch {
	case !plainText:
		return outcomeOf(err)
	case apierrors.IsNotFound(err), body.Message == "service unavailable":
		return refused // The APIService is not loaded or not available, so the request was not forwarded.
	default:
		return unknown // The aggregator also answers 503 when it loses the connection in mid-request.
	}
}

// watch follows all objects until ctx ends. When a connection breaks it resumes on the next endpoint, and it lists
// again only when every endpoint has said that its revision is too old.
func (w *workload) watch(ctx context.Context, watcher int) {
	var runs []watchRun
	endpoint := watcher
	expired := endpointCount
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		endpoint++
		pools := w.clients[endpoint%endpointCount].WorkerPools("default")
		if expired >= endpointCount {
			list, err := pools.List(ctx, metav1.ListOptions{})
			if err != nil {
				return
			}
			run := watchRun{From: revisionOf(list), Listed: map[string]value{}}
			for _, pool := range list.Items {
				run.Listed[pool.Name] = valueOf(&pool)
			}
			runs = append(runs, run)
			expired = 0
			w.seen[watcher].Store(run.From)
		}
		stream, err := pools.Watch(ctx, metav1.ListOptions{ResourceVersion: fmt.Sprint(w.seen[watcher].Load())})
		if err != nil {
			return
		}
		defer stream.Stop()
		for e := range stream.ResultChan() {
			pool, ok := e.Object.(*v1beta1.WorkerPool)
			if !ok {
				if apierrors.IsResourceExpired(apierrors.FromObject(e.Object)) {
					expired++
				}
				return
			}
			seen := event{Revision: revisionOf(pool), Name: pool.Name}
			if e.Type != watch.Deleted {
				seen.Value = valueOf(pool)
			}
			run := &runs[len(runs)-1]
			run.Events = append(run.Events, seen)
			expired = 0
			w.seen[watcher].Store(seen.Revision)
		}
	}, 50*time.Millisecond)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.history.Watches = append(w.history.Watches, runs...)
}

// finish writes through every endpoint, waits for every watcher to see that, and reads back every object.
func (w *workload) finish(t controlplane.T) {
	var last operation
	for endpoint := range endpointCount {
		last = w.mustDo(t, endpoint, create, fmt.Sprint("last-", endpoint))
	}
	for i := range w.seen {
		controlplane.Eventually(t, "a watcher to catch up", func() error {
			if seen := w.seen[i].Load(); seen < last.Revision {
				return fmt.Errorf("%w: it stopped at revision %d of %d", errMissedEvent, seen, last.Revision)
			}
			return nil
		})
	}
	for i := range busyObjects {
		w.mustDo(t, i%endpointCount, get, fmt.Sprint("busy-", i))
	}
	for i := range coldObjects {
		w.mustDo(t, i%endpointCount, get, fmt.Sprint("cold-", i))
	}
}

// mustDo repeats a request until it gets an answer about the object.
func (w *workload) mustDo(t controlplane.T, endpoint int, v verb, name string) (op operation) {
	controlplane.Eventually(t, fmt.Sprint(v, " of ", name), func() error {
		op, _ = w.do(t.Context(), operation{Client: endpoint, Verb: v, Name: name}, nil)
		if op.Outcome == refused || op.Outcome == unknown {
			return fmt.Errorf("%+v", op)
		}
		return nil
	})
	return op
}

func valueOf(pool *v1beta1.WorkerPool) value {
	v := value{Image: pool.Spec.Image}
	if drain := pool.Spec.DrainTimeoutSeconds; drain != nil {
		v.Drain = *drain
	}
	return v
}

func revisionOf(object metav1.Common) int64 {
	revision, _ := strconv.ParseInt(object.GetResourceVersion(), 10, 64)
	return revision
}
