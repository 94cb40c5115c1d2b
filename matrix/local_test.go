package matrix_test

import (
	"math"
	"math/rand/v2"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas32"
	"gonum.org/v1/gonum/blas/blas64"
	"gonum.org/v1/gonum/blas/testblas"
	"gonum.org/v1/gonum/mat"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/matrix"
)

func inexact[T float32 | float64](seed int) func(i, j int) T {
	return func(i, j int) T { return T(math.Sin(float64(seed + 31*i + j))) }
}

func TestBLASPassesGonumsSuites(t *testing.T) {
	testblas.TestDgemm(t, matrix.BLAS{})
	testblas.DsyrkTest(t, matrix.BLAS{})
	testblas.DtrsmTest(t, matrix.BLAS{})
	one := []float32{1}
	assert.PanicsWithValue(t, "blas: insufficient length of a", func() {
		matrix.BLAS{}.Sgemm(blas.NoTrans, blas.NoTrans, 1, 1, 2, 1, one, 2, []float32{1, 1}, 1, 0, one, 1)
	})
}

func TestBLASSolvesEdgeCasesAsGonumDoes(t *testing.T) {
	assert.NotPanics(t, func() {
		matrix.BLAS{}.Dtrsm(blas.Left, blas.Upper, blas.NoTrans, blas.NonUnit, 2, 0, 3, []float64{1, 0, 0, 1}, 2, nil, 1)
	}, "no right-hand sides")
	b := []float64{math.NaN()}
	matrix.BLAS{}.Dtrsm(blas.Left, blas.Upper, blas.NoTrans, blas.NonUnit, 1, 1, 1, []float64{math.Inf(1)}, 1, b, 1)
	assert.True(t, math.IsNaN(b[0]), "NaN over infinity is %v", b[0])
}

func install(t *testing.T, single blas.Float32, double blas.Float64) {
	oldSingle, oldDouble := blas32.Implementation(), blas64.Implementation()
	blas32.Use(single)
	blas64.Use(double)
	t.Cleanup(func() {
		blas32.Use(oldSingle)
		blas64.Use(oldDouble)
	})
}

func positiveDefinite(n int) *matrix.Dense[float64] {
	random := rand.New(rand.NewPCG(13, 0))
	m := tabulate(n, n, func(i, j int) float64 { return map[bool]float64{true: 1}[i == j] })
	check(matrix.LocalSyrk(blas.NoTrans, 0.1, tabulate(n, 9, func(int, int) float64 { return random.NormFloat64() }), 1, m))
	return m
}

func TestLAPACKOnOurBLASAgreesWithCholeskyInverse(t *testing.T) {
	install(t, matrix.BLAS{}, matrix.BLAS{})
	m := positiveDefinite(150)
	var want mat.Dense
	require.NoError(t, want.Inverse(matrix.ToGonum(m)))
	require.NoError(t, matrix.CholeskyInverse(m))
	assert.True(t, mat.EqualApprox(&want, matrix.ToGonum(m), 1e-12))
}

type countingBLAS struct {
	matrix.BLAS
	calls *atomic.Int64
}

func (g countingBLAS) Sgemm(tA, tB blas.Transpose, m, n, k int, alpha float32, a []float32, lda int, b []float32, ldb int, beta float32, c []float32, ldc int) {
	g.calls.Add(1)
	g.Implementation.Sgemm(tA, tB, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc)
}

func (g countingBLAS) Dgemm(tA, tB blas.Transpose, m, n, k int, alpha float64, a []float64, lda int, b []float64, ldb int, beta float64, c []float64, ldc int) {
	g.calls.Add(1)
	g.Implementation.Dgemm(tA, tB, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc)
}

func TestAnInstalledBLASTakesOver(t *testing.T) {
	want, got := positiveDefinite(70), positiveDefinite(70)
	require.NoError(t, matrix.CholeskyInverse(want))
	counter := countingBLAS{calls: new(atomic.Int64)}
	install(t, counter, counter)

	require.NoError(t, matrix.CholeskyInverse(got))
	assert.True(t, mat.EqualApprox(matrix.ToGonum(want), matrix.ToGonum(got), 1e-12))
	assert.Positive(t, counter.calls.Swap(0))

	column, c := tabulate(3, 1, constant[float32](2)), matrix.NewDense[float32](1, 1, nil)
	require.NoError(t, matrix.LocalGemm(blas.Trans, blas.NoTrans, 1, column, column, 0, c))
	require.NoError(t, matrix.LocalSyrk(blas.Trans, 1, column, 1, c))
	assert.EqualValues(t, 24, c.At(0, 0))
	assert.EqualValues(t, 2, counter.calls.Load())
}

func TestCholeskyInverseRefusals(t *testing.T) {
	err := matrix.CholeskyInverse(matrix.NewDense(2, 2, []float32{1, 2, 2, 1}))
	assert.ErrorIs(t, err, matrix.ErrNotPositiveDefinite)
	assert.ErrorContains(t, err, "leading 2×2 block")
	assert.ErrorIs(t, matrix.CholeskyInverse(matrix.NewDense[float32](2, 3, nil)), engine.ErrInvalid)
	assert.ErrorIs(t, matrix.CholeskyInverse[float32](nil), engine.ErrInvalid)
	assert.NoError(t, matrix.CholeskyInverse(new(matrix.Dense[float32])))
}

func TestLocalSyrk(t *testing.T) {
	everywhere(t, func(t *testing.T, s site) {
		s.run(t, 1, func(r *rank) {
			x := dense(r, 5, 71, small[float32](1)).Slice(0, 5, 1, 71)
			want, got := dense(r, 70, 70, constant[float32](3)), dense(r, 70, 70, constant[float32](3))
			check(matrix.LocalGemm(blas.Trans, blas.NoTrans, 2, x, x, -1, want))
			check(matrix.LocalSyrk(blas.Trans, 2, x, -1, got))
			onHost := matrix.NewDense[float32](70, 70, nil)
			check(matrix.Copy(r.ctx, onHost, want))
			holds(r, got, onHost.At)
			check(matrix.LocalSyrk(blas.Trans, 1, x.Slice(0, 0, 0, 70), 0, got))
			holds(r, got, constant[float32](0))
			r.fails(t, matrix.LocalSyrk(blas.NoTrans, 1, x, 0, got), engine.ErrInvalid, "into 70×70")
		})
	})
}

func TestLocalArithmeticDoesNotAllocate(t *testing.T) {
	testkit.SkipUnlessPoolsKeep(t)
	a, c := tabulate(70, 70, inexact[float32](0)), tabulate(70, 70, inexact[float32](1))
	column, half, wide := a.Slice(0, 70, 0, 1), matrix.NewDense[engine.Float16](3, 3, nil), matrix.NewDense[float64](3, 3, nil)
	packed, diagonal := matrix.NewDense[float32](1, 70*71/2, nil), c.Diagonal()
	assert.Empty(t, testkit.Allocators(20, func() {
		check(matrix.LocalGemm(blas.Trans, blas.Trans, 1, a, a, 0, c))
		check(matrix.LocalSyrk(blas.Trans, 1, a, 0, c))
		check(matrix.AddScaled(c, c, 2, a))
		check(matrix.Scale(c, 2, c))
		check(matrix.DivElem(c, c, column))
		check(matrix.LocalGemm(blas.NoTrans, blas.Trans, 1, a, a, 0, c, matrix.BF16))
		check(matrix.Convert(half, wide))
		check(matrix.MulElem(c, c, a))
		check(matrix.PackUpper(packed, a))
		check(matrix.UnpackUpper(c, packed))
		must(matrix.LocalNorm(a))
		must(matrix.LocalNorm(wide)) // zeros, which are summed again with a scale
		must(matrix.LocalDot(a, c))
		check(matrix.Fill(c, 1))
		check(matrix.Fill(diagonal, 2))
		check(matrix.CholeskyInverse(c))
	}))
}

func TestFindOverlap(t *testing.T) {
	everywhere(t, func(t *testing.T, s site) {
		s.run(t, 1, func(r *rank) {
			m := dense(r, 4, 6, distinct(0))
			ms := []*matrix.Dense[float32]{m.Slice(0, 4, 3, 6), nil, tabulate(4, 6, distinct(0)), m.Slice(0, 2, 0, 3), m.Slice(1, 1, 0, 6), m.Slice(2, 4, 0, 3)}
			_, _, found := matrix.FindOverlap(ms)
			assert.False(t, found)
			i, j, found := matrix.FindOverlap(append(ms, m.Slice(3, 4, 5, 6)))
			assert.Equal(t, []any{0, 6, true}, []any{i, j, found})
		})
	})
}
