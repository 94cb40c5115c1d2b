package device

import (
	"fmt"

	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/internal/kernel/eigen"
	"github.com/lbcomm/lbcomm/internal/kernel/gemm"
)

// Solver is the part of a Space that works on symmetric matrices, of which it reads only the
// upper triangle. Views are row-major, not empty, and all Float32 or all Float64.
type Solver interface {
	// CopySymmetric sets dst to src. One of them may be packed: a single row that has the
	// rows of the upper triangle one after another. Square views are the same or apart.
	CopySymmetric(dst, src View) error

	// Invert replaces m with its inverse, and waits for that. If m is not positive
	// definite, it returns the order of the first leading block that is not.
	Invert(m View) (failedOrder int, err error)

	// Eigen is matrix.SymmetricEigen, and waits for the result.
	Eigen(m, values View) error
}

func (host) CopySymmetric(dst, src View) error {
	if dst.Type == elem.Float32 {
		copySymmetric(OnHost[float32](dst), OnHost[float32](src))
	} else {
		copySymmetric(OnHost[float64](dst), OnHost[float64](src))
	}
	return nil
}

func copySymmetric[F gemm.Float](dst, src gemm.Matrix[F]) {
	order := max(dst.Rows, src.Rows)
	fromDiagonal := func(m gemm.Matrix[F], i int) []F {
		if m.Rows < order {
			return m.Data[i*order-i*(i-1)/2:][:order-i]
		}
		return m.Data[i*m.RowStep+i:][:order-i]
	}
	for i := range order {
		copy(fromDiagonal(dst, i), fromDiagonal(src, i))
	}
	if dst.Rows == order {
		gemm.Mirror(gemm.Upper, dst)
	}
}

func (host) Invert(m View) (failedOrder int, _ error) {
	if m.Type == elem.Float32 {
		return gemm.Product[float32](gemm.Installed[float32]).Invert(OnHost[float32](m)), nil
	}
	return gemm.Product[float64](gemm.Installed[float64]).Invert(OnHost[float64](m)), nil
}

func (host) Eigen(m, values View) (err error) {
	if m.Type == elem.Float32 {
		err = eigen.Symmetric(OnHost[float32](m), OnHost[float32](values).Data)
	} else {
		err = eigen.Symmetric(OnHost[float64](m), OnHost[float64](values).Data)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", fault.ErrInvalid, err)
	}
	return nil
}
