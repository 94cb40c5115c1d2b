package conformance

import (
	"context"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// arguments are what one rank passes to a collective.
type arguments struct {
	verb       call.Verb
	dst, src   []byte // Broadcast's buffer is dst
	recv, send engine.Blocks
	op         engine.Op
	root       int
}

func run[T engine.Number](ctx context.Context, c *engine.Comm, a *arguments) error {
	dst, src := elem.Slice[T](a.dst), elem.Slice[T](a.src)
	switch a.verb {
	case call.Broadcast:
		return engine.Broadcast(ctx, c, dst, a.root)
	case call.Reduce:
		return engine.Reduce(ctx, c, dst, src, a.op, a.root)
	case call.AllReduce:
		return engine.AllReduce(ctx, c, dst, src, a.op)
	case call.ReduceScatter:
		return engine.ReduceScatter(ctx, c, dst, src, a.op)
	case call.Gather:
		return engine.Gather(ctx, c, dst, src, a.root)
	case call.AllGather:
		return engine.AllGather(ctx, c, dst, src)
	case call.Scatter:
		return engine.Scatter(ctx, c, dst, src, a.root)
	case call.AllToAll:
		return engine.AllToAll(ctx, c, dst, src)
	case call.GatherV:
		return engine.GatherV(ctx, c, dst, src, a.recv, a.root)
	case call.AllGatherV:
		return engine.AllGatherV(ctx, c, dst, src, a.recv)
	case call.ScatterV:
		return engine.ScatterV(ctx, c, dst, src, a.send, a.root)
	case call.AllToAllV:
		return engine.AllToAllV(ctx, c, dst, src, a.recv, a.send)
	case call.ReduceScatterV:
		return engine.ReduceScatterV(ctx, c, dst, src, a.send.Counts, a.op)
	default:
		return c.Barrier(ctx)
	}
}

func start[T engine.Number](ctx context.Context, c *engine.Comm, a *arguments) *async.Request {
	dst, src := elem.Slice[T](a.dst), elem.Slice[T](a.src)
	switch a.verb {
	case call.Broadcast:
		return engine.IBroadcast(ctx, c, dst, a.root)
	case call.Reduce:
		return engine.IReduce(ctx, c, dst, src, a.op, a.root)
	case call.AllReduce:
		return engine.IAllReduce(ctx, c, dst, src, a.op)
	case call.ReduceScatter:
		return engine.IReduceScatter(ctx, c, dst, src, a.op)
	case call.Gather:
		return engine.IGather(ctx, c, dst, src, a.root)
	case call.AllGather:
		return engine.IAllGather(ctx, c, dst, src)
	case call.Scatter:
		return engine.IScatter(ctx, c, dst, src, a.root)
	case call.AllToAll:
		return engine.IAllToAll(ctx, c, dst, src)
	case call.GatherV:
		return engine.IGatherV(ctx, c, dst, src, a.recv, a.root)
	case call.AllGatherV:
		return engine.IAllGatherV(ctx, c, dst, src, a.recv)
	case call.ScatterV:
		return engine.IScatterV(ctx, c, dst, src, a.send, a.root)
	case call.AllToAllV:
		return engine.IAllToAllV(ctx, c, dst, src, a.recv, a.send)
	case call.ReduceScatterV:
		return engine.IReduceScatterV(ctx, c, dst, src, a.send.Counts, a.op)
	default:
		return c.IBarrier(ctx)
	}
}
