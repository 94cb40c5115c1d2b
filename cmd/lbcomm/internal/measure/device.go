package measure

import (
	"context"
	"errors"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/cuda"
)

// openStream returns a stream on this rank's GPU. The caller closes its Device.
func openStream(c *engine.Comm) (*cuda.Stream, error) {
	device, err := cuda.OpenFor(c)
	if err != nil {
		return nil, err
	}
	stream, err := device.NewStream()
	if err != nil {
		return nil, errors.Join(err, device.Close())
	}
	return stream, nil
}

// deviceMemory is the memory of a stream's GPU.
type deviceMemory[T engine.Number] struct {
	comm   *engine.Comm
	stream *cuda.Stream
}

func (m deviceMemory[T]) Alloc(n int) (cuda.Slice[T], error) {
	return cuda.Alloc[T](m.stream.Device(), n)
}
func (deviceMemory[T]) Free(b cuda.Slice[T]) error                    { return b.Free() }
func (deviceMemory[T]) Slice(b cuda.Slice[T], i, j int) cuda.Slice[T] { return b.Slice(i, j) }
func (m deviceMemory[T]) Wait(ctx context.Context) error              { return m.stream.Sync(ctx) }

func (m deviceMemory[T]) Write(b cuda.Slice[T], fill func([]T)) error {
	host := make([]T, b.Len())
	fill(host)
	return cuda.Upload(b, host, m.stream)
}

func (m deviceMemory[T]) Read(b cuda.Slice[T], look func([]T)) error {
	host := make([]T, b.Len())
	if err := cuda.Download(host, b, m.stream); err != nil {
		return err
	}
	look(host)
	return nil
}

func (m deviceMemory[T]) Bind(ctx context.Context, t trial, dst, src cuda.Slice[T]) func() error {
	c, s, op, root, even := m.comm, m.stream, t.op, t.rootRank, t.evenBlocks()
	next, previous := t.neighbours()
	send := func(b cuda.Slice[T], to int) error { return cuda.Send(ctx, c, b, to, dataTag, s) }
	recv := func(b cuda.Slice[T], from int) error { return dropStatus(cuda.Recv(ctx, c, b, from, dataTag, s)) }
	return map[string]func() error{
		"allreduce":      func() error { return cuda.AllReduce(ctx, c, dst, src, op, s) },
		"reduce":         func() error { return cuda.Reduce(ctx, c, dst, src, op, root, s) },
		"broadcast":      func() error { return cuda.Broadcast(ctx, c, dst, root, s) },
		"reducescatter":  func() error { return cuda.ReduceScatter(ctx, c, dst, src, op, s) },
		"reducescatterv": func() error { return cuda.ReduceScatterV(ctx, c, dst, src, even.Counts, op, s) },
		"allgather":      func() error { return cuda.AllGather(ctx, c, dst, src, s) },
		"allgatherv":     func() error { return cuda.AllGatherV(ctx, c, dst, src, even, s) },
		"gather":         func() error { return cuda.Gather(ctx, c, dst, src, root, s) },
		"gatherv":        func() error { return cuda.GatherV(ctx, c, dst, src, even, root, s) },
		"scatter":        func() error { return cuda.Scatter(ctx, c, dst, src, root, s) },
		"scatterv":       func() error { return cuda.ScatterV(ctx, c, dst, src, even, root, s) },
		"alltoall":       func() error { return cuda.AllToAll(ctx, c, dst, src, s) },
		"alltoallv":      func() error { return cuda.AllToAllV(ctx, c, dst, src, even, even, s) },
		"barrier":        func() error { return c.Barrier(ctx) },
		"sendrecv": func() error {
			return dropStatus(cuda.SendRecv(ctx, c, dst, src, previous, dataTag, next, dataTag, s))
		},
		"pingpong": pingPong(t.rank, dst, src, send, recv),
		"bandwidth": acknowledged(ctx, c, func() error {
			move, buffer := send, src
			if t.rank == 1 {
				move, buffer = recv, dst
			}
			for range window {
				if err := move(buffer, 1-t.rank); err != nil {
					return err
				}
			}
			return s.Sync(ctx)
		}),
	}[t.name]
}
