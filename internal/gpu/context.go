// Package gpu moves and reduces device memory among a communicator's ranks.
//
// Its calls block the goroutine that makes them, and they start once their
// stream is idle. All waiting for peers happens on the host: whatever reaches
// the GPU can run to its end alone, so a lost peer or a cuMemFree elsewhere
// cannot wedge it.
package gpu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"

	"github.com/google/uuid"
)

// Context is a GPU as one process sees it. All ranks of the process share it.
type Context struct {
	driver.Context

	key     contextKey
	users   int       // guarded by contextsMu
	space   uuid.UUID // equal for ranks that can use each other's pointers
	kernels *kernels
	matrix  matrixKernels
	service driver.Stream // for work that belongs to no user's stream

	memory  memory
	scratch Pool
	imports imports
	lanes   lanes

	advisedNCCL atomic.Bool
}

type contextKey struct {
	driver  driver.Driver
	ordinal int
}

var (
	contextsMu sync.Mutex
	contexts   = map[contextKey]*Context{}
)

// Open returns the process's Context for a GPU. Each Open needs one Release.
func Open(d driver.Driver, ordinal int) (*Context, error) {
	contextsMu.Lock()
	defer contextsMu.Unlock()
	key := contextKey{d, ordinal}
	if c := contexts[key]; c != nil {
		c.users++
		return c, nil
	}
	ctx, err := d.Open(ordinal)
	if err != nil {
		return nil, err
	}
	c := &Context{Context: ctx, key: key, users: 1, space: uuid.New(), imports: imports{ctx: ctx}}
	if c.kernels, err = loadKernels(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("loading the kernels, which need compute capability 7.0 and CUDA 11.7: %w", err), ctx.Close())
	}
	if err := c.matrix.load(ctx); err != nil {
		return nil, errors.Join(err, ctx.CloseModule(c.kernels.module), ctx.Close())
	}
	if c.service, err = ctx.NewStream(); err != nil {
		return nil, errors.Join(err, ctx.CloseModule(c.matrix.module), ctx.CloseModule(c.kernels.module), ctx.Close())
	}
	contexts[key] = c
	return c, nil
}

// retain adds a user to an open Context.
func (c *Context) retain() {
	contextsMu.Lock()
	defer contextsMu.Unlock()
	c.users++
}

// Release ends one use of the Context, and frees it after the last.
func (c *Context) Release() error {
	contextsMu.Lock()
	defer contextsMu.Unlock()
	if c.users--; c.users > 0 {
		return nil
	}
	delete(contexts, c.key)
	c.imports.dropIdle()
	return errors.Join(c.scratch.Drain(), c.lanes.close(), c.CloseStream(c.service), c.CloseModule(c.matrix.module), c.CloseModule(c.kernels.module), c.Close())
}

// Finish waits for work that was just queued on s with the given outcome. It
// takes no context: the work waits for nobody, and uses memory that the caller
// is about to hand back.
func (c *Context) Finish(s driver.Stream, queued error) error {
	return cmp.Or(queued, Poll(context.Background(), func() (bool, error) { return c.StreamDone(s) }))
}

// Poll calls done until it reports true or fails, or ctx ends. The driver's own
// waits cannot be cancelled.
func Poll(ctx context.Context, done func() (bool, error)) error {
	const (
		yieldEvery = 400 * time.Microsecond // a yield is a blind spot of some microseconds
		spinFor    = 5 * time.Millisecond   // from here on, oversleeping costs little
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
