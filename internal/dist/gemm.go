package dist

import (
	"fmt"

	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/internal/device"
)

// Gemm returns the call that computes p with a, b and c in place of its views. Their local
// parts are in s, their dimensions fit, and c overlaps neither a nor b.
func Gemm(s device.Space, p device.Product, a, b, c Matrix) *Call {
	gemm := newCall(GemmOp, s, a, b, c)
	q := &product{
		a: newFactor(gemm.operands[0], p.TransA, indexI, indexK),
		b: newFactor(gemm.operands[1], p.TransB, indexK, indexJ),
		c: factor{gemm.operands[2], indexI, indexJ},
		n: gemm.size, alpha: p.Alpha, beta: p.Beta, precision: p.Precision,
	}
	q.extent = [3]int{c.Rows, c.Cols, q.a.extent(indexK)}
	gemm.spec.Detail = fmt.Sprintf("%v·(%s)%s·(%s)%s + %v·(%s) at %v precision, %s",
		p.Alpha, q.a.summary, Mark(p.TransA), q.b.summary, Mark(p.TransB), p.Beta, q.c.summary, p.Precision, PlaceOf(s))
	gemm.work = q.multiply
	return gemm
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
