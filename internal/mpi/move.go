//go:build mpi

package mpi

import (
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/core/schedule"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/mpi/libmpi"
)

// workspace is memory that successive collectives reuse.
type workspace struct {
	receives, sends []libmpi.Part
	counts, offsets []int32
	scratch, result buffer
	topology        *schedule.Topology // made for the first scan
	plan            schedule.Plan
}

// A buffer grows on demand, and is aligned for any element.
type buffer []uint64

func (b *buffer) bytes(n int) []byte {
	if 8*len(*b) < n {
		*b = make(buffer, (n+7)/8)
	}
	return elem.Bytes(*b)[:n]
}

// move makes a collective that reduces nothing, and whose lengths all ranks know.
func (c *communicator) move(k *call.Call, all flags) error {
	block, src := k.Count*k.Type.Size(), k.Src
	switch {
	case k.Verb == call.Broadcast:
		return inPieces(block, c.maxBytes(), func(s call.Span) error { return c.comm.Broadcast(s.Of(k.Dst), k.Root) })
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
		own = c.layout.Received(c.rank).Of(k.Dst)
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
		return c.allGatherSpans(k.Dst, func(rank int) call.Span { return c.layout.Received(rank) })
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
func inPieces(total, piece int, f func(call.Span) error) error {
	for offset := 0; offset < total; offset += piece {
		if err := f(call.Span{Offset: offset, Len: min(piece, total-offset)}); err != nil {
			return err
		}
	}
	return nil
}

// allGatherSpans gives all ranks the span of buf that each has filled.
func (c *communicator) allGatherSpans(buf []byte, spanOf func(rank int) call.Span) error {
	c.counts, c.offsets = c.counts[:0], c.offsets[:0]
	for rank := range c.size {
		s := spanOf(rank)
		c.counts, c.offsets = append(c.counts, int32(s.Len)), append(c.offsets, int32(s.Offset))
	}
	return c.comm.AllGatherV(buf, c.counts, c.offsets)
}

// movePairwise makes a collective in which only a block's two ends know its length.
// It declines if any two disagree: a sum over the blocks, which senders add to and
// receivers take from, then fails to cancel.
func (c *communicator) movePairwise(k *call.Call) (carried bool, err error) {
	mark := func(from, to int, s call.Span) uint64 {
		if s.Len == 0 {
			return 0
		}
		return call.Mix(uint64(from)<<32|uint64(to), uint64(s.Len))
	}
	word := c.scratch.bytes(8)
	balance := &elem.Slice[uint64](word)[0]
	*balance = 0
	for peer := range c.size {
		*balance += mark(c.rank, peer, c.layout.Sent(peer)) - mark(peer, c.rank, c.layout.Received(peer))
	}
	sum, _ := libmpi.ReductionFor(elem.Uint64, elem.Sum)
	if err := c.comm.AllReduce(word, nil, 1, sum); err != nil || *balance != 0 {
		return false, err
	}
	return true, c.moveByMessages(k)
}

func (c *communicator) moveByMessages(k *call.Call) error {
	place(c.layout.Received(c.rank).Of(k.Dst), c.layout.Sent(c.rank).Of(k.Src))
	return c.exchange(k.Dst, k.Src, func(peer int) (in, out call.Span) { return c.layout.Received(peer), c.layout.Sent(peer) })
}

// allToAllInPieces goes through scratch memory, so it may be in place.
func (c *communicator) allToAllInPieces(k *call.Call, block int) error {
	place(c.layout.Received(c.rank).Of(k.Dst), c.layout.Sent(c.rank).Of(k.Src))
	return inPieces(block, c.piece(), func(s call.Span) error {
		arrived := c.scratch.bytes(c.size * s.Len)
		err := c.exchange(arrived, k.Src, func(peer int) (in, out call.Span) {
			return call.Span{Offset: peer * s.Len, Len: s.Len}, call.Span{Offset: peer*block + s.Offset, Len: s.Len}
		})
		for peer := range c.size {
			if peer != c.rank {
				copy(k.Dst[peer*block+s.Offset:], call.Span{Offset: peer * s.Len, Len: s.Len}.Of(arrived))
			}
		}
		return err
	})
}

// exchange receives a span of dst from every other rank, and sends it one of src.
func (c *communicator) exchange(dst, src []byte, spansOf func(peer int) (in, out call.Span)) error {
	c.receives, c.sends = c.receives[:0], c.sends[:0]
	for distance := 1; distance < c.size; distance++ { // so that not all start with one rank
		peer := (c.rank + distance) % c.size
		in, out := spansOf(peer)
		c.receives, c.sends = c.appendParts(c.receives, peer, in), c.appendParts(c.sends, peer, out)
	}
	return c.comm.Exchange(dst, c.receives, src, c.sends)
}

func (c *communicator) appendParts(parts []libmpi.Part, peer int, s call.Span) []libmpi.Part {
	for done := 0; done < s.Len; done += c.maxBytes() {
		parts = append(parts, libmpi.NewPart(peer, s.Offset+done, min(c.maxBytes(), s.Len-done)))
	}
	return parts
}
