package gemm

import (
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/cores"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestMain(m *testing.M) {
	fmt.Println("instructions:", Instructions())
	testkit.Main(m)
}

func bothTypes(t *testing.T, single, double func(*testing.T)) {
	t.Run("float32", single)
	t.Run("float64", double)
}

func seeded() *rand.Rand { return rand.New(rand.NewPCG(13, 0)) }

// guarded is a view at an odd place in memory that is otherwise full of NaNs. A stray
// read spoils a result, and a stray write shows in memory.
type guarded[F Float] struct {
	Matrix[F]
	memory []F
}

// newGuarded returns a copy of m, which is stored by columns if transposed is set.
func newGuarded[F Float](random *rand.Rand, m Matrix[F], transposed bool) guarded[F] {
	if transposed {
		g := newGuarded(random, m.T(), false)
		return guarded[F]{g.T(), g.memory}
	}
	const margin = 70
	first, stride := margin+random.IntN(16), max(1, m.Cols)+random.IntN(3)*random.IntN(9)
	memory := slices.Repeat([]F{F(math.NaN())}, first+m.Rows*stride+margin)
	view := RowMajor(memory[first:], m.Rows, m.Cols, stride).slice(0, 0, m.Rows, m.Cols)
	for i := range m.Rows {
		for j := range m.Cols {
			view.Data[i*stride+j] = m.at(i, j)
		}
	}
	return guarded[F]{view, memory}
}

// holds fails unless the row-major g has want's bits, and its guards are intact.
func (g guarded[F]) holds(t *testing.T, want Matrix[F], what ...any) {
	t.Helper()
	numbers := 0
	for i := range want.Rows {
		for j := range want.Cols {
			if !same(g.at(i, j), want.at(i, j)) {
				t.Fatalf("element (%d, %d) is %v, not %v: %v", i, j, g.at(i, j), want.at(i, j), what)
			}
			if !math.IsNaN(float64(want.at(i, j))) {
				numbers++
			}
		}
	}
	for _, x := range g.memory {
		if !math.IsNaN(float64(x)) {
			numbers--
		}
	}
	if numbers != 0 {
		t.Fatalf("a guard was overwritten: %v", what)
	}
}

func same[F Float](x, y F) bool {
	return math.Float64bits(float64(x)) == math.Float64bits(float64(y)) || math.IsNaN(float64(x)) && math.IsNaN(float64(y))
}

func tabulate[F Float](rows, cols int, f func(i, j int) F) Matrix[F] {
	m := RowMajor(make([]F, rows*cols), rows, cols, max(1, cols))
	for i := range rows * cols {
		m.Data[i] = f(i/cols, i%cols)
	}
	return m
}

func normal[F Float](random *rand.Rand, rows, cols int) Matrix[F] {
	return tabulate(rows, cols, func(int, int) F { return F(random.NormFloat64()) })
}

// plainLoop follows the package's documentation, in blocks of at most 256.
func plainLoop[F Float](alpha F, a, b Matrix[F], beta F, c Matrix[F]) Matrix[F] {
	k := a.Cols
	depth := ceilDiv(k, ceilDiv(k, 256))
	return tabulate(c.Rows, c.Cols, func(i, j int) F {
		result, keep := c.at(i, j), beta
		for first := 0; first < k; first += depth {
			var sum F
			for l := first; l < min(first+depth, k); l++ {
				sum = fma(a.at(i, l), b.at(l, j), sum)
			}
			if keep == 0 {
				result = alpha * sum
			} else {
				result = fma(keep, result, alpha*sum)
			}
			keep = 1
		}
		return result
	})
}

// checkProduct compares every set of kernels, on all transposes, with the plain loop.
func checkProduct[F Float](t *testing.T, random *rand.Rand, alpha F, a, b Matrix[F], beta F, c Matrix[F]) {
	t.Helper()
	want := plainLoop(alpha, a, b, beta, c)
	for _, set := range supported {
		for transposes := range 4 {
			got, threads := newGuarded(random, c, false), []int{1, 1, 2, 7}[random.IntN(4)]
			p := product[F]{kernelsOf[F](set), alpha, beta,
				newGuarded(random, a, transposes&1 != 0).Matrix, newGuarded(random, b, transposes&2 != 0).Matrix, got.Matrix}
			p.run(threads)
			got.holds(t, want, set.name, "m n k", c.Rows, c.Cols, a.Cols, "transposes", transposes, "threads", threads, "beta", beta)
		}
	}
}

func checkShape[F Float](t *testing.T, random *rand.Rand, m, n, k int) {
	t.Helper()
	alpha, beta := []F{1, -0.7}[random.IntN(2)], []F{0, F(math.Copysign(0, -1)), 1, 0.3}[random.IntN(4)]
	c := normal[F](random, m, n)
	if beta == 0 {
		c = tabulate(m, n, func(int, int) F { return F(math.NaN()) })
	}
	checkProduct(t, random, alpha, normal[F](random, m, k), normal[F](random, k, n), beta, c)
}

func testEveryEdge[F Float](t *testing.T) {
	random := seeded()
	for m := 1; m <= 2*tileRows+1; m++ {
		for n := 1; n <= 2*kernelsOf[F](supported[0]).tileCols+1; n++ {
			checkShape[F](t, random, m, n, 1+(m+n)%9)
		}
	}
}

func TestEveryEdgeSize(t *testing.T) { bothTypes(t, testEveryEdge[float32], testEveryEdge[float64]) }

func testBlocks[F Float](t *testing.T) {
	random := seeded()
	for _, s := range [][3]int{
		{7, 19, 255}, {13, 17, 256}, {13, 70, 257}, {3, 5, 1100}, // blocks of depth
		{14, 530, 256}, {14, 300, 130}, {1, 1100, 300}, {19, 2 * maxBlockCols, 3}, // of columns
		{2*packRows + 1, 9, 30}, {packRows + 7, maxBlockCols + 9, 4}, {300, 1, 300}, // of packed rows
	} {
		checkShape[F](t, random, s[0], s[1], s[2])
	}
	for range 20 {
		checkShape[F](t, random, 1+random.IntN(40), 1+random.IntN(150), 1+random.IntN(60))
	}
}

func TestSeveralBlocks(t *testing.T) { bothTypes(t, testBlocks[float32], testBlocks[float64]) }

func TestMoreRowsThanArePackedAtOnce(t *testing.T) {
	random := seeded()
	a, b := normal[float32](random, 2, maxPackedRows+7).T(), normal[float32](random, 2, maxBlockCols+1)
	got := newGuarded(random, tabulate(a.Rows, b.Cols, func(int, int) float32 { return 0 }), false)
	p := product[float32]{supported[0].single, 1, 0, a, b, got.Matrix}
	p.run(1)
	got.holds(t, plainLoop(1, a, b, 0, got.Matrix))
}

func testSpecialValues[F Float](t *testing.T) {
	random := seeded()
	huge, tiny := math.MaxFloat64, math.SmallestNonzeroFloat64
	if sizeOf[F]() == 4 {
		huge, tiny = math.MaxFloat32, math.SmallestNonzeroFloat32
	}
	special := []float64{math.NaN(), math.Inf(1), math.Inf(-1), 0, math.Copysign(0, -1), huge, -huge, tiny, 1000 * tiny}
	mixed := func(int, int) F {
		if random.IntN(4) == 0 {
			return F(special[random.IntN(len(special))])
		}
		return F(random.NormFloat64())
	}
	for range 60 {
		m, n, k := 1+random.IntN(14), 1+random.IntN(70), 1+random.IntN(5)
		checkProduct(t, random, 0.5, tabulate(m, k, mixed), tabulate(k, n, mixed), F(random.IntN(3)), tabulate(m, n, mixed))
	}

	one := func(x float64) Matrix[F] { return RowMajor([]F{F(x)}, 1, 1, 1) }
	c := one(5)
	Multiply(0, one(math.NaN()), one(1), 2, c)
	assert.EqualValues(t, 10, c.Data[0], "alpha = 0 does not read A")
	Multiply(1, one(0), one(math.NaN()), 0, c)
	assert.True(t, math.IsNaN(float64(c.Data[0])), "0·NaN is NaN")
	Multiply(1, one(1).slice(0, 0, 1, 0), one(1).slice(0, 0, 0, 1), 0, c)
	assert.Zero(t, c.Data[0], "an empty sum with beta = 0 does not read C")
}

func TestSpecialValues(t *testing.T) {
	bothTypes(t, testSpecialValues[float32], testSpecialValues[float64])
}

func TestPortableFMARoundsOnce(t *testing.T) {
	random := seeded()
	exact := func(x float32) *big.Float { return big.NewFloat(float64(x)).SetPrec(600) }
	twice := 0
	for i := range 20000 {
		// The product is just off half of z's last place, where a float64 sum becomes a tie.
		z := float32(math.Ldexp(1+random.Float64(), random.IntN(200)-140))
		off := float32(random.IntN(3)) / (1 << 23)
		x, y := (1+off)*(math.Nextafter32(z, 2*z)-z), (1-off)*float32(random.IntN(2)*2-1)/2
		if i%2 == 0 {
			x, y = float32(random.NormFloat64())*z, float32(random.NormFloat64())
		}
		sum := exact(x)
		want, _ := sum.Add(sum.Mul(sum, exact(y)), exact(z)).Float32()
		require.Equal(t, want, fma(x, y, z), "%v·%v + %v", x, y, z)
		sums := portableSums([]float32{1, x}, 1, []float32{z, z, z, z, y, y, y, y}, portableCols, 2)
		require.Equal(t, want, sums[0], "%v·%v + %v in a kernel", x, y, z)
		if float32(math.FMA(float64(x), float64(y), float64(z))) != want {
			twice++
		}
	}
	assert.Positive(t, twice, "no case told one rounding from two")
}

func TestConcurrentProductsShareTheThreads(t *testing.T) {
	limit := cores.Threads()
	assert.LessOrEqual(t, limit, runtime.GOMAXPROCS(0))
	first, second := claimThreads(1e15), claimThreads(1e15)
	releaseThreads(first + second)
	assert.Equal(t, []int{limit, 1}, []int{first, second})

	random := seeded()
	a, b := normal[float64](random, 130, 260), normal[float64](random, 260, 130)
	want := plainLoop(1, a, b, 0, normal[float64](random, 130, 130))
	var callers sync.WaitGroup
	for range 3 {
		c := normal[float64](random, 130, 130)
		callers.Go(func() {
			Multiply(1, a, b, 0, c)
			assert.True(t, slices.Equal(want.Data, c.Data))
		})
	}
	callers.Wait()
	assert.Zero(t, busyThreads.Load())
}

func TestNoAllocationAfterWarmUp(t *testing.T) {
	testkit.SkipUnlessPoolsKeep(t)
	random := seeded()
	a, b, c := normal[float32](random, 40, 50), normal[float32](random, 40, 150), normal[float32](random, 50, 150)
	for _, threads := range []int{1, 3} {
		p := product[float32]{supported[0].single, 1, 0, a.T(), b, c}
		assert.Zero(t, testing.AllocsPerRun(100, func() { p.run(threads) }), "%d threads", threads)
	}
}
