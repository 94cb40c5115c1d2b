package cuda

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/internal/gpu"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// Broadcast is [engine.Broadcast] on s.
func Broadcast[T engine.Number](ctx context.Context, c *engine.Comm, buf Slice[T], root int, s *Stream) error {
	return s.collective(ctx, call.Of(c), call.Spec{Verb: call.Broadcast, Root: root}, buf.extent(), Slice[T]{}.extent())
}

// AllReduce is [engine.AllReduce] on s.
func AllReduce[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], op engine.Op, s *Stream) error {
	return s.collective(ctx, call.Of(c), call.Spec{Verb: call.AllReduce, Op: elem.Op(op)}, dst.extent(), src.extent())
}

// Reduce is [engine.Reduce] on s.
func Reduce[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], op engine.Op, root int, s *Stream) error {
	return s.collective(ctx, call.Of(c), call.Spec{Verb: call.Reduce, Op: elem.Op(op), Root: root}, dst.extent(), src.extent())
}

// ReduceScatter is [engine.ReduceScatter] on s.
func ReduceScatter[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], op engine.Op, s *Stream) error {
	return s.collective(ctx, call.Of(c), call.Spec{Verb: call.ReduceScatter, Op: elem.Op(op)}, dst.extent(), src.extent())
}

// AllGather is [engine.AllGather] on s.
func AllGather[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], s *Stream) error {
	return s.collective(ctx, call.Of(c), call.Spec{Verb: call.AllGather}, dst.extent(), src.extent())
}

// Gather is [engine.Gather] on s.
func Gather[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], root int, s *Stream) error {
	return s.collective(ctx, call.Of(c), call.Spec{Verb: call.Gather, Root: root}, dst.extent(), src.extent())
}

// Scatter is [engine.Scatter] on s.
func Scatter[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], root int, s *Stream) error {
	return s.collective(ctx, call.Of(c), call.Spec{Verb: call.Scatter, Root: root}, dst.extent(), src.extent())
}

// AllToAll is [engine.AllToAll] on s.
func AllToAll[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], s *Stream) error {
	return s.collective(ctx, call.Of(c), call.Spec{Verb: call.AllToAll}, dst.extent(), src.extent())
}

// AllGatherV is [engine.AllGatherV] on s.
func AllGatherV[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], recv engine.Blocks, s *Stream) error {
	return s.collective(ctx, call.Of(c), call.Spec{Verb: call.AllGatherV, Recv: call.Blocks(recv)}, dst.extent(), src.extent())
}

// GatherV is [engine.GatherV] on s.
func GatherV[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], recv engine.Blocks, root int, s *Stream) error {
	return s.collective(ctx, call.Of(c), call.Spec{Verb: call.GatherV, Recv: call.Blocks(recv), Root: root}, dst.extent(), src.extent())
}

// ScatterV is [engine.ScatterV] on s.
func ScatterV[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], send engine.Blocks, root int, s *Stream) error {
	return s.collective(ctx, call.Of(c), call.Spec{Verb: call.ScatterV, Send: call.Blocks(send), Root: root}, dst.extent(), src.extent())
}

// AllToAllV is [engine.AllToAllV] on s.
func AllToAllV[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], recv, send engine.Blocks, s *Stream) error {
	spec := call.Spec{Verb: call.AllToAllV, Recv: call.Blocks(recv), Send: call.Blocks(send)}
	return s.collective(ctx, call.Of(c), spec, dst.extent(), src.extent())
}

// ReduceScatterV is [engine.ReduceScatterV] on s.
func ReduceScatterV[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], counts []int, op engine.Op, s *Stream) error {
	spec := call.Spec{Verb: call.ReduceScatterV, Send: call.Blocks{Counts: counts}, Op: elem.Op(op)}
	return s.collective(ctx, call.Of(c), spec, dst.extent(), src.extent())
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

func (s *Stream) collective(ctx context.Context, port call.Port, spec call.Spec, dst, src extent) error {
	spec = onDevice(spec, dst, src)
	spec.Send, spec.Recv = cloneBlocks(spec.Send), cloneBlocks(spec.Recv)
	h := s.newHolder()
	c := &gpu.Call{Spec: spec, Card: h.card, Dst: h.hold("dst", dst), Src: h.hold("src", src)}
	if spec.Verb == call.Broadcast {
		c.Src = c.Dst
	}
	group, err := s.begin(port, h)
	if err != nil {
		return h.release(port.Refuse(spec, err))
	}
	compose, err := port.Reserve(ctx, spec)
	if err != nil {
		s.mu.Unlock()
		return h.release(err)
	}
	c.Stream = s.handle
	live, stop := whileAlive(ctx, port)
	play := sync.OnceValue(func() error {
		return compose(func(_ context.Context, inner call.Runner) error {
			if err := cmp.Or(ctx.Err(), port.Alive().Err()); err != nil {
				return err
			}
			return blameCounts(group.Collective(live, inner, c))
		})
	})
	keepQueued := func() bool { return true }
	if len(s.queue) > 0 {
		// A call that has failed gives up its place in the communicator at once,
		// however long the stream takes to get to it.
		keepQueued = context.AfterFunc(live, func() { _ = play() })
	}
	return s.pushAndUnlock(ctx.Done(), func() error {
		defer stop()
		keepQueued()
		return h.release(play())
	})
}

// whileAlive returns a context that also ends when the communicator fails.
func whileAlive(ctx context.Context, port call.Port) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	detach := context.AfterFunc(port.Alive(), cancel)
	return ctx, func() {
		detach()
		cancel()
	}
}

func blameCounts(err error) error {
	if counts, ok := errors.AsType[*gpu.CountError](err); ok {
		return &engine.OpError{Ranks: []int{counts.From, counts.To}, Err: fmt.Errorf("%w: %w", engine.ErrMismatch, err)}
	}
	return err
}

// begin locks s for a communication call, unless something rules the call out.
func (s *Stream) begin(port call.Port, h *holder) (*gpu.Group, error) {
	if h.err != nil {
		return nil, h.err
	}
	group, err := gpu.GroupOf(port)
	if err != nil {
		return nil, err
	}
	return group, s.lock()
}
