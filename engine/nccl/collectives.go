package nccl

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu"
	"github.com/lbcomm/lbcomm/internal/gpu/libnccl"
)

func (b *backend) Collective(ctx context.Context, inner call.Runner, c *gpu.Call) error {
	if len(b.info.Members) == 1 || !gpu.HasKernel(c.Spec.Type, c.Spec.Op) {
		return b.builtin.Collective(ctx, inner, c)
	}
	ctx, stop := gpu.Either(ctx, c.Alive)
	defer stop()
	// Nobody may hold its turn while it waits for a late rank.
	if err := barrier(ctx, inner); err != nil || c.Layout.Longest == 0 {
		return err
	}
	if err := b.takeTurns(ctx, inner); err != nil {
		return err
	}
	err := b.carry(ctx, inner, c)
	b.turn.end()
	if err != nil {
		return err
	}
	// A kernel can end before its data has left the host, and Close would drop that.
	return barrier(ctx, inner)
}

func barrier(ctx context.Context, inner call.Runner) error {
	_, err := inner.Run(ctx, call.Spec{Verb: call.Barrier})
	return err
}

// takeTurns returns once all ranks have their turns. If one is busy, the others
// give theirs up again, as its call may need them.
func (b *backend) takeTurns(ctx context.Context, inner call.Runner) error {
	const shortestPause, longestPause = 50 * time.Microsecond, 2 * time.Millisecond
	for pause := shortestPause; ; pause = min(2*pause, longestPause) {
		have := []byte{0}
		select {
		case b.turn <- struct{}{}:
			have[0] = 1
		default:
		}
		all := []byte{0}
		_, err := inner.Run(ctx, call.Spec{Verb: call.AllReduce, Type: elem.Uint8, Op: elem.And, Dst: all, Src: have})
		if err == nil && all[0] == 1 {
			return nil
		}
		if have[0] == 1 {
			b.turn.end()
		}
		if err != nil {
			return err
		}
		// All ranks must try at about the same time, and not in step with a rival.
		if b.info.Rank == 0 {
			time.Sleep(rand.N(pause))
		}
		if err := barrier(ctx, inner); err != nil {
			return err
		}
	}
}

func (b *backend) carry(ctx context.Context, inner call.Runner, c *gpu.Call) (err error) {
	rank, ranks := b.info.Rank, len(b.info.Members)
	if b.all == nil {
		id := make([]libnccl.ID, 1)
		if rank == 0 {
			if id[0], err = newID(c.GPU); err != nil {
				return err
			}
		}
		if _, err := inner.Run(ctx, call.Spec{Verb: call.Broadcast, Type: elem.Uint8, Dst: elem.Bytes(id)}); err != nil {
			return err
		}
		if b.all, err = join(ctx, c.GPU, id[0], rank, ranks); err != nil {
			return err
		}
	}
	p := &plan{Call: c, link: b.all, rank: rank, ranks: ranks}
	work := p.move
	if c.Spec.Verb.Reduces() {
		if !b.reducesItself(&c.Spec) {
			return p.reduceByKernel(ctx)
		}
		work = p.reduce
	}
	return b.all.run(ctx, c.GPU, c.Stream, func() error { return work(ctx) })
}

// reducesItself reports whether NCCL's own reduction keeps the number rules.
func (b *backend) reducesItself(s *call.Spec) bool {
	t := gpu.Component(s.Type)
	switch {
	case s.Verb == call.ReduceScatterV:
		return false
	case t.IsInteger():
		return libnccl.Reduces(t, s.Op)
	default:
		return !b.info.Reproducible && (s.Op == elem.Sum || s.Op == elem.Avg) && libnccl.Reduces(t, elem.Sum)
	}
}

// plan turns a rank's part in a call into work on its stream.
type plan struct {
	*gpu.Call
	link        *link
	rank, ranks int
}

func (p *plan) native(t elem.Type, op elem.Op) libnccl.Op {
	return libnccl.Op{Verb: p.Spec.Verb, Dst: p.Dst.Ptr, Src: p.Src.Ptr, Count: p.Layout.Longest / t.Size(), Type: t, Op: op, Peer: p.Spec.Root}
}

// reduce divides a sum itself, as NCCL's average multiplies by a rounded 1/n.
func (p *plan) reduce(ctx context.Context) error {
	t := gpu.Component(p.Spec.Type)
	if p.Spec.Op != elem.Avg {
		return p.link.queue(ctx, p.Stream, p.native(t, p.Spec.Op))
	}
	result := p.Layout.Received(p.rank, p.rank)
	if err := p.link.queue(ctx, p.Stream, p.native(t, elem.Sum)); err != nil || result.Len == 0 {
		return err
	}
	return p.GPU.Divide(t, p.Dst.Ptr, result.Len, p.ranks, p.Stream)
}

func (p *plan) move(ctx context.Context) error {
	if p.Spec.Verb == call.Broadcast || p.Spec.Verb == call.AllGather {
		return p.link.queue(ctx, p.Stream, p.native(elem.Uint8, elem.NoOp))
	}
	return p.exchange(ctx,
		func(to int) block { return blockOf(p.Src, p.Layout.Sent(p.rank, to)) },
		func(from int) block { return blockOf(p.Dst, p.Layout.Received(from, p.rank)) })
}

// block is some bytes of device memory.
type block struct {
	ptr   driver.Ptr
	bytes int
}

func blockOf(b gpu.Buffer, s gpu.Span) block { return block{b.At(s.Offset), s.Len} }

// window returns at most n bytes of b, from start on.
func (b block) window(start, n int) block {
	return block{b.ptr + driver.Ptr(start), max(0, min(n, b.bytes-start))}
}

// exchange queues a block to and from every rank.
func (p *plan) exchange(ctx context.Context, sent, received func(peer int) block) error {
	var ops []libnccl.Op
	for peer := range p.ranks {
		out, in := sent(peer), received(peer)
		if peer == p.rank {
			if out.bytes > 0 && out.ptr != in.ptr {
				if err := p.GPU.Copy(in.ptr, out.ptr, out.bytes, p.Stream); err != nil {
					return err
				}
			}
			continue
		}
		if out.bytes > 0 {
			ops = append(ops, libnccl.Op{Verb: call.Send, Src: out.ptr, Count: out.bytes, Type: elem.Uint8, Peer: peer})
		}
		if in.bytes > 0 {
			ops = append(ops, libnccl.Op{Verb: call.Recv, Dst: in.ptr, Count: in.bytes, Type: elem.Uint8, Peer: peer})
		}
	}
	return p.link.queue(ctx, p.Stream, ops...)
}

// scratchBytes bounds the memory of reduceByKernel.
var scratchBytes = 128 << 20

// reduceByKernel gives each rank a segment to reduce in the order of the ranks.
// It then passes its result on, unless the verb scatters.
func (p *plan) reduceByKernel(ctx context.Context) error {
	const align = 16 // for the kernel's vectors
	scatters := p.Spec.Verb == call.ReduceScatter || p.Spec.Verb == call.ReduceScatterV
	longest := p.Layout.Longest
	if !scatters {
		longest = ((longest+p.ranks-1)/p.ranks + align - 1) &^ (align - 1)
	}
	input := func(owner int) block {
		if scatters {
			return blockOf(p.Src, p.Layout.Sent(p.rank, owner))
		}
		return block{p.Src.Ptr, p.Src.Len}.window(owner*longest, longest)
	}
	// output is empty on a rank that does not get the result.
	output := func(owner int) block {
		whole := blockOf(p.Dst, p.Layout.Received(p.rank, p.rank))
		if scatters {
			return whole
		}
		return whole.window(owner*longest, longest)
	}
	pitch := (min(longest, scratchBytes/p.ranks) + align - 1) &^ (align - 1)

	round := func(rows gpu.Buffer, start int) error {
		own := input(p.rank).window(start, pitch).bytes
		err := p.exchange(ctx,
			func(to int) block { return input(to).window(start, pitch) },
			func(from int) block { return block{rows.At(from * pitch), own} })
		if err != nil {
			return err
		}
		result := output(p.rank).window(start, pitch)
		if result.bytes == 0 {
			result = block{rows.Ptr, own}
		}
		if own > 0 {
			err = p.GPU.CombineRows(p.Spec.Type, p.Spec.Op, result.ptr, rows.Ptr, own, pitch, p.ranks, p.Stream)
		}
		if err != nil || scatters {
			return err
		}
		return p.exchange(ctx,
			func(to int) block { return result.window(0, p.Layout.Sent(p.rank, to).Len) },
			func(from int) block { return output(from).window(start, pitch) })
	}
	return p.GPU.WithScratch(p.ranks*pitch, func(rows gpu.Buffer) error {
		return p.link.run(ctx, p.GPU, p.Stream, func() (err error) {
			for start := 0; start < longest && err == nil; start += pitch {
				err = round(rows, start)
			}
			return err
		})
	})
}
