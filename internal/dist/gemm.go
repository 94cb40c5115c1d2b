package dist

import (
	"context"
	"math"

	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/internal/device"
)

// Gemm computes p, whose views are the local parts of a, b and c in s. Their dimensions
// fit, and c overlaps neither a nor b.
func Gemm(ctx context.Context, s device.Space, p device.Product, a, b, c Matrix) error {
	sig := newSignature(GemmOp, s, a, b, c)
	sig.transA, sig.transB, sig.precision = p.TransA, p.TransB, p.Precision
	sig.alpha, sig.beta = math.Float64bits(p.Alpha), math.Float64bits(p.Beta)
	if a.Grid == c.Grid && b.Grid == c.Grid && isLocal(a.op(p.TransA), b.op(p.TransB), c.distribution()) {
		return c.Grid.run(ctx, s, &sig, func(_ context.Context, s device.Space, x exchanger) (traffic, error) {
			return x.traffic, device.Gemm(s, p)
		})
	}
	gemm := newCall(&sig, s, a, b, c)
	q := &product{
		a: newFactor(gemm.operands[0], p.TransA, indexI, indexK),
		b: newFactor(gemm.operands[1], p.TransB, indexK, indexJ),
		c: factor{gemm.operands[2], indexI, indexJ},
		n: gemm.size, alpha: p.Alpha, beta: p.Beta, precision: p.Precision,
	}
	q.extent = [3]int{c.Rows, c.Cols, q.a.extent(indexK)}
	gemm.work = q.multiply
	return gemm.Run(ctx)
}

// isLocal reports whether each rank's part of c is the product of its parts of a and b.
func isLocal(a, b, c distribution) bool {
	return c.dealAlike(a.Rows, c.Rows) && c.dealAlike(b.Cols, c.Cols) && c.dealAlike(a.Cols, Star) && c.dealAlike(b.Rows, Star)
}

// op returns the distribution of m, or of its transpose.
func (m Matrix) op(t blas.Transpose) distribution {
	if t == blas.NoTrans {
		return m.distribution()
	}
	return m.transposed().distribution()
}

// Mark returns what follows a matrix in a formula where t applies to it.
func Mark(t blas.Transpose) string {
	if t == blas.NoTrans {
		return ""
	}
	return "ᵀ"
}

// newFactor returns the factor whose op has the given indices.
func newFactor(o operand, t blas.Transpose, rowIndex, colIndex index) factor {
	if t == blas.NoTrans {
		return factor{o, rowIndex, colIndex}
	}
	return factor{o, colIndex, rowIndex}
}

func (f factor) extent(x index) int {
	if f.rowIndex == x {
		return f.rows
	}
	return f.cols
}

// transpose returns the op of A or B.
func (f factor) transpose() blas.Transpose {
	if f.rowIndex == indexI || f.colIndex == indexJ {
		return blas.NoTrans
	}
	return blas.Trans
}
