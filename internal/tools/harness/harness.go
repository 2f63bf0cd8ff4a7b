// Package harness runs real kube-apiservers as processes on loopback, for skewcheck and for the tests. It reads nothing
// from the repository: test/controlplane adds the parts that do.
//
// Everything ends with the T that started it, and no process outlives this one, even after kill -9.
package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Timeout bounds every wait. It suits an overloaded machine, and costs nothing when things work.
const Timeout = 3 * time.Minute

// T is the part of testing.TB that this package uses. Commands get one from Command.
type T interface {
	Helper()
	Context() context.Context
	Cleanup(func())
	Failed() bool
	Logf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Eventually calls check until it returns nil. After Timeout it fails t with the last error.
func Eventually(t T, what string, check func() error) {
	t.Helper()
	var last error
	passed := func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	}
	if err := wait.PollUntilContextTimeout(t.Context(), 50*time.Millisecond, Timeout, true, passed); err != nil {
		t.Fatalf("waiting for %s: %v", what, errors.Join(err, last))
	}
}

// TempDir returns a private directory that is removed when t ends. Unlike that of t.TempDir, its path is short
// enough for Unix sockets.
func TempDir(t T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "skewsafe-")
	Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// Command is Run for the main function of a command. An interrupt ends f's context, and a failure exits with code 1.
func Command(f func(T)) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := Run(ctx, f)
	if err != nil && ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "Error:", err)
		os.Exit(1)
	}
}

// Run gives f a T outside any test. It returns the message of a Fatalf, once all that f started has ended.
func Run(ctx context.Context, f func(T)) error {
	s := NewScope(ctx)
	defer s.Close()
	done := make(chan struct{})
	go func() {
		defer close(done)
		f(s)
	}()
	<-done
	return s.failure()
}

// Scope is the T of a command, or of a whole test binary.
type Scope struct {
	ctx context.Context

	mu       sync.Mutex
	err      error
	cleanups []func()
}

// NewScope returns a T that lasts until Close.
func NewScope(ctx context.Context) *Scope { return &Scope{ctx: ctx} }

// Helper does nothing.
func (s *Scope) Helper() {}

// Context returns the context of NewScope.
func (s *Scope) Context() context.Context { return s.ctx }

// Failed reports a failure. It is false after an interrupt, so that no logs are printed.
func (s *Scope) Failed() bool { return s.failure() != nil && s.ctx.Err() == nil }

// Logf prints a line to standard error.
func (s *Scope) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

// Fail records a failure.
func (s *Scope) Fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err = errors.Join(s.err, err)
}

// Fatalf records a failure, and ends the calling goroutine.
func (s *Scope) Fatalf(format string, args ...any) {
	s.Fail(fmt.Errorf(format, args...))
	runtime.Goexit()
}

// Cleanup adds a function for Close to call.
func (s *Scope) Cleanup(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, f)
}

func (s *Scope) failure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// Close calls the cleanups, last first.
func (s *Scope) Close() {
	for _, f := range slices.Backward(s.cleanups) {
		f()
	}
}

// OnceMap computes each value once. A computation that ends in Fatalf is tried again by the next caller.
type OnceMap[V comparable] struct{ cells sync.Map }

// Get returns the value for a key, and computes it if need be.
func (m *OnceMap[V]) Get(key string, compute func() V) V {
	type cell struct {
		sync.Mutex
		value V
	}
	stored, _ := m.cells.LoadOrStore(key, &cell{})
	c := stored.(*cell)
	c.Lock()
	defer c.Unlock()
	var zero V
	if c.value == zero {
		c.value = compute()
	}
	return c.value
}

// Must fails t if err is not nil.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
