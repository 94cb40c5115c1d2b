// Package testkit gives every test a deadline and every package a leak check,
// and finds what allocates.
package testkit

import (
	"context"
	"testing"
	"time"

	"go.uber.org/goleak"
)

// Deadline is far beyond what any test needs on a loaded machine, so reaching
// it means a hang.
const Deadline = 90 * time.Second

// Context returns a context that ends with the test, or after Deadline.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Deadline)
	t.Cleanup(cancel)
	return ctx
}

// DeadlineOnDemand returns a context whose deadline passes at the call of pass, so
// that no stall can make it pass too soon.
func DeadlineOnDemand() (ctx context.Context, pass func()) {
	passed := make(chan struct{})
	return deadlineOnDemand{context.Background(), passed}, func() { close(passed) }
}

type deadlineOnDemand struct {
	context.Context
	passed chan struct{}
}

func (d deadlineOnDemand) Done() <-chan struct{} { return d.passed }

func (d deadlineOnDemand) Err() error {
	select {
	case <-d.passed:
		return context.DeadlineExceeded
	default:
		return nil
	}
}

// Main runs a package's tests, and fails them if a goroutine outlives them.
func Main(m *testing.M, options ...goleak.Option) { goleak.VerifyTestMain(m, options...) }
