package runtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/internal/gpu"
)

// onDevice completes a spec with its buffers.
func onDevice(spec call.Spec, dst, src Extent) call.Spec {
	spec.Device, spec.Type, spec.DstLen, spec.SrcLen = true, dst.Type, dst.Len, src.Len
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

// Collective takes a slot in the communicator's order and a place on s.
func (s *Stream) Collective(ctx context.Context, c *comm.Comm, spec call.Spec, dst, src Extent) (err error) {
	q := newQueuedCall()
	q.Spec = onDevice(spec, dst, src)
	q.Spec.Send, q.Spec.Recv = cloneBlocks(spec.Send), cloneBlocks(spec.Recv)
	h := &q.holder
	h.gpu, h.err = s.usable()
	q.GPU, q.Dst, q.Src = h.gpu, h.hold("dst", dst), h.hold("src", src)
	if spec.Verb == call.Broadcast {
		q.Src = q.Dst
	}
	if q.group, err = s.begin(c, h); err != nil {
		return q.end(c.Refuse(q.Spec, err))
	}
	if q.slot, err = c.Reserve(ctx, q.Spec); err != nil {
		s.mu.Unlock()
		return q.end(err)
	}
	q.ctx, q.stream, q.Stream, q.Alive = ctx, s, s.handle, c.Alive()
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
		return &fault.OpError{Ranks: []int{counts.From, counts.To}, Err: fmt.Errorf("%w: %w", fault.ErrMismatch, err)}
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
func (s *Stream) begin(c *comm.Comm, h *holder) (*gpu.Group, error) {
	if h.err != nil {
		return nil, h.err
	}
	group, err := gpu.GroupOf(c)
	if err != nil {
		return nil, err
	}
	return group, s.lock()
}
