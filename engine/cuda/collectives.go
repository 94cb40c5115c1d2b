package cuda

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu"
)

// Broadcast is [engine.Broadcast] on s.
func Broadcast[T engine.Number](ctx context.Context, c *engine.Comm, buf Slice[T], root int, s *Stream) error {
	return s.collective(ctx, (*comm.Comm)(c), call.Spec{Verb: call.Broadcast, Root: root}, buf.extent(), Slice[T]{}.extent())
}

// AllReduce is [engine.AllReduce] on s.
func AllReduce[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], op engine.Op, s *Stream) error {
	return s.collective(ctx, (*comm.Comm)(c), call.Spec{Verb: call.AllReduce, Op: elem.Op(op)}, dst.extent(), src.extent())
}

// Reduce is [engine.Reduce] on s.
func Reduce[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], op engine.Op, root int, s *Stream) error {
	return s.collective(ctx, (*comm.Comm)(c), call.Spec{Verb: call.Reduce, Op: elem.Op(op), Root: root}, dst.extent(), src.extent())
}

// ReduceScatter is [engine.ReduceScatter] on s.
func ReduceScatter[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], op engine.Op, s *Stream) error {
	return s.collective(ctx, (*comm.Comm)(c), call.Spec{Verb: call.ReduceScatter, Op: elem.Op(op)}, dst.extent(), src.extent())
}

// AllGather is [engine.AllGather] on s.
func AllGather[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], s *Stream) error {
	return s.collective(ctx, (*comm.Comm)(c), call.Spec{Verb: call.AllGather}, dst.extent(), src.extent())
}

// Gather is [engine.Gather] on s.
func Gather[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], root int, s *Stream) error {
	return s.collective(ctx, (*comm.Comm)(c), call.Spec{Verb: call.Gather, Root: root}, dst.extent(), src.extent())
}

// Scatter is [engine.Scatter] on s.
func Scatter[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], root int, s *Stream) error {
	return s.collective(ctx, (*comm.Comm)(c), call.Spec{Verb: call.Scatter, Root: root}, dst.extent(), src.extent())
}

// AllToAll is [engine.AllToAll] on s.
func AllToAll[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], s *Stream) error {
	return s.collective(ctx, (*comm.Comm)(c), call.Spec{Verb: call.AllToAll}, dst.extent(), src.extent())
}

// AllGatherV is [engine.AllGatherV] on s.
func AllGatherV[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], recv engine.Blocks, s *Stream) error {
	return s.collective(ctx, (*comm.Comm)(c), call.Spec{Verb: call.AllGatherV, Recv: call.Blocks(recv)}, dst.extent(), src.extent())
}

// GatherV is [engine.GatherV] on s.
func GatherV[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], recv engine.Blocks, root int, s *Stream) error {
	return s.collective(ctx, (*comm.Comm)(c), call.Spec{Verb: call.GatherV, Recv: call.Blocks(recv), Root: root}, dst.extent(), src.extent())
}

// ScatterV is [engine.ScatterV] on s.
func ScatterV[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], send engine.Blocks, root int, s *Stream) error {
	return s.collective(ctx, (*comm.Comm)(c), call.Spec{Verb: call.ScatterV, Send: call.Blocks(send), Root: root}, dst.extent(), src.extent())
}

// AllToAllV is [engine.AllToAllV] on s.
func AllToAllV[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], recv, send engine.Blocks, s *Stream) error {
	spec := call.Spec{Verb: call.AllToAllV, Recv: call.Blocks(recv), Send: call.Blocks(send)}
	return s.collective(ctx, (*comm.Comm)(c), spec, dst.extent(), src.extent())
}

// ReduceScatterV is [engine.ReduceScatterV] on s.
func ReduceScatterV[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], counts []int, op engine.Op, s *Stream) error {
	spec := call.Spec{Verb: call.ReduceScatterV, Send: call.Blocks{Counts: counts}, Op: elem.Op(op)}
	return s.collective(ctx, (*comm.Comm)(c), spec, dst.extent(), src.extent())
}

// onDevice completes a spec with its buffers.
func onDevice(spec call.Spec, dst, src extent) call.Spec {
	spec.Device, spec.Type, spec.DstLen, spec.SrcLen = true, dst.typ, dst.n, src.n
	return spec
}

// cloneBlocks lets the caller reuse b as soon as the call has returned.
func cloneBlocks(b call.Blocks) call.Blocks {
	return call.Blocks{Counts: slices.Clone(b.Counts), Offsets: slices.Clone(b.Offsets)}
}

// queuedCall is a collective between its start and its end. They are reused, as
// allocating would be a good part of a small call.
type queuedCall struct {
	gpu.Call
	holder holder
	stream *Stream
	group  *gpu.Group
	slot   comm.Reservation
	ctx    context.Context

	// These are methods, bound once.
	body call.Body
	work func() error
}

var queuedCalls sync.Pool

func newQueuedCall() *queuedCall {
	q, _ := queuedCalls.Get().(*queuedCall)
	if q == nil {
		q = new(queuedCall)
		q.body, q.work = q.move, func() error { return q.end(q.slot.Run(q.ctx, q.body)) }
	}
	return q
}

func (s *Stream) collective(ctx context.Context, port *comm.Comm, spec call.Spec, dst, src extent) (err error) {
	q := newQueuedCall()
	q.Spec = onDevice(spec, dst, src)
	q.Spec.Send, q.Spec.Recv = cloneBlocks(spec.Send), cloneBlocks(spec.Recv)
	h := &q.holder
	h.card, h.err = s.card()
	q.Card, q.Dst, q.Src = h.card, h.hold("dst", dst), h.hold("src", src)
	if spec.Verb == call.Broadcast {
		q.Src = q.Dst
	}
	if q.group, err = s.begin(port, h); err != nil {
		return q.end(port.Refuse(q.Spec, err))
	}
	if q.slot, err = port.Reserve(ctx, q.Spec); err != nil {
		s.mu.Unlock()
		return q.end(err)
	}
	q.ctx, q.stream, q.Stream, q.Alive = ctx, s, s.handle, port.Alive()
	return s.pushAndUnlock(&step{work: q.work, cancelled: ctx.Done(), failed: q.Alive.Done()})
}

func (q *queuedCall) move(ctx context.Context, inner call.Runner) error {
	if err := cmp.Or(ctx.Err(), q.Alive.Err()); err != nil {
		return err // it may not be the stream's turn
	}
	if err := q.stream.await(ctx, q.Alive); err != nil {
		return err
	}
	err := q.group.Collective(ctx, inner, &q.Call)
	if counts, ok := errors.AsType[*gpu.CountError](err); ok {
		return &engine.OpError{Ranks: []int{counts.From, counts.To}, Err: fmt.Errorf("%w: %w", engine.ErrMismatch, err)}
	}
	return err
}

func (q *queuedCall) end(outcome error) error {
	outcome = q.holder.release(outcome)
	*q = queuedCall{holder: holder{buffers: q.holder.buffers[:0]}, body: q.body, work: q.work}
	queuedCalls.Put(q)
	return outcome
}

// begin locks s for a communication call, unless something rules the call out.
func (s *Stream) begin(port *comm.Comm, h *holder) (*gpu.Group, error) {
	if h.err != nil {
		return nil, h.err
	}
	group, err := gpu.GroupOf(port)
	if err != nil {
		return nil, err
	}
	return group, s.lock()
}
