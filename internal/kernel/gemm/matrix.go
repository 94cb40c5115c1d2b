package gemm

import (
	"unsafe"

	"github.com/lbcomm/lbcomm/internal/kernel/race"
)

// Float is an element type.
type Float interface{ float32 | float64 }

func sizeOf[F Float]() int { return int(unsafe.Sizeof(F(0))) }

// Matrix is a row-major matrix, or the transpose of one: element (i, j) is
// Data[i*RowStep+j*ColStep], and one of the steps is 1.
type Matrix[F Float] struct {
	Data             []F
	Rows, Cols       int
	RowStep, ColStep int
}

// RowMajor returns the matrix whose rows start stride elements apart.
func RowMajor[F Float](data []F, rows, cols, stride int) Matrix[F] {
	return Matrix[F]{data, rows, cols, stride, 1}
}

// T returns the transpose, which shares m's memory.
func (m Matrix[F]) T() Matrix[F] { return Matrix[F]{m.Data, m.Cols, m.Rows, m.ColStep, m.RowStep} }

// slice returns the view of rows×cols elements from (i, j) on. It panics unless Data
// holds them all, which is what keeps the kernels in bounds.
func (m Matrix[F]) slice(i, j, rows, cols int) Matrix[F] {
	if rows == 0 || cols == 0 {
		return Matrix[F]{nil, rows, cols, m.RowStep, m.ColStep}
	}
	first := i*m.RowStep + j*m.ColStep
	last := first + (rows-1)*m.RowStep + (cols-1)*m.ColStep
	_ = m.Data[last]
	return Matrix[F]{m.Data[first : last+1], rows, cols, m.RowStep, m.ColStep}
}

// row returns a row of a matrix whose ColStep is 1.
func (m Matrix[F]) row(i int) []F { return m.Data[i*m.RowStep:][:m.Cols] }

func (m Matrix[F]) at(i, j int) F { return m.Data[i*m.RowStep+j*m.ColStep] }

// report passes m's memory, without its padding, to a function of package race.
func (m Matrix[F]) report(access func([]F)) {
	if !race.Enabled {
		return
	}
	if m.ColStep != 1 {
		m = m.T()
	}
	for i := range m.Rows {
		access(m.row(i))
	}
}

func ceilDiv(n, d int) int { return (n + d - 1) / d }
func roundUp(n, d int) int { return ceilDiv(n, d) * d }

// evenBlock returns the size of the fewest blocks of at most limit that cover n, as
// equal as multiples of unit can be. limit is such a multiple.
func evenBlock(n, limit, unit int) int { return roundUp(ceilDiv(n, ceilDiv(n, limit)), unit) }
