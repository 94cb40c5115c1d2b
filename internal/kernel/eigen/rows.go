package eigen

import (
	"unsafe"

	"github.com/lbcomm/lbcomm/internal/kernel/gemm"
)

func sizeOf[F gemm.Float]() int { return int(unsafe.Sizeof(F(0))) }

func roundUp(n, unit int) int   { return (n + unit - 1) / unit * unit }
func roundDown(n, unit int) int { return n / unit * unit }

// resize gives *s a length of n and undefined content, and returns it. It allocates
// no more than n, so a buffer whose length varies within a call is reserved first.
func resize[T any](s *[]T, n int) []T {
	if cap(*s) < n {
		*s = make([]T, n)
	}
	*s = (*s)[:n]
	return *s
}

// rows is row-major memory, whose user knows its shape.
type rows[F gemm.Float] struct {
	data   []F
	stride int
}

// reshape makes room for a matrix of undefined content. Its stride is an odd number of
// cache lines, so that a column spreads over all of the cache's sets.
func (r *rows[F]) reshape(height, width int) {
	line := 64 / sizeOf[F]()
	r.stride = roundUp(width, line) | line
	resize(&r.data, height*r.stride)
}

// row returns columns from to to-1 of row i.
func (r rows[F]) row(i, from, to int) []F { return r.data[i*r.stride+from : i*r.stride+to] }

// from returns the memory from element (i, j) on.
func (r rows[F]) from(i, j int) rows[F] { return rows[F]{r.data[i*r.stride+j:], r.stride} }

// block returns the matrix of height×width elements from (i, j) on.
func (r rows[F]) block(i, j, height, width int) gemm.Matrix[F] {
	if height == 0 || width == 0 {
		return gemm.RowMajor[F](nil, height, width, r.stride)
	}
	return gemm.RowMajor(r.from(i, j).data[:(height-1)*r.stride+width], height, width, r.stride)
}
