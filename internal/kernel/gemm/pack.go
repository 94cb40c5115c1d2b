package gemm

import (
	"unsafe"

	"github.com/lbcomm/lbcomm/internal/kernel/race"
)

// buffer is memory for packed operands. It grows, and never shrinks.
type buffer[F Float] []F

// take returns n elements of undefined content that start on a cache line.
func (b *buffer[F]) take(n int) []F {
	const line = 64
	if len(*b) < n {
		fresh := make([]F, n+line/sizeOf[F]())
		*b = fresh[-uintptr(unsafe.Pointer(&fresh[0]))%line/unsafe.Sizeof(fresh[0]):]
	}
	return (*b)[:n]
}

// pack cuts src into strips of width columns, and stores them one after another,
// each row by row. A last, narrower strip is padded with zeros to a multiple of unit.
func (k *kernels[F]) pack(dst []F, src Matrix[F], width, unit int, copyStrips stripCopier[F]) {
	strips, stripLen := src.Cols/width, src.Rows*width
	switch {
	case strips == 0:
	case src.ColStep == 1:
		// A few rows at a time are read from end to end, as prefetchers like.
		const rowsAtOnce = 8
		for i := 0; i < src.Rows; i += rowsAtOnce {
			copyStrips(dst[i*width:], src.Data[i*src.RowStep:], src.RowStep, stripLen, min(rowsAtOnce, src.Rows-i), strips)
		}
	default:
		for s := range strips {
			k.copy(RowMajor(dst[s*stripLen:], src.Rows, width, width), src.slice(0, s*width, src.Rows, width))
		}
	}
	if rest := src.Cols - strips*width; rest > 0 {
		stride := roundUp(rest, unit)
		last := dst[strips*stripLen:][:src.Rows*stride]
		clear(last)
		k.copy(RowMajor(last, src.Rows, rest, stride), src.slice(0, strips*width, src.Rows, rest))
	}
}

// Copy sets the row-major dst to src, which has its shape and may be a transpose.
func Copy[F Float](dst, src Matrix[F]) {
	const block = 256 // of rows, whose lines of dst stay in cache until they are full
	if dst.Rows == 0 || dst.Cols == 0 {
		return
	}
	src.report(race.Read)
	dst.report(race.Write)
	k := kernelsOf[F](supported[0])
	for i := 0; i < dst.Rows; i += block {
		rows := min(block, dst.Rows-i)
		k.copy(dst.slice(i, 0, rows, dst.Cols), src.slice(i, 0, rows, dst.Cols))
	}
}

func (k *kernels[F]) copy(dst, src Matrix[F]) {
	if src.ColStep == 1 {
		for i := range src.Rows {
			copy(dst.row(i), src.row(i))
		}
		return
	}
	src = src.T()
	rows, cols := src.Rows-src.Rows%k.transposeRows, src.Cols-src.Cols%transposeCols
	for i := 0; i < rows && cols > 0; i += k.transposeRows {
		k.transpose(dst.Data[i:], src.Data[i*src.RowStep:], dst.RowStep, src.RowStep, cols)
	}
	for i := range src.Rows {
		from := src.row(i)
		j := 0
		if i < rows {
			j = cols
		}
		for ; j < len(from); j++ {
			dst.Data[j*dst.RowStep+i] = from[j]
		}
	}
}
