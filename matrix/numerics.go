package matrix

import (
	"errors"
	"fmt"

	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/kernel/gemm"
	"github.com/lbcomm/lbcomm/internal/kernel/vector"
)

// hostElements returns m's local part, which must be in host memory.
func hostElements[F float32 | float64](m Matrix[F]) (gemm.Matrix[F], error) {
	local, err := locate(m)
	if err != nil {
		return gemm.Matrix[F]{}, err
	}
	if local.space != device.Host {
		return gemm.Matrix[F]{}, errors.New("the matrix is on a device; Copy it to the host")
	}
	return device.OnHost[F](local.View), nil
}

// LocalNorm returns the Euclidean (Frobenius) norm of m's local part, which is in host
// memory. It sums in float64, and neither overflows nor underflows on the way.
func LocalNorm[F float32 | float64](m Matrix[F]) (float64, error) {
	x, err := hostElements(m)
	if err != nil {
		return 0, invalid("norm", err)
	}
	if x.Cols == 0 {
		return 0, nil
	}
	squares, err := device.NewSquares(elem.TypeOf[F](), func(scale float64) (sum float64, _ error) {
		for i := range x.Rows {
			row := x.Data[i*x.RowStep:][:x.Cols]
			if scale == 1 {
				sum += vector.SumOfSquares(row)
				continue
			}
			for _, v := range row {
				scaled := scale * float64(v)
				sum += float64(scaled * scaled) // the conversion keeps arm64 from fusing them
			}
		}
		return sum, nil
	})
	return squares.Norm(), err
}

// MirrorUpper makes a square matrix in host memory symmetric, by copying its upper
// triangle to the lower.
func MirrorUpper[F float32 | float64](m *Dense[F]) error {
	x, err := hostElements(m)
	if err == nil && x.Rows != x.Cols {
		err = fmt.Errorf("a %d×%d matrix; it must be square", x.Rows, x.Cols)
	}
	if err != nil {
		return invalid("mirror", err)
	}
	gemm.Mirror(gemm.Upper, x)
	return nil
}

// SummationDepth returns the most additions that a term passes through in a product of
// [BLAS] whose inner dimension is k. The product's rounding error grows in proportion to
// it. It is k for a plain loop, and much less here for large k, as the sums are blocked.
func SummationDepth(k int) int { return gemm.LongestSum(k) }
