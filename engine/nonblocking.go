package engine

import (
	"context"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// IBarrier starts a Barrier.
func (c *Comm) IBarrier(ctx context.Context) *async.Request {
	return c.core().Start(ctx, &call.Spec{Verb: call.Barrier}, nil)
}

// IBroadcast starts a Broadcast.
func IBroadcast[T Number](ctx context.Context, c *Comm, buf []T, root int) *async.Request {
	return c.core().Start(ctx, fill(&call.Spec{Verb: call.Broadcast, Root: root}, buf, nil), nil)
}

// IReduce starts a Reduce.
func IReduce[T Number](ctx context.Context, c *Comm, dst, src []T, op Op, root int) *async.Request {
	return c.core().Start(ctx, fill(&call.Spec{Verb: call.Reduce, Op: elem.Op(op), Root: root}, dst, src), nil)
}

// IAllReduce starts an AllReduce.
func IAllReduce[T Number](ctx context.Context, c *Comm, dst, src []T, op Op) *async.Request {
	return c.core().Start(ctx, fill(&call.Spec{Verb: call.AllReduce, Op: elem.Op(op)}, dst, src), nil)
}

// IScan starts a Scan.
func IScan[T Number](ctx context.Context, c *Comm, dst, src []T, op Op) *async.Request {
	return c.core().Start(ctx, fill(&call.Spec{Verb: call.Scan, Op: elem.Op(op)}, dst, src), nil)
}

// IExScan starts an ExScan.
func IExScan[T Number](ctx context.Context, c *Comm, dst, src []T, op Op) *async.Request {
	return c.core().Start(ctx, fill(&call.Spec{Verb: call.ExScan, Op: elem.Op(op)}, dst, src), nil)
}

// IReduceScatter starts a ReduceScatter.
func IReduceScatter[T Number](ctx context.Context, c *Comm, dst, src []T, op Op) *async.Request {
	return c.core().Start(ctx, fill(&call.Spec{Verb: call.ReduceScatter, Op: elem.Op(op)}, dst, src), nil)
}

// IGather starts a Gather.
func IGather[T Number](ctx context.Context, c *Comm, dst, src []T, root int) *async.Request {
	return c.core().Start(ctx, fill(&call.Spec{Verb: call.Gather, Root: root}, dst, src), nil)
}

// IAllGather starts an AllGather.
func IAllGather[T Number](ctx context.Context, c *Comm, dst, src []T) *async.Request {
	return c.core().Start(ctx, fill(&call.Spec{Verb: call.AllGather}, dst, src), nil)
}

// IScatter starts a Scatter.
func IScatter[T Number](ctx context.Context, c *Comm, dst, src []T, root int) *async.Request {
	return c.core().Start(ctx, fill(&call.Spec{Verb: call.Scatter, Root: root}, dst, src), nil)
}

// IAllToAll starts an AllToAll.
func IAllToAll[T Number](ctx context.Context, c *Comm, dst, src []T) *async.Request {
	return c.core().Start(ctx, fill(&call.Spec{Verb: call.AllToAll}, dst, src), nil)
}

// IGatherV starts a GatherV.
func IGatherV[T Number](ctx context.Context, c *Comm, dst, src []T, recv Blocks, root int) *async.Request {
	return c.core().Start(ctx, fill(&call.Spec{Verb: call.GatherV, Root: root, Recv: call.Blocks(recv)}, dst, src), nil)
}

// IAllGatherV starts an AllGatherV.
func IAllGatherV[T Number](ctx context.Context, c *Comm, dst, src []T, recv Blocks) *async.Request {
	return c.core().Start(ctx, fill(&call.Spec{Verb: call.AllGatherV, Recv: call.Blocks(recv)}, dst, src), nil)
}

// IScatterV starts a ScatterV.
func IScatterV[T Number](ctx context.Context, c *Comm, dst, src []T, send Blocks, root int) *async.Request {
	return c.core().Start(ctx, fill(&call.Spec{Verb: call.ScatterV, Root: root, Send: call.Blocks(send)}, dst, src), nil)
}

// IAllToAllV starts an AllToAllV.
func IAllToAllV[T Number](ctx context.Context, c *Comm, dst, src []T, recv, send Blocks) *async.Request {
	return c.core().Start(ctx, fill(&call.Spec{Verb: call.AllToAllV, Recv: call.Blocks(recv), Send: call.Blocks(send)}, dst, src), nil)
}

// IReduceScatterV starts a ReduceScatterV.
func IReduceScatterV[T Number](ctx context.Context, c *Comm, dst, src []T, counts []int, op Op) *async.Request {
	return c.core().Start(ctx, fill(&call.Spec{Verb: call.ReduceScatterV, Op: elem.Op(op), Send: call.Blocks{Counts: counts}}, dst, src), nil)
}
