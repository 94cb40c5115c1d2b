package matrix_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/blas/gonum"
	"gonum.org/v1/gonum/mat"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/matrix"
)

// otherBLAS counts as an installed one, and has gonum's checks of its arguments.
type otherBLAS struct{ gonum.Implementation }

func TestSymmetricEigenAgreesWithGonum(t *testing.T) {
	const n = 70
	at := func(i, j int) float64 { return math.Sin(float64(1 + i*j + i + j)) }
	data, _ := tabulate(n, n, at).Raw()
	var want mat.EigenSym
	require.True(t, want.Factorize(mat.NewSymDense(n, data), true))
	var vectors mat.Dense
	want.VectorsTo(&vectors)

	compare := func() {
		whole := tabulate(n+1, n+2, at) // the values lie just below the matrix
		m, values := whole.Slice(0, n, 0, n), whole.Slice(n, n+1, 1, n+1)
		require.NoError(t, matrix.SymmetricEigen(m, values))
		for j, value := range want.Values(nil) {
			assert.InDelta(t, value, values.At(0, j), 1e-12)
			assert.InDelta(t, 1, math.Abs(mat.Dot(vectors.ColView(j), matrix.ToGonum(m).ColView(j))), 1e-12)
			assert.Equal(t, at(j, n), whole.At(j, n))
		}
	}
	compare()
	install(t, otherBLAS{}, otherBLAS{})
	compare()
}

func TestSymmetricEigenRefusals(t *testing.T) {
	zeros := func(rows, cols int) *matrix.Dense[float32] { return matrix.NewDense[float32](rows, cols, nil) }
	refused := func(m, values *matrix.Dense[float32], text string) {
		t.Helper()
		err := matrix.SymmetricEigen(m, values)
		assert.ErrorIs(t, err, engine.ErrInvalid)
		assert.ErrorContains(t, err, text)
	}
	m := zeros(2, 2)
	refused(nil, zeros(1, 2), "nil")
	refused(m, nil, "nil")
	refused(zeros(2, 3), zeros(1, 2), "must be square")
	refused(m, zeros(2, 1), "must be 1×2")
	refused(m, m.Slice(1, 2, 0, 2), "overlap")
	refused(tabulate(2, 2, constant[float32](math.MaxFloat32)), zeros(1, 2), "overflows")
	refused(matrix.NewDense(2, 2, []float32{1, 2, 3, float32(math.NaN())}), zeros(1, 2), "element (1, 1) is NaN")

	infinite := float32(math.Inf(-1))
	data := []float32{1, infinite, 3, 4, 5, 6}
	refused(matrix.NewDense(2, 2, data[:4]), matrix.NewDense(1, 2, data[4:]), "element (0, 1) is -Inf")
	assert.Equal(t, []float32{1, infinite, 3, 4, 5, 6}, data)

	assert.NoError(t, matrix.SymmetricEigen(zeros(0, 0), zeros(1, 0)))
}

func TestSymmetricEigenIsForTheHost(t *testing.T) {
	everywhere(t, func(t *testing.T, s site) {
		s.run(t, 1, func(r *rank) {
			m := dense(r, 2, 2, constant[float32](1))
			err := matrix.SymmetricEigen(m, dense(r, 1, 2, constant[float32](0)))
			if m.Stream() == nil {
				assert.NoError(t, err)
			} else {
				r.fails(t, err, engine.ErrInvalid, "on a device")
			}
		})
	})
}

func TestSymmetricEigenDoesNotAllocate(t *testing.T) {
	testkit.SkipUnlessPoolsKeep(t)
	m, values := tabulate(70, 70, inexact[float32](0)), matrix.NewDense[float32](1, 70, nil)
	require.NoError(t, matrix.SymmetricEigen(m, values))
	// A pool misses when the goroutine changes processors, and a new workspace takes dozens of
	// allocations. The calls must far outnumber those, or one miss looks like one in each call.
	assert.Empty(t, testkit.Allocators(1000, func() { check(matrix.SymmetricEigen(m, values)) }))
}
