package skewcheck

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/skewsafe/skewsafe/internal/tools/harness"
)

// A budget divides the --timeout of one host. The examples are for the default of 45 seconds.
type budget struct {
	timeout time.Duration
	// end is when the last request to the server must have ended.
	end time.Time
}

// newBudget is called when the server starts. The start of kube-apiserver counts for at most a third of the timeout,
// so that an overloaded machine does not take all of the server's time.
func newBudget(timeout, hostStartup time.Duration) budget {
	cleanup := timeout / 30
	left := timeout - min(hostStartup, timeout/3) - cleanup
	return budget{timeout: timeout, end: time.Now().Add(left)}
}

// minStep is the shortest time that a wait or a request is given before it counts as failed: 4.5 seconds.
func (b budget) minStep() time.Duration { return b.timeout / 10 }

// changeTimeout is how long the contract checks wait for a change to show: 5 seconds.
func (b budget) changeTimeout() time.Duration { return min(b.timeout/9, 20*time.Second) }

// checksEnd is when the checks are cut off. That leaves time to find out whether the server still answers.
func (b budget) checksEnd() time.Time { return b.end.Add(-b.minStep()) }

// step returns the time for the next wait or request. It is half of what is left, so that a step that hangs fails
// before the checks are cut off, and leaves time for the later ones.
func (b budget) step() time.Duration {
	half := time.Until(b.checksEnd()) / 2
	return max(half.Truncate(100*time.Millisecond), b.minStep())
}

// poll calls done at least once, and reports whether it returned true before ctx ended. An interrupt is fatal.
func poll(ctx context.Context, t harness.T, done func() bool) bool {
	err := wait.PollUntilContextCancel(ctx, 250*time.Millisecond, true, func(context.Context) (bool, error) {
		return done(), nil
	})
	harness.Must(t, t.Context().Err())
	return err == nil
}
