package nccl

import (
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/gpu"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
	"github.com/lbcomm/lbcomm/internal/gpu/libnccl"
)

// plan turns a rank's part in a call into steps.
type plan struct {
	*gpu.Call
	steps []step
}

// block is some bytes of device memory.
type block struct {
	ptr   driver.Ptr
	bytes int
}

func blockOf(b gpu.Buffer, s call.Span) block { return block{b.At(s.Offset), s.Len} }

func (p *plan) addLocal(f func() error) { p.steps = append(p.steps, step{local: f}) }

// addNative adds NCCL's own form of the verb.
func (p *plan) addNative(t elem.Type, op elem.Op) {
	native := libnccl.Op{Verb: p.Verb, Dst: p.Dst.Ptr, Src: p.Src.Ptr, Count: p.Longest / t.Size(), Type: t, Op: op, Peer: p.Root}
	p.steps = append(p.steps, step{ops: []libnccl.Op{native}})
}

// addExchange adds a block to and from every rank.
func (p *plan) addExchange(sent, received func(peer int) block) {
	c, s := p.GPU, p.Stream
	var ops []libnccl.Op
	for peer := range p.Layout.Ranks {
		out, in := sent(peer), received(peer)
		if peer == p.Layout.Rank {
			if out.bytes > 0 && out.ptr != in.ptr {
				p.addLocal(func() error { return c.Copy(in.ptr, out.ptr, out.bytes, s) })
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
	if len(ops) > 0 {
		p.steps = append(p.steps, step{ops: ops})
	}
}

func (p *plan) move() {
	if p.Verb == call.Broadcast || p.Verb == call.AllGather {
		p.addNative(elem.Uint8, elem.NoOp)
		return
	}
	p.addExchange(
		func(to int) block { return blockOf(p.Src, p.Layout.Sent(to)) },
		func(from int) block { return blockOf(p.Dst, p.Layout.Received(from)) })
}

// reduce divides a sum itself, as NCCL's average multiplies by a rounded 1/n.
func (p *plan) reduce() {
	t := gpu.Component(p.Type)
	if p.Op != elem.Avg {
		p.addNative(t, p.Op)
		return
	}
	p.addNative(t, elem.Sum)
	c, s, ranks, sum := p.GPU, p.Stream, p.Layout.Ranks, blockOf(p.Dst, p.Layout.Received(p.Layout.Rank))
	if sum.bytes > 0 {
		p.addLocal(func() error { return c.Divide(t, sum.ptr, sum.bytes, ranks, s) })
	}
}

// align suits the kernel's vectors.
const align = 16

// segment returns the part of src that a rank reduces in reduceByKernel.
func (p *plan) segment(owner int) call.Span {
	if p.Layout.SplitSrc {
		return p.Layout.Sent(owner)
	}
	return call.Span{Len: p.Longest}.Share(owner, p.Layout.Ranks, align)
}

func (p *plan) longestSegment() (bytes int) {
	for owner := range p.Layout.Ranks {
		bytes = max(bytes, p.segment(owner).Len)
	}
	return bytes
}

// pitch returns how many bytes a rank takes from each other in one round of reduceByKernel.
func (p *plan) pitch() int {
	return (min(p.longestSegment(), p.GPU.Tuning().ScratchBytes/p.Layout.Ranks) + align - 1) &^ (align - 1)
}

// reduceByKernel gives each rank a segment to reduce in the order of the ranks. It then
// passes its result on, unless the verb scatters. rows has a pitch for each rank.
func (p *plan) reduceByKernel(rows gpu.Buffer) {
	l, pitch := &p.Layout, p.pitch()
	c, s, t, op, ranks := p.GPU, p.Stream, p.Type, p.Op, l.Ranks
	for start, end := 0, p.longestSegment(); start < end; start += pitch {
		input := func(owner int) block { return blockOf(p.Src, p.segment(owner).Window(start, pitch)) }
		// output is empty on a rank that does not get the result.
		output := func(owner int) block {
			result := l.Received(l.Rank)
			if !l.SplitSrc {
				result = result.Share(owner, ranks, align)
			}
			return blockOf(p.Dst, result.Window(start, pitch))
		}
		own := input(l.Rank).bytes
		p.addExchange(input, func(from int) block { return block{rows.At(from * pitch), own} })
		result := output(l.Rank)
		if result.bytes == 0 {
			result = block{rows.Ptr, own}
		}
		if own > 0 {
			p.addLocal(func() error { return c.CombineRows(t, op, result.ptr, rows.Ptr, own, pitch, ranks, s) })
		}
		if !l.SplitSrc {
			p.addExchange(func(to int) block { return block{result.ptr, min(own, l.Sent(to).Len)} }, output)
		}
	}
}
