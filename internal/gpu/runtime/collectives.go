package runtime

import (
	"cmp"
	"context"
	"sync"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/gpu"
)

// onDevice completes a spec with its buffers.
func onDevice(spec call.Spec, dst, src Extent) call.Spec {
	spec.Device, spec.Type, spec.DstLen, spec.SrcLen = true, dst.Type, dst.Len, src.Len
	return spec
}

// queuedCall is a collective between its start and its end. They are reused, as
// allocating would be a good part of a small call.
type queuedCall struct {
	gpu.Call
	holder holder
	stream *Stream
	group  *group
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
	spec = onDevice(spec, dst, src)
	h := &q.holder
	h.gpu, h.err = s.usable()
	q.GPU, q.Dst, q.Src = h.gpu, h.hold("dst", dst), h.hold("src", src)
	if spec.Verb == call.Broadcast {
		q.Src = q.Dst
	}
	if q.group, err = s.begin(c, h); err != nil {
		return q.end(c.Refuse(spec, err))
	}
	if q.slot, err = c.Reserve(ctx, spec); err != nil {
		s.mu.Unlock()
		return q.end(err)
	}
	q.ctx, q.stream, q.Stream, q.Alive = ctx, s, s.handle, c.Alive()
	return s.pushAndUnlock(&step{work: q.work, cancelled: ctx.Done(), failed: q.Alive.Done()})
}

func (q *queuedCall) move(ctx context.Context, _ call.Runner) error {
	if err := cmp.Or(ctx.Err(), q.Alive.Err()); err != nil {
		return err // the stream may not have got this far
	}
	if err := q.stream.refuseAfterFailure(); err != nil {
		return err
	}
	slot, info := q.slot.Slot(), q.group.info
	q.Valid = slot.Reserved().Valid
	q.Layout = q.Valid.Layout(info.Rank, len(info.Members))
	defer startRange(q.Operation()).end()
	if q.Layout.Ranks == 1 {
		return q.copyAlone()
	}
	if err := q.stream.await(ctx, q.Alive); err != nil {
		return err
	}
	return q.group.collective(ctx, slot, &q.Call)
}

// copyAlone makes the call of a rank without peers. That is a copy in the order of the
// stream, which therefore need not drain.
func (q *queuedCall) copyAlone() error {
	sent, dst := q.Layout.Sent(0), q.Dst.At(q.Layout.Received(0).Offset)
	if sent.Len == 0 || q.Src.At(sent.Offset) == dst {
		return nil
	}
	if !q.Dst.Overlaps(q.Src) {
		return q.stream.enqueue(func() error { return q.GPU.Copy(dst, q.Src.At(sent.Offset), sent.Len, q.Stream) })
	}
	return q.GPU.WithCopy(q.Src, q.Stream, func(snapshot gpu.Buffer) error {
		return q.GPU.Finish(q.Stream, q.GPU.Copy(dst, snapshot.At(sent.Offset), sent.Len, q.Stream))
	})
}

func (q *queuedCall) end(outcome error) error {
	outcome = q.holder.release(outcome)
	*q = queuedCall{holder: holder{buffers: q.holder.buffers[:0]}, body: q.body, work: q.work}
	queuedCalls.Put(q)
	return outcome
}

// begin locks s for a communication call, unless something rules the call out.
func (s *Stream) begin(c *comm.Comm, h *holder) (*group, error) {
	if h.err != nil {
		return nil, h.err
	}
	g, err := groupOf(c)
	if err != nil {
		return nil, err
	}
	return g, s.lockUncaptured()
}
