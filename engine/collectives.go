package engine

import (
	"context"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// fill describes a call on two slices in s, and returns s.
func fill[T Number](s *call.Spec, dst, src []T) *call.Spec {
	s.Dst, s.Src = elem.Bytes(dst), elem.Bytes(src)
	s.Type = elem.TypeOf[T]()
	return s
}

// Barrier returns once every rank has called it.
func (c *Comm) Barrier(ctx context.Context) error {
	return c.core().Call(ctx, &call.Spec{Verb: call.Barrier}, nil)
}

// Broadcast copies the root's buf into every other rank's.
func Broadcast[T Number](ctx context.Context, c *Comm, buf []T, root int) error {
	return c.core().Call(ctx, fill(&call.Spec{Verb: call.Broadcast, Root: root}, buf, nil), nil)
}

// Reduce combines the ranks' src, element by element, into the root's dst. With
// dst == src it is in place.
func Reduce[T Number](ctx context.Context, c *Comm, dst, src []T, op Op, root int) error {
	return c.core().Call(ctx, fill(&call.Spec{Verb: call.Reduce, Op: elem.Op(op), Root: root}, dst, src), nil)
}

// AllReduce combines the ranks' src, element by element, into every dst. With
// dst == src it is in place.
func AllReduce[T Number](ctx context.Context, c *Comm, dst, src []T, op Op) error {
	return c.core().Call(ctx, fill(&call.Spec{Verb: call.AllReduce, Op: elem.Op(op)}, dst, src), nil)
}

// Scan combines the src of ranks 0…r, element by element, into rank r's dst. Avg
// divides by r+1. With dst == src it is in place.
func Scan[T Number](ctx context.Context, c *Comm, dst, src []T, op Op) error {
	return c.core().Call(ctx, fill(&call.Spec{Verb: call.Scan, Op: elem.Op(op)}, dst, src), nil)
}

// ExScan is Scan without the rank's own src: rank r gets the reduction of ranks 0…r−1.
// Rank 0's dst is left alone, and may be nil.
func ExScan[T Number](ctx context.Context, c *Comm, dst, src []T, op Op) error {
	return c.core().Call(ctx, fill(&call.Spec{Verb: call.ExScan, Op: elem.Op(op)}, dst, src), nil)
}

// ReduceScatter combines the ranks' src, and leaves block i of the result in rank
// i's dst. It is in place when dst is this rank's block of src.
func ReduceScatter[T Number](ctx context.Context, c *Comm, dst, src []T, op Op) error {
	return c.core().Call(ctx, fill(&call.Spec{Verb: call.ReduceScatter, Op: elem.Op(op)}, dst, src), nil)
}

// Gather puts rank i's src in block i of the root's dst. It is in place when the
// root's src is its block of dst.
func Gather[T Number](ctx context.Context, c *Comm, dst, src []T, root int) error {
	return c.core().Call(ctx, fill(&call.Spec{Verb: call.Gather, Root: root}, dst, src), nil)
}

// AllGather puts rank i's src in block i of every dst. It is in place when src is
// this rank's block of dst.
func AllGather[T Number](ctx context.Context, c *Comm, dst, src []T) error {
	return c.core().Call(ctx, fill(&call.Spec{Verb: call.AllGather}, dst, src), nil)
}

// Scatter puts block i of the root's src in rank i's dst. It is in place when the
// root's dst is its block of src.
func Scatter[T Number](ctx context.Context, c *Comm, dst, src []T, root int) error {
	return c.core().Call(ctx, fill(&call.Spec{Verb: call.Scatter, Root: root}, dst, src), nil)
}

// AllToAll puts block j of rank i's src in block i of rank j's dst. With
// dst == src it is in place.
func AllToAll[T Number](ctx context.Context, c *Comm, dst, src []T) error {
	return c.core().Call(ctx, fill(&call.Spec{Verb: call.AllToAll}, dst, src), nil)
}

// GatherV is Gather with blocks of any length. Only the root needs recv.
func GatherV[T Number](ctx context.Context, c *Comm, dst, src []T, recv Blocks, root int) error {
	return c.core().Call(ctx, fill(&call.Spec{Verb: call.GatherV, Root: root, Recv: call.Blocks(recv)}, dst, src), nil)
}

// AllGatherV is AllGather with blocks of any length. All ranks pass the same
// counts; their offsets may differ.
func AllGatherV[T Number](ctx context.Context, c *Comm, dst, src []T, recv Blocks) error {
	return c.core().Call(ctx, fill(&call.Spec{Verb: call.AllGatherV, Recv: call.Blocks(recv)}, dst, src), nil)
}

// ScatterV is Scatter with blocks of any length. Only the root needs send.
func ScatterV[T Number](ctx context.Context, c *Comm, dst, src []T, send Blocks, root int) error {
	return c.core().Call(ctx, fill(&call.Spec{Verb: call.ScatterV, Root: root, Send: call.Blocks(send)}, dst, src), nil)
}

// AllToAllV is AllToAll with blocks of any length. Rank i's send count for j must
// equal j's receive count for i. It has no form in place.
func AllToAllV[T Number](ctx context.Context, c *Comm, dst, src []T, recv, send Blocks) error {
	return c.core().Call(ctx, fill(&call.Spec{Verb: call.AllToAllV, Recv: call.Blocks(recv), Send: call.Blocks(send)}, dst, src), nil)
}

// ReduceScatterV is ReduceScatter with packed blocks of any length. All ranks
// pass the same counts.
func ReduceScatterV[T Number](ctx context.Context, c *Comm, dst, src []T, counts []int, op Op) error {
	return c.core().Call(ctx, fill(&call.Spec{Verb: call.ReduceScatterV, Op: elem.Op(op), Send: call.Blocks{Counts: counts}}, dst, src), nil)
}
