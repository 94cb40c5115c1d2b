//go:build mpi

package mpi

import (
	"math"
	"slices"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/kernel/reduce"
	"github.com/lbcomm/lbcomm/internal/mpi/libmpi"
)

// gatherUpTo is the most bytes of all ranks together that each reduces by itself.
const gatherUpTo = 32 << 10

// reorderUpTo is the most bytes for which an MPI_Allreduce is taken to sum the whole
// vector on every rank. Some releases of UCC and MPICH do that in an order that
// differs between ranks. Beyond it, one rank sums each element, to save bandwidth.
const reorderUpTo = 64 << 10

// piece returns how many bytes a rank takes from each other at a time. That makes
// 4 MiB of scratch memory at most, or beyond 1,024 ranks 4 KiB for each.
func (c *communicator) piece() int { return min(max(4<<20/c.size&^63, 4<<10), 256<<10) }

func (c *communicator) reduce(k *call.Call, all flags) error {
	op, scatters := k.Op, c.layout.SplitSrc
	rounds := !k.Type.IsInteger()
	if rounds && op == elem.Avg {
		op = elem.Sum
	}
	r, native := libmpi.ReductionFor(k.Type, op)
	// In place, MPI would scatter to the start of src, not to the rank's own block.
	if rounds && c.ordered || scatters && all&(someInPlace|someHuge) != 0 {
		native = false
	}
	byMPI := c.reduceByMPI
	small := len(k.Src)*c.size <= gatherUpTo
	if rounds && k.Verb == call.AllReduce && c.size > 2 && len(k.Src) <= reorderUpTo {
		native, byMPI = native && !small, c.reduceAndBroadcast
	}
	if native {
		err := byMPI(k, r, all)
		if op != k.Op {
			c.divide(k)
		}
		return err
	}
	switch {
	case scatters:
		return c.foldAndScatter(k)
	case small:
		return c.gatherAndFold(k)
	default:
		return c.foldAndGather(k)
	}
}

func (c *communicator) reduceByMPI(k *call.Call, r libmpi.Reduction, all flags) error {
	switch k.Verb {
	case call.ReduceScatter:
		return c.comm.ReduceScatter(k.Dst, k.Src, k.Count, r)
	case call.ReduceScatterV:
		c.counts = c.counts[:0]
		for _, count := range k.Send.Counts {
			c.counts = append(c.counts, int32(count))
		}
		dst := k.Dst
		if len(dst) == 0 {
			dst = c.scratch.bytes(8) // MPI refuses one that is null, or points into src
		}
		return c.comm.ReduceScatterV(dst, k.Src, c.counts, r)
	}
	return inPieces(len(k.Src), c.maxBytes(), func(s call.Span) error {
		var dst []byte
		if len(k.Dst) > 0 {
			dst = s.Of(k.Dst)
		}
		src, n := s.Of(k.Src), s.Len/k.Type.Size()
		if k.Verb == call.Reduce {
			return c.comm.Reduce(dst, unlessInPlace(k, src), n, r, k.Root)
		}
		if all&someInPlace != 0 {
			place(dst, src)
			src = nil
		}
		return c.comm.AllReduce(dst, src, n, r)
	})
}

// reduceAndBroadcast is an allreduce that gives all ranks the same bits.
func (c *communicator) reduceAndBroadcast(k *call.Call, r libmpi.Reduction, _ flags) error {
	dst, src := k.Dst, unlessInPlace(k, k.Src)
	if c.rank != 0 {
		dst, src = nil, k.Src
	}
	if err := c.comm.Reduce(dst, src, k.Count, r, 0); err != nil {
		return err
	}
	return c.comm.Broadcast(k.Dst, 0)
}

// Adding −0 changes no number, not even +0.
var negativeZeros = map[elem.Type][]byte{
	elem.Float32: elem.Bytes(slices.Repeat([]float32{float32(math.Copysign(0, -1))}, 2048)),
	elem.Float64: elem.Bytes(slices.Repeat([]float64{math.Copysign(0, -1)}, 1024)),
}

// divide turns the sums in dst into averages, by the vector kernel's last step.
func (c *communicator) divide(k *call.Call) {
	kernel, zeros := reduce.For(k.Type, elem.Avg), negativeZeros[k.Type]
	for sums := range slices.Chunk(k.Dst, len(zeros)) {
		kernel.Combine(sums, sums, zeros, 0, c.size)
	}
}

// rows returns scratch memory for n bytes from each rank, and for their running reduction.
func (c *communicator) rows(k *call.Call, n int) (rows, partial []byte) {
	wide := n / k.Type.Size() * reduce.For(k.Type, k.Op).PartialSize
	all := c.scratch.bytes(wide + c.size*n)
	return all[wide:], all[:wide]
}

// fold reduces the ranks' rows into out, from the first to the last. This rank's is own.
func (c *communicator) fold(k *call.Call, out, own, rows, partial []byte) {
	reduce.For(k.Type, k.Op).Fold(out, partial, c.size, func(rank int) []byte {
		if rank == c.rank {
			return own
		}
		return rows[rank*len(out):]
	})
}

// foldSpans has each rank reduce its span of src into out.
func (c *communicator) foldSpans(k *call.Call, out []byte, spanOf func(rank int) call.Span) error {
	own := spanOf(c.rank)
	rows, partial := c.rows(k, own.Len)
	err := c.exchange(rows, k.Src, func(peer int) (in, out call.Span) {
		return call.Span{Offset: peer * own.Len, Len: own.Len}, spanOf(peer)
	})
	if err == nil && own.Len > 0 {
		c.fold(k, out, own.Of(k.Src), rows, partial)
	}
	return err
}

// gatherAndFold suits a few elements.
func (c *communicator) gatherAndFold(k *call.Call) (err error) {
	rows, partial := c.rows(k, len(k.Src))
	if k.Verb == call.Reduce {
		err = c.comm.Gather(rows, k.Src, len(k.Src), k.Root)
	} else {
		err = c.comm.AllGather(rows, k.Src, len(k.Src))
	}
	if err == nil && len(k.Dst) > 0 {
		c.fold(k, k.Dst, rows[c.rank*len(k.Src):], rows, partial)
	}
	return err
}

// foldAndScatter reduces a piece of every block at a time.
func (c *communicator) foldAndScatter(k *call.Call) error {
	return inPieces(c.layout.LongestSent(), c.piece(), func(s call.Span) error {
		out := c.layout.Received(c.rank).Window(s.Offset, s.Len).Of(k.Dst)
		return c.foldSpans(k, out, func(rank int) call.Span { return c.layout.Sent(rank).Window(s.Offset, s.Len) })
	})
}

// foldAndGather shares out each stretch of the vector, and collects the results.
func (c *communicator) foldAndGather(k *call.Call) error {
	size := k.Type.Size()
	return inPieces(len(k.Src), c.size*c.piece(), func(stretch call.Span) error {
		share := func(rank int) call.Span { return call.Span{Len: stretch.Len}.Share(rank, c.size, size) }
		var results []byte
		own := share(c.rank)
		if len(k.Dst) > 0 {
			results = stretch.Of(k.Dst)
		} else {
			results, own.Offset = c.result.bytes(own.Len), 0
		}
		if err := c.foldSpans(k, own.Of(results), func(rank int) call.Span { return stretch.Share(rank, c.size, size) }); err != nil {
			return err
		}
		if k.Verb == call.AllReduce {
			return c.allGatherSpans(results, share)
		}
		return c.exchange(results, results, func(peer int) (in, out call.Span) {
			switch k.Root {
			case c.rank:
				in = share(peer)
			case peer:
				out = own
			}
			return in, out
		})
	})
}
