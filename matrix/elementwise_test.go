package matrix_test

import (
	"math"
	"testing"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
)

func TestElementwiseArithmetic(t *testing.T) {
	f, g := inexact[float32](0), inexact[float32](7)
	everywhere(t, func(t *testing.T, s site) {
		s.run(t, 1, func(r *rank) {
			frame, b := dense(r, 3, 40, f), dense(r, 3, 37, g)
			a, dst := frame.Slice(0, 3, 0, 37), dense(r, 3, 37, constant(float32(math.NaN())))
			for _, repeated := range [][2]int{{3, 37}, {1, 37}, {3, 1}, {1, 1}} {
				check(matrix.AddScaled(dst, a, 0.3, b.Slice(0, repeated[0], 0, repeated[1])))
				holds(r, dst, func(i, j int) float32 { return f(i, j) + float32(0.3*g(i%repeated[0], j%repeated[1])) }, repeated)
				check(matrix.MulElem(dst, a, b.Slice(0, repeated[0], 0, repeated[1])))
				holds(r, dst, func(i, j int) float32 { return f(i, j) * g(i%repeated[0], j%repeated[1]) }, repeated)
				check(matrix.DivElem(dst, a, b.Slice(0, repeated[0], 0, repeated[1])))
				holds(r, dst, func(i, j int) float32 { return f(i, j) / g(i%repeated[0], j%repeated[1]) }, repeated)
			}
			check(matrix.AddScaled(b, a, 2, b))
			check(matrix.Scale(b, -0.7, b))
			holds(r, b, func(i, j int) float32 { return -0.7 * (f(i, j) + 2*g(i, j)) })
			check(matrix.Scale(a, 2, a))
			holds(r, frame, func(i, j int) float32 { return f(i, j) * map[bool]float32{true: 2, false: 1}[j < 37] })

			r.fails(t, matrix.AddScaled(dst, a, 1, b.Slice(0, 2, 0, 37)), engine.ErrInvalid, "b is 2×37 and dst 3×37")
			r.fails(t, matrix.Scale(dst, 1, b.Slice(0, 1, 0, 37)), engine.ErrInvalid, "a is 1×37")
			r.fails(t, matrix.Scale(a, 1, frame.Slice(0, 3, 1, 38)), engine.ErrInvalid, "overlaps a in part")
			r.fails(t, matrix.AddScaled(a, a, 1, a.Slice(0, 1, 0, 37)), engine.ErrInvalid, "overlaps b in part")
			r.fails(t, matrix.Scale(dst, 1, nil), engine.ErrInvalid, "nil")
		})
	})
}

func TestAddScaledOnDists(t *testing.T) {
	everywhere(t, func(t *testing.T, s site) {
		s.run(t, 4, func(r *rank) {
			g := r.gridOf(2)
			y, bias := dealt(r, g, 4, 4, blocks, distinct(0)), dealt(r, g, 1, 4, layout(matrix.Star, matrix.MR), distinct(1))
			check(matrix.AddScaled(y, y, 2, bias))
			holdsShare(r, y, func(i, j int) float32 { return distinct(0)(i, j) + 2*distinct(1)(0, j) })
			// The local parts have one shape, but are not the same elements.
			r.fails(t, matrix.AddScaled(y, y, 1, dealt(r, g, 4, 4, layout(matrix.MR, matrix.MC), distinct(0))), engine.ErrInvalid, "dealt differently")
			r.fails(t, matrix.AddScaled(y, y, 1, dealt(r, g, 1, 4, blocks, distinct(0))), engine.ErrInvalid, "dealt differently")
			r.fails(t, matrix.Scale(y, 1, dealt(r, r.gridOf(2, 3, 2, 1, 0), 4, 4, blocks, distinct(0))), engine.ErrInvalid, "different grids")
		})
	})
}

// Long, short and misaligned rows each take their own path through the kernels.
func TestElementwiseInEveryShape(t *testing.T) {
	f, g := inexact[float64](0), inexact[float64](7)
	everywhere(t, func(t *testing.T, s site) {
		s.run(t, 1, func(r *rank) {
			for _, shape := range [][3]int{{1, 1031, 0}, {3, 1031, 1}, {3, 1030, 2}, {700, 3, 0}, {700, 4, 4}, {300, 1, 1}} {
				rows, cols, padding := shape[0], shape[1], shape[2]
				frame, column := dense(r, rows, cols+padding, f), dense(r, rows, 1, g)
				a := frame.Slice(0, rows, 0, cols)
				check(matrix.MulElem(a, a, dense(r, rows, cols, g)))
				check(matrix.DivElem(a, a, column))
				holds(r, frame, func(i, j int) float64 {
					if j >= cols {
						return f(i, j)
					}
					return f(i, j) * g(i, j) / g(i, 0)
				}, shape)
			}
		})
	})
}

// converts checks Convert from S to D, on whole matrices and on views.
func converts[D, S engine.Number](r *rank, want func(float32) D, from func(float32) S) {
	value := func(i, j int) float32 { return float32(i-j%128) / 8 } // exact in all four types
	for _, first := range []int{0, 1} {
		src := dense(r, 3, 301, func(i, j int) S { return from(value(i, j)) })
		dst := dense(r, 3, 301, constant(want(99)))
		check(matrix.Convert(dst.Slice(0, 3, first, 301), src.Slice(0, 3, first, 301)))
		holds(r, dst, func(i, j int) D {
			if j < first {
				return want(99)
			}
			return want(value(i, j))
		})
	}
}

func single(x float32) float32 { return x }
func double(x float32) float64 { return float64(x) }

func convertsToAll[S engine.Number](r *rank, from func(float32) S) {
	converts(r, single, from)
	converts(r, double, from)
	converts(r, engine.ToFloat16, from)
	converts(r, engine.ToBFloat16, from)
}

func TestConvert(t *testing.T) {
	everywhere(t, func(t *testing.T, s site) {
		s.run(t, 1, func(r *rank) {
			convertsToAll(r, single)
			convertsToAll(r, double)
			convertsToAll(r, engine.ToFloat16)
			convertsToAll(r, engine.ToBFloat16)

			m := dense(r, 2, 3, distinct(0))
			check(matrix.Convert(m, m))
			r.fails(t, matrix.Convert(m, dense(r, 2, 3, constant(1))), engine.ErrInvalid, "from int")
			r.fails(t, matrix.Convert(m, dense(r, 3, 2, constant(1.0))), engine.ErrInvalid, "src is 3×2")
			r.fails(t, matrix.Convert(m.Slice(0, 2, 0, 2), m.Slice(0, 2, 1, 3)), engine.ErrInvalid, "overlaps src")
			r.fails(t, matrix.Convert[float32, float64](m, nil), engine.ErrInvalid, "nil")
			g := r.gridOf(0)
			r.fails(t, matrix.Convert(dealt(r, g, 2, 2, blocks, distinct(0)), dealt(r, g, 2, 2, rows, constant(1.0))), engine.ErrInvalid, "dealt differently")
			if r.stream != nil {
				r.fails(t, matrix.Convert(m, matrix.NewDense[float64](2, 3, nil)), engine.ErrInvalid, "one stream")
			}
		})
	})
}

// By way of float32, a value just beside a tie would become the tie.
func TestConvertRoundsOnce(t *testing.T) {
	const tiny = 0x1p-40
	offsets := []float64{0.5 + tiny, 0.5, 0.5 - tiny, 1.5 + tiny, 1.5, 1.5 - tiny, math.Inf(1), 1e300}
	units := []float32{1, 0, 0, 2, 2, 1, float32(math.Inf(1)), float32(math.Inf(1))}
	everywhere(t, func(t *testing.T, s site) {
		s.run(t, 1, func(r *rank) {
			n := len(offsets)
			half, brain := dense(r, 2, n, constant(engine.Float16{})), dense(r, 2, n, constant(engine.BFloat16{}))
			check(matrix.Convert(half, dense(r, 2, n, func(i, j int) float64 { return float64(1-2*i) * (1024 + offsets[j]) })))
			check(matrix.Convert(brain, dense(r, 2, n, func(i, j int) float64 { return float64(1-2*i) * (128 + offsets[j]) })))
			holds(r, half, func(i, j int) engine.Float16 { return engine.ToFloat16(float32(1-2*i) * (1024 + units[j])) })
			holds(r, brain, func(i, j int) engine.BFloat16 { return engine.ToBFloat16(float32(1-2*i) * (128 + units[j])) })
		})
	})
}
