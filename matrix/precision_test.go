package matrix_test

import (
	"math"
	"testing"

	"github.com/lbcomm/lbcomm/internal/dist"

	"github.com/stretchr/testify/assert"
	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/matrix"
)

// withBits rounds x to nearest, ties to even.
func withBits(x float32, bits int) float32 {
	fraction, exponent := math.Frexp(float64(x))
	return float32(math.Ldexp(math.RoundToEven(math.Ldexp(fraction, bits)), exponent-bits))
}

var significantBits = map[matrix.Precision]int{0: 24, matrix.TF32: 11, matrix.BF16: 8}

// fine has values of 14 bits, an eighth of them ties at TF32.
func fine(i, j int) float32 { return float32(1-j%2*2) * (1 + float32((i*2731+j*613)%8192)/8192) }

// selects is a matrix that takes row j mod k of the other factor to column j. Its 1s are
// exact only once they are rounded, so that the product shows how both operands were.
func selects(k int, p matrix.Precision) func(i, j int) float32 {
	return func(i, j int) float32 {
		switch {
		case i != j%k:
			return 0
		case p == 0:
			return 1
		}
		return 1 + 0x1p-13
	}
}

func TestLocalGemmRoundsItsOperands(t *testing.T) {
	everywhere(t, func(t *testing.T, s site) {
		shapes := [][3]int{{1, 1, 1}, {1, 40, 24}, {40, 1, 24}, {24, 40, 1}, {19, 21, 23}, {64, 64, 64}}
		if t.Name() == "TestLocalGemmRoundsItsOperands/gpu" { // which leaves it to cuBLAS to round large ones
			shapes = append(shapes, [][3]int{{648, 648, 648}, {64, 2048, 2048}, {2048, 64, 2048}, {2048, 2048, 64}, {64, 64, 65536}, {1001, 1002, 1004}}...)
		}
		s.run(t, 1, func(r *rank) {
			for p, bits := range significantBits {
				for _, shape := range shapes {
					m, n, k := shape[0], shape[1], shape[2]
					for _, tA := range []blas.Transpose{blas.NoTrans, blas.Trans} {
						for _, tB := range []blas.Transpose{blas.NoTrans, blas.Trans} {
							rowsA, colsA, valuesA := stored(tA, m, k, fine)
							rowsB, colsB, valuesB := stored(tB, k, n, selects(k, p))
							a, c := dense(r, rowsA, colsA, valuesA), dense(r, m, n, constant[float32](0x1p-20))
							check(matrix.LocalGemm(tA, tB, 0.5, a, dense(r, rowsB, colsB, valuesB), 3, c, p))
							holds(r, c, func(i, j int) float32 { return withBits(fine(i, j%k), bits)/2 + 0x3p-20 }, p, shape, tA, tB)
							holds(r, a, valuesA)
						}
					}
				}
			}
		})
	})
}

func TestGemmRoundsItsOperands(t *testing.T) {
	everywhere(t, func(t *testing.T, s site) {
		s.run(t, 4, func(r *rank) {
			r.limits = dist.Limits{Round: 256, Panel: 8}
			g := r.gridOf(2)
			for _, p := range []matrix.Precision{matrix.TF32, matrix.BF16} {
				for _, l := range []matrix.Layout{blocks, rows, columns, {}, layout(matrix.Circ, matrix.Circ)} {
					for _, shape := range [][3]int{{40, 37, 19}, {40, 19, 90}, {3, 2, 90}} {
						m, n, k := shape[0], shape[1], shape[2]
						c := dealt(r, g, m, n, blocks, constant[float32](0x1p-20))
						check(matrix.Gemm(r.ctx, blas.NoTrans, blas.NoTrans, 1, dealt(r, g, m, k, l, fine), dealt(r, g, k, n, l, selects(k, p)), 1, c, p))
						holdsShare(r, c, func(i, j int) float32 { return withBits(fine(i, j%k), significantBits[p]) + 0x1p-20 }, p, l, shape)
					}
				}
			}
		})
	})
}

func TestPanelsTravelIn16Bits(t *testing.T) {
	everywhere(t, func(t *testing.T, s site) {
		s.run(t, 4, func(r *rank) {
			family := (*comm.Comm)(r.Comm).NewFamily()
			g := r.gridOf(2)
			a, c := dealt(r, g, 64, 64, blocks, fine), dealt(r, g, 64, 64, blocks, fine)
			for i, p := range []matrix.Precision{0, matrix.TF32, matrix.BF16} {
				family.ResetStats()
				check(r.sync(matrix.Gemm(r.ctx, blas.NoTrans, blas.NoTrans, 1, a, a, 0, c, p)))
				assert.EqualValues(t, 2*32*32*[]int{4, 4, 2}[i], family.Stats().BytesReceived, p)
			}
		})
	})
}

func TestBadPrecisions(t *testing.T) {
	const no = blas.NoTrans
	site{testkit.Context(t), onHost}.run(t, 2, func(r *rank) {
		wide, narrow := matrix.NewDense[float64](0, 0, nil), matrix.NewDense[float32](0, 0, nil)
		check(matrix.LocalGemm(no, no, 1, wide, wide, 0, wide, 0))
		r.fails(t, matrix.LocalGemm(no, no, 1, wide, wide, 0, wide, matrix.TF32), engine.ErrInvalid, "TF32 with float64")
		r.fails(t, matrix.LocalGemm(no, no, 1, narrow, narrow, 0, narrow, 7), engine.ErrInvalid, "Precision(7)")
		r.fails(t, matrix.LocalGemm(no, no, 1, narrow, narrow, 0, narrow, matrix.TF32, matrix.BF16), engine.ErrInvalid, "one at most")
		g := r.gridOf(0)
		a, c := dealt(r, g, 4, 4, blocks, fine), dealt(r, g, 4, 4, blocks, fine)
		r.fails(t, matrix.Gemm(r.ctx, no, no, 1, a, a, 0, c, matrix.Precision(r.Rank())), engine.ErrMismatch, "TF32")
	})
}
