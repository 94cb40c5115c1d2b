package matrix

import (
	"cmp"
	"context"
	"fmt"

	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/kernel/gemm"
	"github.com/lbcomm/lbcomm/internal/kernel/vector"
)

// LocalNorm returns the Euclidean (Frobenius) norm of m's local part. It sums in float64, and
// neither overflows nor underflows on the way. The stride does not change the result's bits.
// On a device it waits for the stream.
func LocalNorm[F float32 | float64](m Matrix[F]) (float64, error) {
	const name, room = "norm", 1 << 20 // the bytes that are rescaled at a time, should that be needed
	local, err := locate(m)
	if err != nil {
		return 0, invalid(name, err)
	}
	if local.Empty() {
		return 0, nil
	}
	if local.space == device.Host {
		return hostNorm(local.Type, device.OnHost[F](local.View)), nil
	}
	squares, err := device.SumSquares(context.Background(), local.space, local.Type, []device.View{local.View}, room)
	return squares.Norm(), failure(name, err)
}

// hostNorm needs no temporary, and sums row by row even where the rows have no gaps.
func hostNorm[F float32 | float64](t elem.Type, x gemm.Matrix[F]) float64 {
	squares, _ := device.NewSquares(t, func(scale float64) (sum float64, _ error) { // which cannot fail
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
	return squares.Norm()
}

// LocalDot returns the sum of the products of corresponding elements in the local parts of a
// and b. It multiplies and sums in float64, and strides do not change the result's bits.
// On a device it waits for the stream.
func LocalDot[F float32 | float64](a, b Matrix[F]) (float64, error) {
	const name = "dot"
	var v [2]device.View
	space, err := locateAll(v[:], a, b)
	if err == nil && (v[0].Rows != v[1].Rows || v[0].Cols != v[1].Cols) {
		err = fmt.Errorf("a is %d×%d and b %d×%d; they must be alike", v[0].Rows, v[0].Cols, v[1].Rows, v[1].Cols)
	}
	if bad := cmp.Or(err, checkDealing(a, b, false)); bad != nil {
		return 0, invalid(name, bad)
	}
	if v[0].Empty() {
		return 0, nil
	}
	sum, err := space.Dot(context.Background(), v[0], v[1])
	return sum, failure(name, err)
}

// SummationDepth returns the most additions that a term passes through in a product on s whose
// inner dimension is k. The product's rounding error grows in proportion to it. On a device it is
// k, as in a plain loop. On the host it is much less for large k, since the sums of [BLAS] are blocked.
func SummationDepth(s Stream, k int) int {
	if s != nil {
		return k
	}
	return gemm.LongestSum(k)
}
