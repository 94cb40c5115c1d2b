package eigen

import (
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/kernel/gemm"
	"github.com/lbcomm/lbcomm/internal/kernel/vector"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func bothTypes(t *testing.T, single, double func(*testing.T)) {
	t.Run("float32", single)
	t.Run("float64", double)
}

// element gives a matrix's upper triangle.
type element func(i, j int) float64

// tabulate returns a matrix that has NaN below the diagonal and between its rows.
func tabulate[F gemm.Float](n, stride int, at element) gemm.Matrix[F] {
	data := slices.Repeat([]F{F(math.NaN())}, n*stride)
	for i := range n {
		for j := i; j < n; j++ {
			data[i*stride+j] = F(at(i, j))
		}
	}
	return gemm.RowMajor(data, n, n, stride)
}

func square(n int) gemm.Matrix[float64] { return gemm.RowMajor(make([]float64, n*n), n, n, n) }

func tridiagonal(d, e func(i int) float64) element {
	return func(i, j int) float64 {
		switch j - i {
		case 0:
			return d(i)
		case 1:
			return e(i)
		}
		return 0
	}
}

// factor is a K-FAC factor: the second moments of rectified samples, a fifth of whose features are never active.
func factor(n, samples int, random *rand.Rand) element {
	x, c := gemm.RowMajor(make([]float64, n*samples), n, samples, samples), square(n)
	for i := range x.Data {
		if i/samples%5 != 3 {
			x.Data[i] = max(0, random.NormFloat64())
		}
	}
	gemm.Multiply(1/float64(samples), x, x.T(), 0, c)
	return func(i, j int) float64 { return c.Data[i*n+j] }
}

// withSpectrum is a full matrix with the given eigenvalues, in the basis of the sine transform.
func withSpectrum(n int, value func(k int) float64) element {
	q, scaled, c := square(n), square(n), square(n)
	for i := range q.Data {
		q.Data[i] = math.Sqrt(2/float64(n+1)) * math.Sin(math.Pi*float64((i/n+1)*(i%n+1)%(2*n+2))/float64(n+1))
		scaled.Data[i] = q.Data[i] * value(i%n)
	}
	gemm.Multiply(1, scaled, q.T(), 0, c)
	return func(i, j int) float64 { return c.Data[i*n+j] }
}

func gluedWilkinson(glue float64) element {
	return tridiagonal(func(i int) float64 { return math.Abs(float64(i%21 - 10)) }, func(i int) float64 {
		if i%21 == 20 {
			return glue
		}
		return 1
	})
}

type family struct {
	name string
	at   element
}

// families are matrices of order n that are hard for a type of precision eps.
func families(n int, eps float64, random *rand.Rand) []family {
	normal := func(int) float64 { return random.NormFloat64() }
	constant := func(x float64) func(int) float64 { return func(int) float64 { return x } }
	grade := func(i int) float64 { return math.Pow(eps, 2*float64(i)/float64(n)) }
	wild := func(i int) float64 { return normal(i) * math.Pow(eps, 1.5*random.Float64()) }
	deficient := factor(n, n/4+1, random)
	return []family{
		{"zero", func(_, _ int) float64 { return 0 }},
		{"identity", tridiagonal(constant(1), constant(0))},
		{"diagonal", tridiagonal(normal, constant(0))},
		{"ones", func(_, _ int) float64 { return 1 }},
		{"normal", func(i, _ int) float64 { return normal(i) }},
		{"factor", factor(n, 2*n+1, random)},
		{"deficient factor", deficient},
		{"damped factor", func(i, j int) float64 { return deficient(i, j) + tridiagonal(constant(1e-3), constant(0))(i, j) }},
		{"graded down", func(i, j int) float64 { return normal(i) * grade(i) * grade(j) }},
		{"graded up", func(i, j int) float64 { return normal(i) * grade(n-1-i) * grade(n-1-j) }},
		{"badly scaled", func(i, j int) float64 { return normal(i) * math.Pow(eps, float64((5*i+3*j)%23)) }},
		{"geometric spectrum", withSpectrum(n, grade)},
		{"clusters", withSpectrum(n, func(k int) float64 { return float64(k%3-1) + 10*eps*float64(k) })},
		{"Laplacian", tridiagonal(constant(2), constant(-1))},
		{"Clement", tridiagonal(constant(0), func(i int) float64 { return math.Sqrt(float64((i + 1) * (n - 1 - i))) })},
		{"Wilkinson", tridiagonal(func(i int) float64 { return math.Abs(float64(i - n/2)) }, constant(1))},
		{"glued Wilkinson", gluedWilkinson(math.Sqrt(eps))},
		{"barely glued Wilkinson", gluedWilkinson(100 * eps)},
		{"nearly the identity", tridiagonal(constant(1), func(i int) float64 { return 8 * eps * normal(i) })},
		{"wild tridiagonal", tridiagonal(wild, wild)},
	}
}

// requireDecomposition checks that ‖AV − VΛ‖/‖A‖ and ‖VᵀV − I‖/√n, in the Frobenius norm, are
// within (8 + n/3)·ε. Only sums of equal terms, whose errors do not cancel, come near that for large n.
func requireDecomposition[F gemm.Float](t *testing.T, name string, n int, at element) {
	m, values := tabulate[F](n, n+3, at), make([]F, n)
	a, v, residual, gram := square(n), square(n), square(n), square(n)
	for i := range n {
		vector.Convert(a.Data[i*n:][:n], m.Data[i*m.RowStep:])
	}
	gemm.Mirror(gemm.Upper, a)
	require.NoError(t, Symmetric(m, values), name)
	require.True(t, slices.IsSorted(values), name)
	for i := range n {
		vector.Convert(v.Data[i*n:][:n], m.Data[i*m.RowStep:])
		for j, value := range values {
			residual.Data[i*n+j] = v.Data[i*n+j] * float64(value)
		}
		gram.Data[i*n+i] = 1
		require.True(t, math.IsNaN(float64(m.Data[i*m.RowStep+n])), "%s: the padding has changed", name)
	}
	gemm.Multiply(1, a, v, -1, residual)
	gemm.Multiply(1, v.T(), v, -1, gram)
	norm := func(m gemm.Matrix[float64]) float64 { return math.Sqrt(vector.SumOfSquares(m.Data)) }
	root := math.Sqrt(float64(n))
	bound := (8 + float64(n)/3) * epsilon[F]()
	assert.LessOrEqual(t, norm(residual), bound*norm(a), "%s: residual", name)
	assert.LessOrEqual(t, norm(gram), bound*root, "%s: orthogonality", name)
}

func testFamilies[F gemm.Float](t *testing.T) {
	orders := []int{0, 1, 2, 3, 4, 7, 8, 9, panelSteps + 1, 33, blockSteps + 1, blockSteps + 2, 131}
	for _, n := range testkit.Cases(orders, 5, panelSteps, 40) {
		for _, f := range families(n, epsilon[F](), rand.New(rand.NewPCG(uint64(n), 1))) {
			requireDecomposition[F](t, fmt.Sprintf("%s of order %d", f.name, n), n, f.at)
		}
	}
	random := rand.New(rand.NewPCG(2, 1))
	requireDecomposition[F](t, "several blocks in a merge", mergeRows+37, func(_, _ int) float64 { return random.NormFloat64() })
}

func TestResidualAndOrthogonality(t *testing.T) {
	bothTypes(t, testFamilies[float32], testFamilies[float64])
}

func testScale[F gemm.Float](t *testing.T, exponents ...int) {
	const n = 19
	at := func(i, j int) float64 { return float64((i*j+i+j)%7 - 3) }
	want, wantValues := tabulate[F](n, n, at), make([]F, n)
	require.NoError(t, Symmetric(want, wantValues))
	for _, exponent := range exponents {
		got, values := tabulate[F](n, n, func(i, j int) float64 { return math.Ldexp(at(i, j), exponent) }), make([]F, n)
		require.NoError(t, Symmetric(got, values))
		assert.Equal(t, want, got, "2^%d", exponent)
		for i, value := range values {
			assert.Equal(t, F(math.Ldexp(float64(wantValues[i]), exponent)), value, "2^%d", exponent)
		}
	}
}

func TestAPowerOfTwoScalesOnlyTheValues(t *testing.T) {
	testScale[float32](t, -149, -70, 70, 122)
	testScale[float64](t, -1074, -600, 600, 1018)
}

func TestADiagonalMatrixIsExact(t *testing.T) {
	d := []float64{0.3, -1e-40, 7e20, 0, -0.1}
	m, values := tabulate[float64](5, 5, tridiagonal(func(i int) float64 { return d[i] }, func(int) float64 { return 0 })), make([]float64, 5)
	require.NoError(t, Symmetric(m, values))
	for j, i := range []int{4, 1, 3, 0, 2} {
		assert.Equal(t, d[i], values[j])
		assert.Equal(t, 1.0, m.Data[i*5+j])
	}
}

func testBits[F gemm.Float](t *testing.T) {
	const n = 370 // at which products take several threads
	at := factor(n, 60, rand.New(rand.NewPCG(3, 1)))
	solve := func(stride, threads int) (all []F) {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(threads))
		m, values := tabulate[F](n, stride, at), make([]F, n)
		require.NoError(t, Symmetric(m, values))
		for i := range n {
			all = append(all, m.Data[i*stride:][:n]...)
		}
		return append(all, values...)
	}
	assert.True(t, slices.Equal(solve(n, 1), solve(n+5, 3)))
}

func TestBitsDependOnNeitherStrideNorThreads(t *testing.T) {
	bothTypes(t, testBits[float32], testBits[float64])
}

func testKernel[F gemm.Float](t *testing.T) {
	random := rand.New(rand.NewPCG(4, 1))
	integers := func(n int) (x []F) { // whose sums are exact in any order
		for range n {
			x = append(x, F(random.IntN(19)-9))
		}
		return x
	}
	for n := kernelCols; n <= 5*kernelCols; n += kernelCols {
		a, x, weights := rows[F]{integers(kernelRows * (n + 1))[1:], n + 1}, integers(n), (*[kernelRows]F)(integers(kernelRows))
		want := integers(n + 2)
		got := slices.Clone(want)
		portableRows(a, weights, want[1:], x, (*[kernelRows]F)(want[2:]))
		multiplyRows(a, weights, got[1:], x, (*[kernelRows]F)(got[2:]))
		assert.Equal(t, want, got)
	}
}

func TestTheAssemblyAgreesWithGo(t *testing.T) {
	bothTypes(t, testKernel[float32], testKernel[float64])
}

// The poles and weights span all that deflation lets through.
func TestRootsInterlaceAndGiveBackZ(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 1))
	small := func() float64 { return math.Pow(0x1p-52, random.Float64()*random.Float64()) }
	var s secular
	for range 3000 {
		k := 1 + random.IntN(12)
		d, z, indices := make([]float64, k), make([]float64, k), make([]int, k)
		pole := -random.Float64()
		for i := range k {
			pole += 0x1p-50 + small()/float64(k)
			d[i], z[i], indices[i] = pole, math.Copysign(small(), random.NormFloat64()), i
		}
		s.solve(d, z, 1, indices)
		for j, r := range s.roots {
			require.Negative(t, r.below(d[j]))
			require.True(t, j == k-1 || r.below(d[j+1]) > 0)
			require.InDelta(t, z[j], s.z[j], 50*epsilon[float64]()*max(1, s.total), "poles %v, z %v", d, z)
		}
	}
}

func benchmark[F gemm.Float](b *testing.B, n, samples int) {
	input := tabulate[F](n, n, factor(n, samples, rand.New(rand.NewPCG(6, 1))))
	m, values := gemm.RowMajor(make([]F, n*n), n, n, n), make([]F, n)
	for b.Loop() {
		copy(m.Data, input.Data)
		require.NoError(b, Symmetric(m, values))
	}
}

func BenchmarkSymmetric(b *testing.B) {
	for _, size := range [][2]int{{129, 256}, {1025, 256}, {1025, 4096}} {
		n, samples := size[0], size[1]
		name := fmt.Sprintf("order=%d/samples=%d/", n, samples)
		b.Run(name+"float32", func(b *testing.B) { benchmark[float32](b, n, samples) })
		b.Run(name+"float64", func(b *testing.B) { benchmark[float64](b, n, samples) })
	}
}

// The merges come in growing sizes, and must not each make their buffers anew.
func TestANewWorkspaceAllocatesEachBufferOnce(t *testing.T) {
	testkit.SkipUnlessPoolsKeep(t)
	allocations := func(n int) float64 {
		d, e := make([]float64, n), slices.Repeat([]float64{1}, n-1)
		var scratch rows[float64]
		scratch.reshape(n, n)
		return testing.AllocsPerRun(20, func() {
			for i := range d {
				d[i] = float64(i) / float64(n)
			}
			new(divider[float64]).diagonalize(d, e, scratch)
		})
	}
	assert.Equal(t, allocations(2), allocations(70))
}
