package conformance

import (
	"context"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// Arguments are what one rank passes to a collective.
type Arguments struct {
	Verb       call.Verb
	Dst, Src   []byte // Broadcast's buffer is Dst
	Recv, Send engine.Blocks
	Op         engine.Op
	Root       int
}

// Call makes the blocking call, on elements of type T.
func Call[T engine.Number](ctx context.Context, c *engine.Comm, a *Arguments) error {
	dst, src := elem.Slice[T](a.Dst), elem.Slice[T](a.Src)
	switch a.Verb {
	case call.Broadcast:
		return engine.Broadcast(ctx, c, dst, a.Root)
	case call.Reduce:
		return engine.Reduce(ctx, c, dst, src, a.Op, a.Root)
	case call.AllReduce:
		return engine.AllReduce(ctx, c, dst, src, a.Op)
	case call.Scan:
		return engine.Scan(ctx, c, dst, src, a.Op)
	case call.ExScan:
		return engine.ExScan(ctx, c, dst, src, a.Op)
	case call.ReduceScatter:
		return engine.ReduceScatter(ctx, c, dst, src, a.Op)
	case call.Gather:
		return engine.Gather(ctx, c, dst, src, a.Root)
	case call.AllGather:
		return engine.AllGather(ctx, c, dst, src)
	case call.Scatter:
		return engine.Scatter(ctx, c, dst, src, a.Root)
	case call.AllToAll:
		return engine.AllToAll(ctx, c, dst, src)
	case call.GatherV:
		return engine.GatherV(ctx, c, dst, src, a.Recv, a.Root)
	case call.AllGatherV:
		return engine.AllGatherV(ctx, c, dst, src, a.Recv)
	case call.ScatterV:
		return engine.ScatterV(ctx, c, dst, src, a.Send, a.Root)
	case call.AllToAllV:
		return engine.AllToAllV(ctx, c, dst, src, a.Recv, a.Send)
	case call.ReduceScatterV:
		return engine.ReduceScatterV(ctx, c, dst, src, a.Send.Counts, a.Op)
	default:
		return c.Barrier(ctx)
	}
}

// Start is Call through the I form.
func Start[T engine.Number](ctx context.Context, c *engine.Comm, a *Arguments) *async.Request {
	dst, src := elem.Slice[T](a.Dst), elem.Slice[T](a.Src)
	switch a.Verb {
	case call.Broadcast:
		return engine.IBroadcast(ctx, c, dst, a.Root)
	case call.Reduce:
		return engine.IReduce(ctx, c, dst, src, a.Op, a.Root)
	case call.AllReduce:
		return engine.IAllReduce(ctx, c, dst, src, a.Op)
	case call.Scan:
		return engine.IScan(ctx, c, dst, src, a.Op)
	case call.ExScan:
		return engine.IExScan(ctx, c, dst, src, a.Op)
	case call.ReduceScatter:
		return engine.IReduceScatter(ctx, c, dst, src, a.Op)
	case call.Gather:
		return engine.IGather(ctx, c, dst, src, a.Root)
	case call.AllGather:
		return engine.IAllGather(ctx, c, dst, src)
	case call.Scatter:
		return engine.IScatter(ctx, c, dst, src, a.Root)
	case call.AllToAll:
		return engine.IAllToAll(ctx, c, dst, src)
	case call.GatherV:
		return engine.IGatherV(ctx, c, dst, src, a.Recv, a.Root)
	case call.AllGatherV:
		return engine.IAllGatherV(ctx, c, dst, src, a.Recv)
	case call.ScatterV:
		return engine.IScatterV(ctx, c, dst, src, a.Send, a.Root)
	case call.AllToAllV:
		return engine.IAllToAllV(ctx, c, dst, src, a.Recv, a.Send)
	case call.ReduceScatterV:
		return engine.IReduceScatterV(ctx, c, dst, src, a.Send.Counts, a.Op)
	default:
		return c.IBarrier(ctx)
	}
}
