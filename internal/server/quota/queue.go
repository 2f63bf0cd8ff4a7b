package quota

import (
	"context"
	"sync"
	"time"

	"k8s.io/apiserver/pkg/admission"
)

// reservationTimeout bounds the wait of one create. It is twice upstream's, because a reservation takes a list as well
// as an update.
const reservationTimeout = 20 * time.Second

// A reservation is one create that waits for quota.
type reservation struct {
	ctx        context.Context
	attributes admission.Attributes
	result     chan error // with a buffer of one
}

// A batchHandler sends a result to each reservation of one namespace.
type batchHandler func(namespace string, batch []reservation)

// A reservationQueue handles one batch at a time for each namespace, so that concurrent creates share an update instead
// of conflicting. The zero value is empty.
type reservationQueue struct {
	mu sync.Mutex
	// pending has a key for each namespace whose worker is running.
	pending map[string][]reservation
}

// submit adds a create to its namespace's next batch, and waits for the result.
func (q *reservationQueue) submit(ctx context.Context, a admission.Attributes, handle batchHandler) error {
	ctx, cancel := context.WithTimeout(ctx, reservationTimeout)
	defer cancel()
	r := reservation{ctx: ctx, attributes: a, result: make(chan error, 1)}
	namespace := a.GetNamespace()

	q.mu.Lock()
	if q.pending == nil {
		q.pending = map[string][]reservation{}
	}
	batch, running := q.pending[namespace]
	q.pending[namespace] = append(batch, r)
	q.mu.Unlock()
	if !running {
		go q.runWorker(namespace, handle)
	}

	select {
	case err := <-r.result:
		return err
	case <-ctx.Done():
		return newUnavailableError(ctx.Err())
	}
}

func (q *reservationQueue) runWorker(namespace string, handle batchHandler) {
	for batch := q.takeBatch(namespace); len(batch) > 0; batch = q.takeBatch(namespace) {
		handle(namespace, batch)
	}
}

// takeBatch returns the pending reservations. If there are none, the worker must exit.
func (q *reservationQueue) takeBatch(namespace string) []reservation {
	q.mu.Lock()
	defer q.mu.Unlock()
	batch := q.pending[namespace]
	if len(batch) == 0 {
		delete(q.pending, namespace)
	} else {
		q.pending[namespace] = nil
	}
	return batch
}
