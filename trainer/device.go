package trainer

import (
	"context"
	"sync/atomic"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/detach"
	"github.com/lbcomm/lbcomm/internal/device"
)

// deviceReducer keeps buckets in device memory. A step's allreduces go on a second
// stream, so that the backward pass runs beside them, and the gradients' stream waits
// for that one at the end of the step. The host waits for neither.
type deviceReducer struct {
	comm  *comm.Comm
	space device.Space // the gradients' stream

	// These belong to the step in progress.
	started int
	fork    device.Fork // nil until the first allreduce
	ctx     detach.Context

	last atomic.Pointer[async.Request] // ends with the allreduces of the last finished step
}

func (d *deviceReducer) alloc(bytes int) (device.Memory, error) { return device.Alloc(d.space, bytes) }

func (d *deviceReducer) free(m device.Memory) (err error) {
	device.Free(d.space, m, &err)
	return err
}

func (d *deviceReducer) start(ctx context.Context, allReduces []device.Call) error {
	d.started += len(allReduces)
	if d.comm.Size() == 1 { // the buckets hold the mean already
		return d.comm.Err()
	}
	if err := d.follow(ctx); err != nil {
		return err
	}
	for _, allReduce := range allReduces {
		if err := d.fork.Run(d.ctx, d.comm, allReduce, nil); err != nil {
			return err
		}
	}
	return nil
}

// follow makes later work on the fork wait for what is on the gradients' stream.
func (d *deviceReducer) follow(ctx context.Context) error {
	if d.fork != nil {
		return d.fork.Wait(d.space)
	}
	fork, err := d.space.Fork()
	if err == nil {
		d.fork, d.ctx = fork, detach.New(ctx)
	}
	return err
}

// finish hands a failure of the allreduces to the gradients' stream, which then skips the
// unpacking and all that the program queues behind it.
func (d *deviceReducer) finish(unpack func(from, to int) error) error {
	defer d.abandon()
	if d.fork != nil {
		if err := d.space.Wait(d.fork); err != nil {
			return d.comm.Fail(opSync, err) // so that abandon need not wait for peers
		}
	}
	if err := unpack(0, d.started); err != nil || d.fork == nil {
		return err
	}
	fork, ctx := d.fork, d.ctx
	ctx.Detach()
	d.fork = nil
	d.last.Store(async.Go(func() error {
		defer ctx.Release()
		return fork.Join(ctx)
	}))
	return nil
}

func (d *deviceReducer) abandon() {
	if d.fork != nil {
		_ = d.fork.Join(d.ctx) // the communicator has the error
		d.ctx.Release()
	}
	d.started, d.fork = 0, nil
}

func (d *deviceReducer) flush() {
	if last := d.last.Load(); last != nil {
		_ = last.Wait() // the gradients' stream has the error
	}
}
