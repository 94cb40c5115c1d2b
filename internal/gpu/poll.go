package gpu

import (
	"context"
	"runtime"
	"time"
)

// Poll calls done until it reports true or fails, or ctx ends. The driver's own
// waits cannot be cancelled.
func Poll(ctx context.Context, done func() (bool, error)) error {
	const (
		yieldEvery = 400 * time.Microsecond // a yield is a blind spot of some microseconds
		spinFor    = 50 * time.Millisecond  // from here on, oversleeping costs under 1%
		nap        = 200 * time.Microsecond
	)
	start, yielded := time.Now(), time.Duration(0)
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if waited := time.Since(start); waited > spinFor {
			time.Sleep(nap)
		} else if waited-yielded > yieldEvery {
			runtime.Gosched()
			yielded = waited
		}
	}
}

// Either returns a context that ends with ctx, and also with alive.
func Either(ctx, alive context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	detach := context.AfterFunc(alive, cancel)
	return ctx, func() {
		detach()
		cancel()
	}
}
