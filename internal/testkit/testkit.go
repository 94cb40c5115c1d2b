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

// Main runs a package's tests, and fails them if a goroutine outlives them.
func Main(m *testing.M, options ...goleak.Option) { goleak.VerifyTestMain(m, options...) }
