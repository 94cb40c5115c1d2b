package matrix

import (
	"context"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// AllReduce replaces m, on every rank, by the element-wise reduction of all ranks' m.
func AllReduce[T engine.Number](ctx context.Context, c *engine.Comm, m Matrix[T], op engine.Op) error {
	return newOperation(c, m, call.Spec{Verb: call.AllReduce, Op: elem.Op(op)}).run(ctx, nil)
}

// IAllReduce starts an [AllReduce].
func IAllReduce[T engine.Number](ctx context.Context, c *engine.Comm, m Matrix[T], op engine.Op) *async.Request {
	return newOperation(c, m, call.Spec{Verb: call.AllReduce, Op: elem.Op(op)}).start(ctx, nil)
}

// Broadcast copies the root's m to every other rank's, which has its shape already.
func Broadcast[T engine.Number](ctx context.Context, c *engine.Comm, m Matrix[T], root int) error {
	return newOperation(c, m, call.Spec{Verb: call.Broadcast, Root: root}).run(ctx, nil)
}

// IBroadcast starts a [Broadcast].
func IBroadcast[T engine.Number](ctx context.Context, c *engine.Comm, m Matrix[T], root int) *async.Request {
	return newOperation(c, m, call.Spec{Verb: call.Broadcast, Root: root}).start(ctx, nil)
}

// Reduce is [AllReduce] that changes only the root's m.
func Reduce[T engine.Number](ctx context.Context, c *engine.Comm, m Matrix[T], op engine.Op, root int) error {
	return newOperation(c, m, call.Spec{Verb: call.Reduce, Op: elem.Op(op), Root: root}).run(ctx, nil)
}

// IReduce starts a [Reduce].
func IReduce[T engine.Number](ctx context.Context, c *engine.Comm, m Matrix[T], op engine.Op, root int) *async.Request {
	return newOperation(c, m, call.Spec{Verb: call.Reduce, Op: elem.Op(op), Root: root}).start(ctx, nil)
}

// Send sends m to a rank that receives it in a matrix of the same shape.
func Send[T engine.Number](ctx context.Context, c *engine.Comm, m Matrix[T], to, tag int) error {
	return newOperation(c, m, call.Spec{Verb: call.Send, Root: to, Tag: tag}).run(ctx, nil)
}

// ISend starts a [Send].
func ISend[T engine.Number](ctx context.Context, c *engine.Comm, m Matrix[T], to, tag int) *async.Request {
	return newOperation(c, m, call.Spec{Verb: call.Send, Root: to, Tag: tag}).start(ctx, nil)
}

// Recv fills m with a matrix of its shape. It takes [engine.AnySource] and
// [engine.AnyTag]. To return the status, it waits even if m is on a device.
func Recv[T engine.Number](ctx context.Context, c *engine.Comm, m Matrix[T], from, tag int) (engine.Status, error) {
	o := newOperation(c, m, call.Spec{Verb: call.Recv, Root: from, Tag: tag})
	if o.space != device.Host {
		var status call.Status
		err := o.start(ctx, &status).Wait()
		return engine.Status(status), err
	}
	staged, err := o.stage()
	if err != nil {
		return engine.Status{}, err
	}
	status, err := o.comm.Run(ctx, staged.Spec)
	return engine.Status(status), o.finish(staged, err)
}

// IRecv starts a [Recv]. status may be nil, and is set when the request ends.
func IRecv[T engine.Number](ctx context.Context, c *engine.Comm, m Matrix[T], from, tag int, status *engine.Status) *async.Request {
	return newOperation(c, m, call.Spec{Verb: call.Recv, Root: from, Tag: tag}).start(ctx, (*call.Status)(status))
}

// operation is one of engine's calls, in place on a local matrix.
type operation struct {
	located
	comm          *comm.Comm
	spec          call.Spec
	reads, writes bool  // the matrix, on this rank
	bad           error // why the call is to be refused
}

func newOperation[T engine.Number](c *engine.Comm, m Matrix[T], spec call.Spec) operation {
	o := operation{comm: (*comm.Comm)(c), spec: spec}
	o.located, o.bad = locate(m)
	if o.bad != nil {
		o.space = device.Host
	}
	o.spec.Type, o.spec.Shape = o.Type, call.Shape{Matrix: true, Rows: o.Rows, Cols: o.Cols}
	root := c.Rank() == spec.Root
	switch spec.Verb {
	case call.Broadcast:
		o.reads, o.writes = root, !root
	case call.Reduce:
		o.reads, o.writes = true, root
	default:
		o.reads, o.writes = spec.Verb != call.Recv, spec.Verb != call.Send
	}
	return o
}

// stage packs the matrix if need be. If it fails, it has refused the call.
func (o *operation) stage() (device.Call, error) {
	if o.bad != nil {
		return device.Call{}, o.comm.Refuse(o.spec, o.bad)
	}
	packed, err := o.pack(o.reads)
	switch {
	case err != nil:
		return device.Call{}, o.comm.Refuse(o.spec, err)
	case o.spec.Verb == call.Broadcast || !o.reads:
		return device.NewCall(o.space, o.spec, packed, device.Memory{}), nil
	case !o.writes:
		return device.NewCall(o.space, o.spec, device.Memory{}, packed), nil
	}
	return device.NewCall(o.space, o.spec, packed, packed), nil
}

// finish undoes stage, after the call has ended with err.
func (o *operation) finish(staged device.Call, err error) error {
	packed := staged.Dst
	if packed.Len == 0 {
		packed = staged.Src
	}
	return failure(o.spec.Verb.String(), o.unpack(packed, o.writes, err))
}

func (o operation) run(ctx context.Context, status *call.Status) error {
	staged, err := o.stage()
	if err != nil {
		return err
	}
	return o.finish(staged, o.space.Run(ctx, o.comm, staged, status))
}

func (o operation) start(ctx context.Context, status *call.Status) *async.Request {
	if o.space != device.Host {
		return device.StartOnFork(ctx, o.space, o.comm, o.spec, func(fork device.Space) error {
			forked := o
			forked.space = fork
			return forked.run(ctx, status)
		})
	}
	staged, err := o.stage()
	if err != nil {
		return comm.Ended(err)
	}
	request := o.comm.Start(ctx, &staged.Spec, status)
	if o.Contiguous() {
		return request
	}
	strided := o // keeps o off the heap in the common case
	return async.Go(func() error { return strided.finish(staged, request.Wait()) })
}
