package measure

import (
	"context"
	"slices"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/elem"
)

const (
	dataTag = iota
	ackTag
)

// hostMemory is Go's heap, or with shared set, engine.Alloc.
type hostMemory[T engine.Number] struct {
	comm   *engine.Comm
	shared bool
}

func (m hostMemory[T]) Alloc(n int) ([]T, error) {
	if m.shared {
		return engine.Alloc[T](m.comm, n)
	}
	// Go starts an object this large on a page, where other benchmarks' buffers start too.
	const large = 32 << 10
	return make([]T, n, max(n, large/elem.TypeOf[T]().Size())), nil
}

func (m hostMemory[T]) Free(b []T) error {
	if m.shared {
		return engine.Free(m.comm, b)
	}
	return nil
}

func (hostMemory[T]) Slice(b []T, i, j int) []T         { return b[i:j] }
func (hostMemory[T]) Write(b []T, fill func([]T)) error { fill(b); return nil }
func (hostMemory[T]) Read(b []T, look func([]T)) error  { look(b); return nil }
func (hostMemory[T]) Wait(context.Context) error        { return nil }

func (m hostMemory[T]) Bind(ctx context.Context, t trial, dst, src []T) func() error {
	c, op, root, even := m.comm, t.op, t.rootRank, t.evenBlocks()
	next, previous := t.neighbours()
	send := func(b []T, to int) error { return engine.Send(ctx, c, b, to, dataTag) }
	recv := func(b []T, from int) error { return dropStatus(engine.Recv(ctx, c, b, from, dataTag)) }
	requests := make([]*async.Request, window)
	return map[string]func() error{
		"allreduce":      func() error { return engine.AllReduce(ctx, c, dst, src, op) },
		"reduce":         func() error { return engine.Reduce(ctx, c, dst, src, op, root) },
		"broadcast":      func() error { return engine.Broadcast(ctx, c, dst, root) },
		"reducescatter":  func() error { return engine.ReduceScatter(ctx, c, dst, src, op) },
		"reducescatterv": func() error { return engine.ReduceScatterV(ctx, c, dst, src, even.Counts, op) },
		"allgather":      func() error { return engine.AllGather(ctx, c, dst, src) },
		"allgatherv":     func() error { return engine.AllGatherV(ctx, c, dst, src, even) },
		"gather":         func() error { return engine.Gather(ctx, c, dst, src, root) },
		"gatherv":        func() error { return engine.GatherV(ctx, c, dst, src, even, root) },
		"scatter":        func() error { return engine.Scatter(ctx, c, dst, src, root) },
		"scatterv":       func() error { return engine.ScatterV(ctx, c, dst, src, even, root) },
		"alltoall":       func() error { return engine.AllToAll(ctx, c, dst, src) },
		"alltoallv":      func() error { return engine.AllToAllV(ctx, c, dst, src, even, even) },
		"barrier":        func() error { return c.Barrier(ctx) },
		"sendrecv": func() error {
			return dropStatus(engine.SendRecv(ctx, c, dst, src, previous, dataTag, next, dataTag))
		},
		"pingpong": pingPong(t.rank, dst, src, send, recv),
		"bandwidth": acknowledged(ctx, c, func() error {
			for i := range requests {
				if t.rank == 0 {
					requests[i] = engine.ISend(ctx, c, src, 1, dataTag)
				} else {
					requests[i] = engine.IRecv(ctx, c, dst, 0, dataTag, nil)
				}
			}
			return async.WaitAll(requests...)
		}),
	}[t.name]
}

func (t trial) evenBlocks() engine.Blocks {
	return engine.Blocks{Counts: slices.Repeat([]int{t.block()}, t.ranks)}
}

func (t trial) neighbours() (next, previous int) {
	return (t.rank + 1) % t.ranks, (t.rank + t.ranks - 1) % t.ranks
}

func dropStatus(_ engine.Status, err error) error { return err }

// pingPong returns a round trip, in which rank 1 sends back what it received.
func pingPong[B any](rank int, dst, src B, send, recv func(buffer B, peer int) error) func() error {
	first, buffer, second := send, src, recv
	if rank == 1 {
		first, buffer, second = recv, dst, send
	}
	return func() error {
		if rank > 1 {
			return nil
		}
		if err := first(buffer, 1-rank); err != nil {
			return err
		}
		return second(dst, 1-rank)
	}
}

// acknowledged returns a call that runs transfer on ranks 0 and 1, and ends when rank 1 says it has.
func acknowledged(ctx context.Context, c *engine.Comm, transfer func() error) func() error {
	return func() error {
		if c.Rank() > 1 {
			return nil
		}
		if err := transfer(); err != nil {
			return err
		}
		if c.Rank() == 1 {
			return engine.Send[byte](ctx, c, nil, 0, ackTag)
		}
		return dropStatus(engine.Recv[byte](ctx, c, nil, 1, ackTag))
	}
}
