package cuda

import (
	"context"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// Broadcast is [engine.Broadcast] on s.
func Broadcast[T engine.Number](ctx context.Context, c *engine.Comm, buf Slice[T], root int, s *Stream) error {
	return s.internal().Collective(ctx, (*comm.Comm)(c), call.Spec{Verb: call.Broadcast, Root: root}, buf.extent(), Slice[T]{}.extent())
}

// AllReduce is [engine.AllReduce] on s.
func AllReduce[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], op engine.Op, s *Stream) error {
	return s.internal().Collective(ctx, (*comm.Comm)(c), call.Spec{Verb: call.AllReduce, Op: elem.Op(op)}, dst.extent(), src.extent())
}

// Reduce is [engine.Reduce] on s.
func Reduce[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], op engine.Op, root int, s *Stream) error {
	return s.internal().Collective(ctx, (*comm.Comm)(c), call.Spec{Verb: call.Reduce, Op: elem.Op(op), Root: root}, dst.extent(), src.extent())
}

// ReduceScatter is [engine.ReduceScatter] on s.
func ReduceScatter[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], op engine.Op, s *Stream) error {
	return s.internal().Collective(ctx, (*comm.Comm)(c), call.Spec{Verb: call.ReduceScatter, Op: elem.Op(op)}, dst.extent(), src.extent())
}

// AllGather is [engine.AllGather] on s.
func AllGather[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], s *Stream) error {
	return s.internal().Collective(ctx, (*comm.Comm)(c), call.Spec{Verb: call.AllGather}, dst.extent(), src.extent())
}

// Gather is [engine.Gather] on s.
func Gather[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], root int, s *Stream) error {
	return s.internal().Collective(ctx, (*comm.Comm)(c), call.Spec{Verb: call.Gather, Root: root}, dst.extent(), src.extent())
}

// Scatter is [engine.Scatter] on s.
func Scatter[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], root int, s *Stream) error {
	return s.internal().Collective(ctx, (*comm.Comm)(c), call.Spec{Verb: call.Scatter, Root: root}, dst.extent(), src.extent())
}

// AllToAll is [engine.AllToAll] on s.
func AllToAll[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], s *Stream) error {
	return s.internal().Collective(ctx, (*comm.Comm)(c), call.Spec{Verb: call.AllToAll}, dst.extent(), src.extent())
}

// AllGatherV is [engine.AllGatherV] on s.
func AllGatherV[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], recv engine.Blocks, s *Stream) error {
	return s.internal().Collective(ctx, (*comm.Comm)(c), call.Spec{Verb: call.AllGatherV, Recv: call.Blocks(recv)}, dst.extent(), src.extent())
}

// GatherV is [engine.GatherV] on s.
func GatherV[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], recv engine.Blocks, root int, s *Stream) error {
	return s.internal().Collective(ctx, (*comm.Comm)(c), call.Spec{Verb: call.GatherV, Recv: call.Blocks(recv), Root: root}, dst.extent(), src.extent())
}

// ScatterV is [engine.ScatterV] on s.
func ScatterV[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], send engine.Blocks, root int, s *Stream) error {
	return s.internal().Collective(ctx, (*comm.Comm)(c), call.Spec{Verb: call.ScatterV, Send: call.Blocks(send), Root: root}, dst.extent(), src.extent())
}

// AllToAllV is [engine.AllToAllV] on s.
func AllToAllV[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], recv, send engine.Blocks, s *Stream) error {
	spec := call.Spec{Verb: call.AllToAllV, Recv: call.Blocks(recv), Send: call.Blocks(send)}
	return s.internal().Collective(ctx, (*comm.Comm)(c), spec, dst.extent(), src.extent())
}

// ReduceScatterV is [engine.ReduceScatterV] on s.
func ReduceScatterV[T engine.Number](ctx context.Context, c *engine.Comm, dst, src Slice[T], counts []int, op engine.Op, s *Stream) error {
	spec := call.Spec{Verb: call.ReduceScatterV, Send: call.Blocks{Counts: counts}, Op: elem.Op(op)}
	return s.internal().Collective(ctx, (*comm.Comm)(c), spec, dst.extent(), src.extent())
}
