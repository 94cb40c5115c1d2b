package matrix_test

import (
	"math"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/blas"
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

func TestSymmetricFunctionsEverywhere(t *testing.T) {
	everywhereAndOnFakeDriver(t, func(t *testing.T, s site) {
		s.run(t, 1, func(r *rank) {
			for _, n := range []int{1, 2, 45} {
				checkSymmetric[float32](t, r, n, 1e-4)
				checkSymmetric[float64](t, r, n, 1e-12)
			}
			indefinite, values := matrix.NewDense(2, 2, []float32{1, 2, 2, 1}).At, dense(r, 1, 2, constant[float32](0))
			r.fails(t, matrix.CholeskyInverse(dense(r, 2, 2, indefinite)), matrix.ErrNotPositiveDefinite, "leading 2×2 block")
			r.fails(t, matrix.SymmetricEigen(dense(r, 2, 2, constant(float32(math.Inf(1)))), values), engine.ErrInvalid, "all must be finite")
			holds(r, values, constant[float32](0))
			r.fails(t, matrix.SymmetricEigen(dense(r, 2, 2, constant[float32](math.MaxFloat32)), values), engine.ErrInvalid, "overflows")
			r.fails(t, matrix.PackUpper(values, dense(r, 2, 2, indefinite)), engine.ErrInvalid, "must be 1×3")
			r.fails(t, matrix.UnpackUpper(values, values), engine.ErrInvalid, "must be square")
		})
	})
}

// checkSymmetric works on views whose lower triangles are NaN.
func checkSymmetric[F float32 | float64](t *testing.T, r *rank, n int, tolerance float64) {
	at := func(i, j int) F { return F(math.Sin(float64(1+i*j+i+j)) + float64(n*max(0, 1-(i-j)*(i-j)))) }
	upper := func() *matrix.Dense[F] {
		return dense(r, n, n+1, func(i, j int) F { return []F{F(math.NaN()), at(i, j-1)}[min(1, max(0, j-i))] }).Slice(0, n, 1, n+1)
	}
	assertProduct := func(want, a, b *matrix.Dense[F]) {
		difference := dense(r, n, n, constant[F](0))
		check(matrix.Convert(difference, want))
		check(matrix.LocalGemm(blas.NoTrans, blas.NoTrans, 1, a, b, -1, difference))
		assert.Less(t, must(matrix.LocalNorm(difference)), tolerance*must(matrix.LocalNorm(want)), "order %d", n)
	}

	packed, whole := dense(r, 1, n*(n+1)/2, constant[F](0)), upper()
	check(matrix.PackUpper(packed, whole))
	holds(r, packed.Slice(0, 1, 0, n), at)
	check(matrix.Fill(whole, 0))
	check(matrix.UnpackUpper(whole, packed))
	holds(r, whole, at)

	inverse, identity := upper(), dense(r, n, n, constant[F](0))
	check(matrix.Fill(identity.Diagonal(), 1))
	check(matrix.CholeskyInverse(inverse))
	assertProduct(identity, whole, inverse)

	vectors, values, scaled := upper(), dense(r, 1, n, constant[F](0)), identity
	check(matrix.SymmetricEigen(vectors, values))
	check(matrix.MulElem(scaled, vectors, values))
	assertProduct(scaled, whole, vectors)
	assert.InEpsilon(t, math.Sqrt(float64(n)), must(matrix.LocalNorm(vectors)), tolerance)
}

func TestSymmetricEigenDoesNotAllocate(t *testing.T) {
	testkit.SkipUnlessPoolsKeep(t)
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // the pool would miss once on each processor
	m, values := tabulate(70, 70, inexact[float32](0)), matrix.NewDense[float32](1, 70, nil)
	require.NoError(t, matrix.SymmetricEigen(m, values))
	assert.Empty(t, testkit.Allocators(50, func() { check(matrix.SymmetricEigen(m, values)) }))
}
