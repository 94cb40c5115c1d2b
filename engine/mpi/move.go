//go:build mpi

package mpi

import (
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/mpi/libmpi"
)

// workspace is memory that successive collectives reuse.
type workspace struct {
	receives, sends []libmpi.Part
	counts, offsets []int32
	scratch, result buffer
}

// A buffer grows on demand, and is aligned for any element.
type buffer []uint64

func (b *buffer) bytes(n int) []byte {
	if 8*len(*b) < n {
		*b = make(buffer, (n+7)/8)
	}
	return elem.Bytes(*b)[:n]
}

// A span is a part of a buffer, in bytes.
type span struct{ offset, length int }

func (s span) of(buf []byte) []byte { return buf[s.offset:][:s.length] }

// move makes a collective that reduces nothing, and whose lengths all ranks know.
func (c *carrier) move(k *call.Call, all flags) error {
	block, src := k.Count*k.Type.Size(), k.Src
	switch {
	case k.Verb == call.Broadcast:
		return inPieces(block, maxBytes, func(s span) error { return c.comm.Broadcast(s.of(k.Dst), k.Root) })
	case all&someHuge != 0 && k.Verb == call.AllToAll:
		return c.allToAllInPieces(k, block)
	case all&someHuge != 0:
		return c.moveByMessages(k)
	case k.Verb == call.Gather:
		return c.comm.Gather(k.Dst, unlessInPlace(k, src), block, k.Root)
	case k.Verb == call.Scatter:
		return c.comm.Scatter(unlessInPlace(k, k.Dst), src, block, k.Root)
	}

	own := k.Dst
	if k.Verb != call.AllToAll {
		own = c.incoming(k, c.rank).of(k.Dst)
	}
	if all&someInPlace != 0 || k.Verb == call.AllGatherV {
		place(own, src)
		src = nil
	}
	switch k.Verb {
	case call.AllToAll:
		return c.comm.AllToAll(k.Dst, src, block)
	case call.AllGather:
		return c.comm.AllGather(k.Dst, src, block)
	default:
		return c.allGatherSpans(k.Dst, func(rank int) span { return c.incoming(k, rank) })
	}
}

func unlessInPlace(k *call.Call, buf []byte) []byte {
	if inPlace(k) {
		return nil
	}
	return buf
}

// place copies src to dst, unless it is there.
func place(dst, src []byte) {
	if _, there := elem.Distance(dst, src); !there {
		copy(dst, src)
	}
}

// inPieces covers so many bytes.
func inPieces(total, piece int, f func(span) error) error {
	for offset := 0; offset < total; offset += piece {
		if err := f(span{offset, min(piece, total-offset)}); err != nil {
			return err
		}
	}
	return nil
}

// allGatherSpans gives all ranks the span of buf that each has filled.
func (c *carrier) allGatherSpans(buf []byte, spanOf func(rank int) span) error {
	c.counts, c.offsets = c.counts[:0], c.offsets[:0]
	for rank := range c.size {
		s := spanOf(rank)
		c.counts, c.offsets = append(c.counts, int32(s.length)), append(c.offsets, int32(s.offset))
	}
	return c.comm.AllGatherV(buf, c.counts, c.offsets)
}

// blockOf returns a rank's block in a buffer that has one for each.
func blockOf(k *call.Call, b call.Blocks, rank int) span {
	size := k.Type.Size()
	if b.Counts == nil {
		return span{rank * k.Count * size, k.Count * size}
	}
	return span{b.Offsets[rank] * size, b.Counts[rank] * size}
}

// incoming returns the part of dst that a rank fills.
func (c *carrier) incoming(k *call.Call, from int) span {
	switch {
	case k.Verb == call.Scatter || k.Verb == call.ScatterV:
		if from == k.Root {
			return span{0, len(k.Dst)}
		}
	case !k.Verb.Rooted() || c.rank == k.Root:
		return blockOf(k, k.Recv, from)
	}
	return span{}
}

// outgoing returns the part of src that a rank gets.
func (c *carrier) outgoing(k *call.Call, to int) span {
	switch {
	case k.Verb == call.Scatter || k.Verb == call.ScatterV:
		if c.rank == k.Root {
			return blockOf(k, k.Send, to)
		}
	case k.Verb == call.AllToAllV:
		return blockOf(k, k.Send, to)
	case !k.Verb.Rooted() || to == k.Root:
		return span{0, len(k.Src)}
	}
	return span{}
}

// movePairwise makes a collective in which only a block's two ends know its length.
// It declines if any two disagree: a sum over the blocks, which senders add to and
// receivers take from, then fails to cancel.
func (c *carrier) movePairwise(k *call.Call) (carried bool, err error) {
	mark := func(from, to int, s span) uint64 {
		if s.length == 0 {
			return 0
		}
		return call.Mix(uint64(from)<<32|uint64(to), uint64(s.length))
	}
	word := c.scratch.bytes(8)
	balance := &elem.Slice[uint64](word)[0]
	*balance = 0
	for peer := range c.size {
		*balance += mark(c.rank, peer, c.outgoing(k, peer)) - mark(peer, c.rank, c.incoming(k, peer))
	}
	sum, _ := libmpi.ReductionFor(elem.Uint64, elem.Sum)
	if err := c.comm.AllReduce(word, nil, 1, sum); err != nil || *balance != 0 {
		return false, err
	}
	return true, c.moveByMessages(k)
}

func (c *carrier) moveByMessages(k *call.Call) error {
	place(c.incoming(k, c.rank).of(k.Dst), c.outgoing(k, c.rank).of(k.Src))
	return c.exchange(k.Dst, k.Src, func(peer int) (in, out span) { return c.incoming(k, peer), c.outgoing(k, peer) })
}

// allToAllInPieces goes through scratch memory, so it may be in place.
func (c *carrier) allToAllInPieces(k *call.Call, block int) error {
	place(blockOf(k, k.Recv, c.rank).of(k.Dst), blockOf(k, k.Send, c.rank).of(k.Src))
	return inPieces(block, c.piece(), func(s span) error {
		arrived := c.scratch.bytes(c.size * s.length)
		err := c.exchange(arrived, k.Src, func(peer int) (in, out span) {
			return span{peer * s.length, s.length}, span{peer*block + s.offset, s.length}
		})
		for peer := range c.size {
			if peer != c.rank {
				copy(k.Dst[peer*block+s.offset:], span{peer * s.length, s.length}.of(arrived))
			}
		}
		return err
	})
}

// exchange receives a span of dst from every other rank, and sends it one of src.
func (c *carrier) exchange(dst, src []byte, spansOf func(peer int) (in, out span)) error {
	c.receives, c.sends = c.receives[:0], c.sends[:0]
	for distance := 1; distance < c.size; distance++ { // so that not all start with one rank
		peer := (c.rank + distance) % c.size
		in, out := spansOf(peer)
		c.receives, c.sends = appendParts(c.receives, peer, in), appendParts(c.sends, peer, out)
	}
	return c.comm.Exchange(dst, c.receives, src, c.sends)
}

func appendParts(parts []libmpi.Part, peer int, s span) []libmpi.Part {
	for done := 0; done < s.length; done += maxBytes {
		parts = append(parts, libmpi.NewPart(peer, s.offset+done, min(maxBytes, s.length-done)))
	}
	return parts
}
