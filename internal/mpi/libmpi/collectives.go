//go:build mpi

package libmpi

// #include "shim.h"
import "C"

import (
	"unsafe"

	"github.com/lbcomm/lbcomm/internal/elem"
)

// In these collectives a nil src means in place, and n is the length of one block.

// Broadcast is MPI_Bcast.
func (c Comm) Broadcast(buf []byte, root int) error {
	defer release(buf)
	return check("MPI_Bcast", C.lb_bcast(c.c, acquire(buf), C.int(len(buf)), C.int(root)))
}

// AllGather is MPI_Allgather.
func (c Comm) AllGather(dst, src []byte, n int) error {
	defer release(dst, src)
	return check("MPI_Allgather", C.lb_allgather(c.c, acquire(dst), acquire(src), C.int(n)))
}

// AllGatherV is MPI_Allgatherv in place.
func (c Comm) AllGatherV(buf []byte, counts, offsets []int32) error {
	defer release(buf)
	return check("MPI_Allgatherv", C.lb_allgatherv(c.c, acquire(buf), ints(counts), ints(offsets)))
}

// Gather is MPI_Gather.
func (c Comm) Gather(dst, src []byte, n, root int) error {
	defer release(dst, src)
	return check("MPI_Gather", C.lb_gather(c.c, acquire(dst), acquire(src), C.int(n), C.int(root)))
}

// Scatter is MPI_Scatter. It is in place with a nil dst.
func (c Comm) Scatter(dst, src []byte, n, root int) error {
	defer release(dst, src)
	return check("MPI_Scatter", C.lb_scatter(c.c, acquire(dst), acquire(src), C.int(n), C.int(root)))
}

// AllToAll is MPI_Alltoall.
func (c Comm) AllToAll(dst, src []byte, n int) error {
	defer release(dst, src)
	return check("MPI_Alltoall", C.lb_alltoall(c.c, acquire(dst), acquire(src), C.int(n)))
}

// A Reduction is an MPI datatype and operator.
type Reduction struct{ typ, op C.int }

// ReductionFor returns MPI's reduction, if it has one that keeps the number rules.
// Its Min and Max treat NaN and ±0 as they please, and some releases compare
// unsigned integers as signed, or saturate narrow sums.
func ReductionFor(t elem.Type, op elem.Op) (r Reduction, ok bool) {
	switch t {
	case elem.Int32, elem.Int64, elem.Uint32, elem.Uint64, elem.Float32, elem.Float64:
		r.typ = [...]C.int{
			elem.Int32: C.LB_INT32, elem.Int64: C.LB_INT64, elem.Uint32: C.LB_UINT32, elem.Uint64: C.LB_UINT64,
			elem.Float32: C.LB_FLOAT, elem.Float64: C.LB_DOUBLE,
		}[t]
	default:
		return r, false
	}
	r.op = [...]C.int{
		elem.Sum: C.LB_SUM, elem.Min: C.LB_MIN, elem.Max: C.LB_MAX, elem.And: C.LB_AND, elem.Or: C.LB_OR, elem.Xor: C.LB_XOR,
	}[op]
	if op == elem.Min || op == elem.Max {
		return r, t == elem.Int32 || t == elem.Int64
	}
	return r, op != elem.Prod && op != elem.Avg
}

// AllReduce is MPI_Allreduce on n elements.
func (c Comm) AllReduce(dst, src []byte, n int, r Reduction) error {
	defer release(dst, src)
	return check("MPI_Allreduce", C.lb_allreduce(c.c, acquire(dst), acquire(src), C.int(n), r.typ, r.op))
}

// Reduce is MPI_Reduce on n elements.
func (c Comm) Reduce(dst, src []byte, n int, r Reduction, root int) error {
	defer release(dst, src)
	return check("MPI_Reduce", C.lb_reduce(c.c, acquire(dst), acquire(src), C.int(n), r.typ, r.op, C.int(root)))
}

// ReduceScatter is MPI_Reduce_scatter_block on blocks of n elements, not in place.
func (c Comm) ReduceScatter(dst, src []byte, n int, r Reduction) error {
	defer release(dst, src)
	return check("MPI_Reduce_scatter_block", C.lb_reduce_scatter_block(c.c, acquire(dst), acquire(src), C.int(n), r.typ, r.op))
}

// ReduceScatterV is MPI_Reduce_scatter, not in place.
func (c Comm) ReduceScatterV(dst, src []byte, counts []int32, r Reduction) error {
	defer release(dst, src)
	return check("MPI_Reduce_scatter", C.lb_reduce_scatter(c.c, acquire(dst), acquire(src), ints(counts), r.typ, r.op))
}

// A Part is one message of an Exchange.
type Part C.lb_part

// NewPart returns the message with peer of n bytes at an offset.
func NewPart(peer, offset, n int) Part {
	return Part{peer: C.int(peer), length: C.int(n), offset: C.ptrdiff_t(offset)}
}

// Exchange receives parts of dst and sends parts of src, all at once.
func (c Comm) Exchange(dst []byte, receives []Part, src []byte, sends []Part) error {
	defer release(dst, src)
	return check("MPI_Isend or MPI_Irecv", C.lb_exchange(c.c,
		acquire(dst), (*C.lb_part)(unsafe.SliceData(receives)), C.int(len(receives)),
		acquire(src), (*C.lb_part)(unsafe.SliceData(sends)), C.int(len(sends))))
}
