package matrix_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/mat"
	"pgregory.net/rapid"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/grid"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/dist"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/matrix"
)

// small has small integers, whose products add up exactly in any order.
func small[T float32 | float64](seed int) func(i, j int) T {
	return func(i, j int) T { return T((seed+i*(7+seed)+j*j*3+i*j)%11 - 5) }
}

type gemmCase struct {
	TA, TB      blas.Transpose
	M, N, K     int
	Alpha, Beta float64
	A, B, C     matrixSpec
}

// stored returns the dimensions and values of the matrix whose op is rows×cols with f's.
func stored[T any](t blas.Transpose, rows, cols int, f func(i, j int) T) (int, int, func(i, j int) T) {
	if t == blas.NoTrans {
		return rows, cols, f
	}
	return cols, rows, func(i, j int) T { return f(j, i) }
}

func multiply[T float32 | float64](r *rank, grids []*grid.Grid, g gemmCase) {
	ab := func(int, int) float64 { return 0 }
	if g.M*g.N*g.K > 0 {
		var product mat.Dense
		product.Mul(matrix.ToGonum(tabulate(g.M, g.K, small[float64](1))), matrix.ToGonum(tabulate(g.K, g.N, small[float64](2))))
		ab = product.At
	}
	nan := constant(T(math.NaN()))
	valuesA, valuesC := small[T](1), small[T](3)
	if g.Alpha == 0 {
		valuesA = nan
	}
	if g.Beta == 0 {
		valuesC = nan
	}
	rowsA, colsA, valuesA := stored(g.TA, g.M, g.K, valuesA)
	rowsB, colsB, valuesB := stored(g.TB, g.K, g.N, small[T](2))
	a, _ := build(r, grids, g.A, rowsA, colsA, valuesA)
	b, _ := build(r, grids, g.B, rowsB, colsB, valuesB)
	c, intact := build(r, grids, g.C, g.M, g.N, valuesC)
	check(matrix.Gemm(r.ctx, g.TA, g.TB, T(g.Alpha), a, b, T(g.Beta), c))
	holdsShare(r, c, func(i, j int) T { return T(g.Alpha*ab(i, j) + g.Beta*small[float64](3)(i, j)) }, g)
	holdsShare(r, b, valuesB, g)
	intact()
}

func TestGemmProperty(t *testing.T) {
	transposes := rapid.SampledFrom([]blas.Transpose{blas.NoTrans, blas.Trans, blas.ConjTrans})
	extents := rapid.SampledFrom([]int{13, 5, 29, 2, 8, 1, 40, 3, 0})
	everywhere(t, func(t *testing.T, s site) {
		rapid.Check(t, func(t *rapid.T) {
			n := drawRanks.Draw(t, "ranks")
			specs := drawGrids(t, n, 2)
			var cases [4]gemmCase
			for i := range cases {
				cases[i] = gemmCase{
					transposes.Draw(t, "tA"), transposes.Draw(t, "tB"),
					extents.Draw(t, "m"), extents.Draw(t, "n"), extents.Draw(t, "k"),
					rapid.SampledFrom([]float64{1, -0.5, 2, 3, 0}).Draw(t, "alpha"), rapid.SampledFrom([]float64{0, 1, -1.5}).Draw(t, "beta"),
					drawMatrix(t, len(specs)), drawMatrix(t, len(specs)), drawMatrix(t, len(specs)),
				}
			}
			limits := drawLimits(t)
			s.run(t, n, func(r *rank) {
				r.limits = limits
				grids := r.gridsOf(specs)
				for i, g := range cases {
					switch {
					case !takesPart(grids, g.A, g.B, g.C):
					case i%2 == 0:
						multiply[float32](r, grids, g)
					default:
						multiply[float64](r, grids, g)
					}
				}
			})
		})
	})
}

func TestGemmInEachLayoutAndShape(t *testing.T) {
	everywhere(t, func(t *testing.T, s site) {
		s.run(t, 6, func(r *rank) {
			r.limits = dist.Limits{Round: 1 << 20, Panel: 16}
			grids := []*grid.Grid{r.gridOf(2)}
			for _, l := range sampledLayouts() {
				spec := matrixSpec{Layout: l}
				for _, e := range [][3]int{{40, 37, 19}, {40, 19, 90}, {19, 40, 90}, {3, 2, 90}} {
					multiply[float32](r, grids, gemmCase{blas.NoTrans, blas.NoTrans, e[0], e[1], e[2], 2, -1, spec, spec, spec})
				}
			}
		})
	})
}

func TestLocalGemmOnViews(t *testing.T) {
	everywhere(t, func(t *testing.T, s site) {
		s.run(t, 1, func(r *rank) {
			f := small[float64](1)
			m := dense(r, 3, 9, f)
			a, b, c := m.Slice(0, 3, 0, 2), m.Slice(0, 3, 2, 6), m.Slice(0, 2, 6, 9)
			r.fails(t, matrix.LocalGemm(blas.Trans, blas.NoTrans, 2, a, nil, 3, c), engine.ErrInvalid, "nil")
			if r.stream != nil {
				r.fails(t, matrix.LocalGemm(blas.Trans, blas.NoTrans, 2, a, tabulate(3, 3, f), 3, c), engine.ErrInvalid, "one stream")
			}
			r.fails(t, matrix.LocalGemm(blas.Trans, blas.NoTrans, 2, a, b, 3, c), engine.ErrInvalid, "(3×2)ᵀ·(3×4) into 2×3")
			r.fails(t, matrix.LocalGemm(blas.Trans, blas.NoTrans, 2, a, m.Slice(0, 3, 4, 7), 3, c), engine.ErrInvalid, "overlaps")

			check(matrix.LocalGemm(blas.Trans, blas.NoTrans, 2, a, b.Slice(0, 3, 0, 3), 3, c))
			want := func(i, j int) float64 {
				return 2*(f(0, i)*f(0, 2+j)+f(1, i)*f(1, 2+j)+f(2, i)*f(2, 2+j)) + 3*f(i, 6+j)
			}
			holds(r, c, want)
			check(matrix.LocalGemm(blas.NoTrans, blas.Trans, 1, a.Slice(0, 2, 0, 0), b.Slice(0, 3, 0, 0), -1, c))
			holds(r, c, func(i, j int) float64 { return -want(i, j) })
			holds(r, m.Slice(0, 3, 0, 6), f)
		})
	})
}

func TestDataParallelLayerMovesOnlyGradients(t *testing.T) {
	everywhere(t, func(t *testing.T, s site) {
		s.run(t, 4, func(r *rank) {
			family := (*comm.Comm)(r.Comm).NewFamily()
			grids := []*grid.Grid{r.gridOf(0)}
			whole, samples := matrixSpec{}, matrixSpec{Layout: columns}
			multiply[float32](r, grids, gemmCase{blas.NoTrans, blas.NoTrans, 8, 3, 12, 1, 0, whole, samples, samples})
			multiply[float32](r, grids, gemmCase{blas.Trans, blas.NoTrans, 12, 3, 8, 1, 0, whole, samples, samples})
			assert.Zero(t, family.Stats().BytesReceived)

			multiply[float32](r, grids, gemmCase{blas.NoTrans, blas.Trans, 8, 12, 256, 1, 0, samples, samples, whole})
			assert.EqualValues(t, 2*8*12*4*3/4, family.Stats().BytesReceived, "a reduce-scatter and an allgather")
		})
	})
}

func TestCopiesOfASumHaveTheSameBits(t *testing.T) {
	inexact := inexact[float32](0)
	everywhere(t, func(t *testing.T, s site) {
		s.run(t, 5, func(r *rank) {
			g := r.gridOf(0)
			x, c := dealt(r, g, 6, 500, columns, inexact), dealt(r, g, 6, 6, matrix.Layout{}, inexact)
			check(matrix.Gemm(r.ctx, blas.NoTrans, blas.Trans, 0.1, x, x, 0.3, c))
			first := matrix.NewDense[float32](6, 6, nil)
			check(matrix.Copy(r.ctx, first, c))
			check(matrix.Broadcast(r.ctx, r.Comm, first, 0))
			holdsShare(r, c, first.At)
		})
	})
}

func TestCopiesOfAProductHaveTheSameBitsWhateverTheirStrides(t *testing.T) {
	site{testkit.Context(t), onHost}.run(t, 2, func(r *rank) {
		g, padded := r.gridOf(0), tabulate(64, 64+r.Rank(), inexact[float32](0))
		a, c := must(matrix.WrapDist(g, 64, 64, matrix.Layout{}, padded.Slice(0, 64, 0, 64))), dealt(r, g, 64, 64, matrix.Layout{}, distinct(0))
		check(matrix.Gemm(r.ctx, blas.NoTrans, blas.Trans, 1, a, a, 0, c))
		first := tabulate(64, 64, c.Local().At)
		check(matrix.Broadcast(r.ctx, r.Comm, first, 0))
		holdsShare(r, c, first.At)
	})
}

func TestZeroTimesNaNIsNaN(t *testing.T) {
	everywhere(t, func(t *testing.T, s site) {
		s.run(t, 2, func(r *rank) {
			g := r.gridOf(0)
			zero, nan := dealt(r, g, 1, 1, blocks, constant(0.0)), dealt(r, g, 1, 1, blocks, constant(math.NaN()))
			for _, tA := range []blas.Transpose{blas.NoTrans, blas.Trans} {
				for _, tB := range []blas.Transpose{blas.NoTrans, blas.Trans} {
					c := dealt(r, g, 1, 1, blocks, constant(1.0))
					check(matrix.Gemm(r.ctx, tA, tB, 1, zero, nan, 0, c))
					assert.True(t, math.IsNaN(must(matrix.Collect(r.ctx, c)).At(0, 0)))
				}
			}
		})
	})
}

func TestGemmRefusals(t *testing.T) {
	type dist32 = *matrix.Dist[float32]
	const no = blas.NoTrans
	everywhere(t, func(t *testing.T, s site) {
		for text, gemm := range map[string]func(r *rank, square, wide, c dist32) error{
			"overlaps": func(r *rank, square, _, c dist32) error { return matrix.Gemm(r.ctx, no, no, 1, square, c, 0, c) },
			"nil":      func(r *rank, square, _, c dist32) error { return matrix.Gemm(r.ctx, no, no, 1, nil, square, 0, c) },
			"transpose 'x'": func(r *rank, square, _, c dist32) error {
				return matrix.Gemm(r.ctx, no, 'x', 1, square, square, 0, c)
			},
			"(4×4)·(4×6)ᵀ into 4×4": func(r *rank, square, wide, c dist32) error {
				return matrix.Gemm(r.ctx, no, blas.Trans, 1, square, wide, 0, c)
			},
		} {
			s.run(t, 2, func(r *rank) {
				g := r.gridOf(0)
				f := small[float32](0)
				r.fails(t, gemm(r, dealt(r, g, 4, 4, blocks, f), dealt(r, g, 4, 6, blocks, f), dealt(r, g, 4, 4, blocks, f)), engine.ErrInvalid, text)
			})
		}
		s.run(t, 2, func(r *rank) {
			g := r.gridOf(0)
			a, c := dealt(r, g, 4, 4, blocks, distinct(0)), dealt(r, g, 4, 4, blocks, distinct(0))
			r.fails(t, matrix.Gemm(r.ctx, no, no, float32(1+r.Rank()), a, a, 0, c), engine.ErrMismatch, "")
		})
	})
}

// The fake device counts every byte, temporaries included.
func TestTemporariesAreBounded(t *testing.T) {
	const n, size, round, panel = 4, 64, 1024, 8
	site{testkit.Context(t), onFake}.run(t, n, func(r *rank) {
		r.limits = dist.Limits{Round: round, Panel: panel}
		g, s := r.gridOf(0), r.stream.(*fakeStream)
		extra := func(call func() error) int {
			s.peak = s.live
			check(r.sync(call()))
			return s.peak - s.live
		}
		for i, from := range allLayouts {
			to := allLayouts[(5*i+3)%len(allLayouts)]
			a, c := dealt(r, g, size, size, from, distinct(0)), dealt(r, g, size, size, to, distinct(0))
			assert.LessOrEqual(t, extra(func() error { return matrix.Redistribute(r.ctx, c, a) }), 2*round, "%v to %v", from, to)
			assert.LessOrEqual(t, extra(func() error { return matrix.Gemm(r.ctx, blas.Trans, blas.NoTrans, 1, a, a, 0, c) }),
				4*(size*size/n+2*size*panel)+2*round, "%v into %v", from, to)
		}
	})
}
