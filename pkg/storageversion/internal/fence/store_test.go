package fence

import (
	"context"
	"testing"
	"time"
)

func TestWriteTimeoutEndsBeforeTheDeadline(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	if got := writeTimeout(ctx); got > 4*time.Second {
		t.Errorf("with 5 s left, a write waits %v", got)
	}
	if got := writeTimeout(t.Context()); got != maxWriteWait {
		t.Errorf("with no deadline, a write waits %v", got)
	}
}
