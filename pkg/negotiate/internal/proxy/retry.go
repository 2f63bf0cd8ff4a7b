package proxy

import (
	"errors"
	"math"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/skewsafe/skewsafe/pkg/negotiate/internal/state"
)

const (
	// outageRetryInterval is the interval of retries while discovery fails too.
	outageRetryInterval = 10 * time.Second
	// degradedRetryInterval is the interval of retries for an optional API that is forbidden, perhaps permanently.
	degradedRetryInterval = 12 * time.Second
	// persistentRefusal is how long 403s must persist before they count as confirmed, if discovery fails too.
	persistentRefusal = 30 * time.Second
	// maxRetryAfter bounds the delay that kube-apiserver may ask for.
	maxRetryAfter = time.Minute
)

// backoff stays under 3 seconds, so that a newly granted permission takes effect quickly.
var backoff = wait.Backoff{
	Duration: 300 * time.Millisecond,
	Factor:   2,
	Jitter:   0.2,
	Cap:      2400 * time.Millisecond,
	Steps:    math.MaxInt,
}

// retrier decides when a source retries, and when a 403 counts as confirmed.
type retrier struct {
	failures  int       // in a row, with the same code
	code      int32     // of those failures, or 0 if they had no status
	since     time.Time // of the first of them
	checkedAt time.Time // when discovery last answered since then, if it has
	delays    wait.Backoff

	breaks      int // consecutive watches that ended immediately
	breakDelays wait.Backoff
}

// verdict is what to do after a failure.
type verdict struct {
	first     bool
	forbidden bool // a confirmed 403
	missing   bool // a 404 that came again after discovery had succeeded
	recheck   bool // ask discovery before the next attempt
	delay     time.Duration
}

func (r *retrier) failed(err error, phase state.Phase) verdict {
	var code int32
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		code = status.Status().Code
	}
	var v verdict
	if r.failures == 0 || code != r.code {
		v.first = true
		r.failures = 0
		r.code = code
		r.since = time.Now()
		r.checkedAt = time.Time{}
		r.delays = backoff
	}
	r.failures++

	// A starting kube-apiserver answers 403 to everything until it has loaded RBAC. So for a reader that has already
	// loaded objects, a 403 is confirmed only if it recurs after discovery has succeeded.
	checked := !r.checkedAt.IsZero()
	confirmed := phase == state.Loading || phase == state.Forbidden || checked
	v.forbidden = code == http.StatusForbidden && (confirmed || time.Since(r.since) >= persistentRefusal)
	v.missing = code == http.StatusNotFound && checked
	v.recheck = !v.forbidden && time.Since(r.checkedAt) >= outageRetryInterval
	if !v.first || v.forbidden {
		v.delay = r.delays.Step()
	}
	if seconds, ok := apierrors.SuggestsClientDelay(err); ok {
		v.delay = max(v.delay, min(time.Duration(seconds)*time.Second, maxRetryAfter))
	}
	return v
}

// broke records that a watch ended after the given duration, and returns the delay before the next list.
func (r *retrier) broke(lasted time.Duration) (first bool, delay time.Duration) {
	if r.breaks == 0 || lasted >= backoff.Cap {
		r.breaks = 1
		r.breakDelays = backoff
		return true, 0
	}
	r.breaks++
	return false, r.breakDelays.Step()
}
