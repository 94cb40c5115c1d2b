package gemm

import (
	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas32"
	"gonum.org/v1/gonum/blas/blas64"
	"gonum.org/v1/gonum/blas/gonum"

	"github.com/lbcomm/lbcomm/internal/elem"
)

// Installed is the product of the BLAS that the program has installed with blas32.Use or
// blas64.Use, and [Multiply] as long as that is gonum's own.
func Installed[F Float](alpha F, a, b Matrix[F], beta F, c Matrix[F]) {
	single, double := blas32.Implementation(), blas64.Implementation()
	_, singleIsDefault := single.(gonum.Implementation)
	_, doubleIsDefault := double.(gonum.Implementation)
	tA, lda := a.stored()
	tB, ldb := b.stored()
	switch m, n, k := c.Rows, c.Cols, a.Cols; {
	case min(m, n, k) > 0 && sizeOf[F]() == 4 && !singleIsDefault:
		single.Sgemm(tA, tB, m, n, k, float32(alpha), as[float32](a), lda, as[float32](b), ldb, float32(beta), as[float32](c), c.RowStep)
	case min(m, n, k) > 0 && sizeOf[F]() == 8 && !doubleIsDefault:
		double.Dgemm(tA, tB, m, n, k, float64(alpha), as[float64](a), lda, as[float64](b), ldb, float64(beta), as[float64](c), c.RowStep)
	default:
		Multiply(alpha, a, b, beta, c)
	}
}

// as returns m's data under the other name of its type.
func as[G, F Float](m Matrix[F]) []G { return elem.Slice[G](elem.Bytes(m.Data)) }

// stored describes m as BLAS does.
func (m Matrix[F]) stored() (t blas.Transpose, stride int) {
	if m.ColStep == 1 && m.RowStep >= m.Cols {
		return blas.NoTrans, m.RowStep
	}
	return blas.Trans, m.ColStep
}

// Op returns m or its transpose.
func (m Matrix[F]) Op(t blas.Transpose) Matrix[F] {
	if t == blas.NoTrans {
		return m
	}
	return m.T()
}
