package trainer

import (
	"context"
	"sync/atomic"
	"time"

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
	skipped int // the stream's count at Begin
	started int
	fork    device.Fork // nil until the first allreduce
	ctx     detach.Context

	last *lastStep // apart, since the communicator holds it
}

func newDeviceReducer(c *comm.Comm, space device.Space) *deviceReducer {
	last := &lastStep{grace: closeGrace}
	c.BeforeClose(last.drain)
	return &deviceReducer{comm: c, space: space, last: last}
}

func (d *deviceReducer) alloc(bytes int) (device.Memory, error) { return device.Alloc(d.space, bytes) }

func (d *deviceReducer) free(m device.Memory) (err error) {
	device.Free(d.space, m, &err)
	return err
}

func (d *deviceReducer) begin() { d.skipped, _ = d.space.Skipped() }

func (d *deviceReducer) start(ctx context.Context, allReduces []device.Call) error {
	d.started += len(allReduces)
	// A failure that is still pending reaches the allreduces through the fork. One that the
	// program's Sync has cleared shows only here, and may have left a bucket stale.
	if skipped, cause := d.space.Skipped(); skipped != d.skipped {
		return cause
	}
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
	if d.fork == nil {
		return unpack(0, d.started)
	}
	if err := d.space.Wait(d.fork); err != nil {
		return d.comm.Fail(opSync, err) // so that abandon need not wait for peers
	}
	err := unpack(0, d.started)
	d.last.takeOver(d.space.Open(), d.fork, d.ctx)
	d.fork = nil
	if err != nil {
		_ = d.awaitLastStep() // err is the communicator's failure too
	}
	return err
}

func (d *deviceReducer) abandon() {
	if d.fork != nil {
		_ = d.fork.Join(d.ctx) // the communicator has the error
		d.ctx.Release()
	}
	d.started, d.fork = 0, nil
}

func (d *deviceReducer) awaitLastStep() error {
	if err := d.last.wait(); err != nil && d.space.Dismiss(err) {
		return err
	}
	return nil
}

// closeGrace is how long a Close waits for the peers to finish a step whose Wait has returned.
const closeGrace = 30 * time.Second

// lastStep holds the allreduces of the last step whose Wait has returned. Their context no
// longer follows the program's, so whatever closes gives them a grace period and cancels them.
type lastStep struct {
	grace   time.Duration
	current atomic.Pointer[detachedStep]
}

type detachedStep struct {
	ctx    detach.Context
	joined *async.Request
}

// takeOver is given a step's fork and context. open ends when the gradients' stream closes.
func (l *lastStep) takeOver(open context.Context, fork device.Fork, ctx detach.Context) {
	ctx.Detach()
	step := &detachedStep{ctx: ctx}
	step.joined = async.Go(func() error {
		defer ctx.Release()
		stop := context.AfterFunc(open, func() { step.limit(l.grace) })
		defer stop()
		return fork.Join(ctx)
	})
	l.current.Store(step)
}

// limit waits until the step has ended, or else cancels it after grace.
func (s *detachedStep) limit(grace time.Duration) {
	select {
	case <-s.ctx.Done():
	case <-time.After(grace):
		s.ctx.Release()
	}
}

// drain comes before the communicator closes, which would fail the step on all ranks.
func (l *lastStep) drain() {
	if step := l.current.Load(); step != nil {
		step.limit(l.grace)
	}
}

// wait returns the step's failure.
func (l *lastStep) wait() error {
	if step := l.current.Load(); step != nil {
		return step.joined.Wait()
	}
	return nil
}
