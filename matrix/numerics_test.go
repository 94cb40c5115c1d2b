package matrix_test

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/matrix"
)

func TestLocalNormKeepsItsRange(t *testing.T) {
	everywhereAndOnFakeDriver(t, func(t *testing.T, s site) {
		s.run(t, 1, func(r *rank) {
			for _, unit := range []float64{0, 1, 0x1p1000, 0x1p-1060, math.Inf(1)} {
				view := dense(r, 2, 2, matrix.NewDense(2, 2, []float64{3 * unit, math.NaN(), -4 * unit, math.NaN()}).At).Slice(0, 2, 0, 1)
				assert.Equal(t, 5*unit, must(matrix.LocalNorm(view)))
			}
			assert.Equal(t, 0x5p120, must(matrix.LocalNorm(dense(r, 1, 2, matrix.NewDense(1, 2, []float32{0x3p120, 0x4p120}).At))))
			assert.Zero(t, must(matrix.LocalNorm(dense(r, 3, 0, constant[float32](1)))))
		})
	})
	_, err := matrix.LocalNorm[float32](nil)
	assert.ErrorIs(t, err, engine.ErrInvalid)
}

func TestLocalDot(t *testing.T) {
	everywhereAndOnFakeDriver(t, func(t *testing.T, s site) {
		s.run(t, 1, func(r *rank) {
			const rows, cols = 130, 131 // more than a GPU's block takes
			a, b := dense(r, rows, cols, distinct(1)), dense(r, rows, cols+3, distinct(2))
			var want float64
			for i := range rows * cols {
				want += float64(distinct(1)(i/cols, i%cols)) * float64(distinct(2)(i/cols, i%cols+1))
			}
			assert.Equal(t, want, must(matrix.LocalDot(a, b.Slice(0, rows, 1, cols+1))))
			assert.InEpsilon(t, math.Pow(must(matrix.LocalNorm(a)), 2), must(matrix.LocalDot(a, a)), 1e-14)
			assert.Zero(t, must(matrix.LocalDot(a.Slice(0, 0, 0, 1), b.Slice(0, 0, 0, 1))))
			_, err := matrix.LocalDot(a, b)
			r.fails(t, err, engine.ErrInvalid, "must be alike")
		})
	})
}

// Ranks that scale their copies of a gradient by these would otherwise drift apart.
func TestStridesDoNotChangeNormOrDot(t *testing.T) {
	const rows, cols = 37, 11
	random := rand.New(rand.NewPCG(19, 0))
	plain, padded := matrix.NewDense[float64](rows, cols, nil), matrix.NewDense[float64](rows, cols+1, nil).Slice(0, rows, 0, cols)
	for range 20 {
		for i := range rows * cols {
			plain.Set(i/cols, i%cols, random.NormFloat64())
		}
		check(matrix.Convert(padded, plain))
		assert.Equal(t, must(matrix.LocalNorm(plain)), must(matrix.LocalNorm(padded)))
		assert.Equal(t, must(matrix.LocalDot(plain, plain)), must(matrix.LocalDot(plain, padded)))
	}
}

func TestFillReshapeAndDiagonal(t *testing.T) {
	everywhereAndOnFakeDriver(t, func(t *testing.T, s site) {
		s.run(t, 1, func(r *rank) {
			m := dense(r, 2, 6, constant[float32](float32(math.NaN())))
			check(matrix.Fill(m, 0))
			check(matrix.Fill(m.Reshape(3, 4).Slice(0, 3, 1, 4).Diagonal(), 7))
			check(matrix.Fill(m.Slice(0, 0, 0, 6).Reshape(4, 0).Diagonal(), 1))
			holds(r, m, matrix.NewDense(2, 6, []float32{0, 7, 0, 0, 0, 0, 7, 0, 0, 0, 0, 7}).At)
			assert.Panics(t, func() { m.Reshape(5, 2) })
			assert.Panics(t, func() { m.Reshape(-2, -6) })
			assert.Panics(t, func() { m.Slice(0, 2, 0, 2).Reshape(1, 4) })
		})
	})
}
