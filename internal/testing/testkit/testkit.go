// Package testkit gives every test a deadline and every package a leak check,
// and finds what allocates.
package testkit

import (
	"context"
	"os"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/lbcomm/lbcomm/internal/kernel/race"
)

// Race reports whether the race detector is on.
const Race = race.Enabled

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

// Slow reports whether LBCOMM_TEST_SLOW is set, as it is in .ci/run. Without it the
// slowest tests are skipped, and those that repeat over many cases take only some.
func Slow() bool { return os.Getenv("LBCOMM_TEST_SLOW") != "" }

// SkipUnlessSlow skips a test that takes several seconds.
func SkipUnlessSlow(t testing.TB) {
	if !Slow() {
		t.Skip("takes several seconds: set LBCOMM_TEST_SLOW=1")
	}
}

// Cases returns the cases that always run, and with Slow also the further ones.
func Cases[T any](always []T, further ...T) []T {
	if Slow() {
		return slices.Concat(always, further)
	}
	return always
}

// Main runs a package's tests, and fails them if a goroutine outlives them.
func Main(m *testing.M, options ...goleak.Option) { goleak.VerifyTestMain(m, options...) }
