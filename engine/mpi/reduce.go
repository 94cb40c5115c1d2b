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
func (c *carrier) piece() int { return min(max(4<<20/c.size&^63, 4<<10), 256<<10) }

func (c *carrier) reduce(k *call.Call, all flags) error {
	op, scatters := k.Op, k.Verb == call.ReduceScatter || k.Verb == call.ReduceScatterV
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

func (c *carrier) reduceByMPI(k *call.Call, r libmpi.Reduction, all flags) error {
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
	return inPieces(len(k.Src), maxBytes, func(s span) error {
		var dst []byte
		if len(k.Dst) > 0 {
			dst = s.of(k.Dst)
		}
		src, n := s.of(k.Src), s.length/k.Type.Size()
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
func (c *carrier) reduceAndBroadcast(k *call.Call, r libmpi.Reduction, _ flags) error {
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
func (c *carrier) divide(k *call.Call) {
	kernel, zeros := reduce.For(k.Type, elem.Avg), negativeZeros[k.Type]
	for sums := range slices.Chunk(k.Dst, len(zeros)) {
		kernel.Combine(sums, sums, zeros, 0, c.size)
	}
}

// rows returns scratch memory for n bytes from each rank, and for their running reduction.
func (c *carrier) rows(k *call.Call, n int) (rows, partial []byte) {
	wide := n / k.Type.Size() * reduce.For(k.Type, k.Op).PartialSize
	all := c.scratch.bytes(wide + c.size*n)
	return all[wide:], all[:wide]
}

// fold reduces the ranks' rows into out, from the first to the last. This rank's is own.
func (c *carrier) fold(k *call.Call, out, own, rows, partial []byte) {
	row := func(rank int) []byte {
		if rank == c.rank {
			return own
		}
		return rows[rank*len(out):]
	}
	kernel, sofar, form := reduce.For(k.Type, k.Op), row(0), reduce.Form(0)
	for rank := 1; rank < c.size-1; rank++ {
		kernel.Combine(partial, sofar, row(rank), form|reduce.PartialOut, c.size)
		sofar, form = partial, reduce.PartialA
	}
	kernel.Combine(out, sofar, row(c.size-1), form, c.size)
}

// foldSpans has each rank reduce its span of src into out.
func (c *carrier) foldSpans(k *call.Call, out []byte, spanOf func(rank int) span) error {
	own := spanOf(c.rank)
	rows, partial := c.rows(k, own.length)
	err := c.exchange(rows, k.Src, func(peer int) (in, out span) { return span{peer * own.length, own.length}, spanOf(peer) })
	if err == nil && own.length > 0 {
		c.fold(k, out, own.of(k.Src), rows, partial)
	}
	return err
}

// gatherAndFold suits a few elements.
func (c *carrier) gatherAndFold(k *call.Call) (err error) {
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
func (c *carrier) foldAndScatter(k *call.Call) error {
	longest := k.Count
	if k.Verb == call.ReduceScatterV {
		longest = slices.Max(k.Send.Counts)
	}
	return inPieces(longest*k.Type.Size(), c.piece(), func(s span) error {
		within := func(block span) span {
			start := min(s.offset, block.length)
			return span{block.offset + start, min(s.length, block.length-start)}
		}
		out := within(span{0, len(k.Dst)}).of(k.Dst)
		return c.foldSpans(k, out, func(rank int) span { return within(blockOf(k, k.Send, rank)) })
	})
}

// foldAndGather shares out each stretch of the vector, and collects the results.
func (c *carrier) foldAndGather(k *call.Call) error {
	size := k.Type.Size()
	return inPieces(len(k.Src), c.size*c.piece(), func(stretch span) error {
		share := func(rank int) span {
			n := stretch.length / size
			start, end := n*rank/c.size, n*(rank+1)/c.size
			return span{start * size, (end - start) * size}
		}
		var results []byte
		own := share(c.rank)
		if len(k.Dst) > 0 {
			results = stretch.of(k.Dst)
		} else {
			results, own.offset = c.result.bytes(own.length), 0
		}
		if err := c.foldSpans(k, own.of(results), func(rank int) span {
			s := share(rank)
			return span{stretch.offset + s.offset, s.length}
		}); err != nil {
			return err
		}
		if k.Verb == call.AllReduce {
			return c.allGatherSpans(results, share)
		}
		return c.exchange(results, results, func(peer int) (in, out span) {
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
