package device

import (
	"context"

	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/kernel/gemm"
)

func (host) Dot(_ context.Context, a, b View) (float64, error) {
	if a.Type == elem.Float32 {
		return dot(OnHost[float32](a), OnHost[float32](b)), nil
	}
	return dot(OnHost[float64](a), OnHost[float64](b)), nil
}

// dot has four sums, since each addition to one must wait for the last. It goes row by
// row, so that strides do not change the order.
func dot[F gemm.Float](a, b gemm.Matrix[F]) float64 {
	product := func(x, y F) float64 { return float64(float64(x) * float64(y)) } // the conversion keeps arm64 from fusing it
	var s0, s1, s2, s3 float64
	for i := range a.Rows {
		x, y := a.Data[i*a.RowStep:][:a.Cols], b.Data[i*b.RowStep:][:a.Cols]
		for ; len(x) >= 4 && len(y) >= 4; x, y = x[4:], y[4:] {
			s0, s1, s2, s3 = s0+product(x[0], y[0]), s1+product(x[1], y[1]), s2+product(x[2], y[2]), s3+product(x[3], y[3])
		}
		for j := range x {
			s0 += product(x[j], y[j])
		}
	}
	return s0 + s1 + s2 + s3
}
