package gemm

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var orders = []int{0, 1, 2, 3, 9, 16, 17, 32, 33, 65, 131}

func (t Triangle) has(i, j int) bool { return i == j || (t == Upper) == (j > i) }

// only returns m with NaNs outside the triangle.
func only[F Float](t Triangle, m Matrix[F]) Matrix[F] {
	return tabulate(m.Rows, m.Cols, func(i, j int) F {
		if t.has(i, j) {
			return m.at(i, j)
		}
		return F(math.NaN())
	})
}

func near[F Float](t *testing.T, want, got Matrix[F], what ...any) {
	t.Helper()
	tolerance := map[int]float64{4: 1e-4, 8: 1e-12}[sizeOf[F]()]
	for i := range want.Rows {
		for j := range want.Cols {
			if !(math.Abs(float64(want.at(i, j)-got.at(i, j))) <= tolerance) {
				t.Fatalf("element (%d, %d) is %v, not %v: %v", i, j, got.at(i, j), want.at(i, j), what)
			}
		}
	}
}

func testSyrk[F Float](t *testing.T) {
	random := seeded()
	for i, n := range orders {
		a, c, beta := normal[F](random, n, 1+random.IntN(20)), normal[F](random, n, n), F(i%3)
		want := plainLoop(0.7, a, a.T(), beta, c)
		for _, triangle := range []Triangle{Upper, Lower} {
			got := newGuarded(random, only(triangle, c), false)
			Product[F](Multiply[F]).Syrk(triangle, 0.7, newGuarded(random, a, i%2 == 0).Matrix, beta, got.Matrix)
			got.holds(t, only(triangle, want), n, triangle)
			Mirror(triangle, got.Matrix)
			got.holds(t, tabulate(n, n, func(i, j int) F {
				if triangle.has(i, j) {
					return want.at(i, j)
				}
				return want.at(j, i)
			}), n, triangle)
		}
	}
}

func TestSyrkHasTheBitsOfTheProduct(t *testing.T) { bothTypes(t, testSyrk[float32], testSyrk[float64]) }

func testSolve[F Float](t *testing.T) {
	random := seeded()
	for _, n := range orders[1:] {
		for variant := range 4 {
			triangle, unit := Triangle(variant&1 != 0), variant&2 != 0
			a := tabulate(n, n, func(i, j int) F {
				switch {
				case i == j && unit:
					return 1
				case i == j:
					return 1 + F(random.Float64())
				case triangle.has(i, j):
					return F(random.NormFloat64()) / F(n)
				}
				return 0
			})
			x := normal[F](random, n, 1+random.IntN(20))
			b := newGuarded(random, plainLoop(1, a, x, 0, x), false)
			a = only(triangle, a)
			if unit {
				a.Data[0] = F(math.NaN())
			}
			Product[F](Multiply[F]).Solve(triangle, unit, newGuarded(random, a, n%2 == 0).Matrix, b.Matrix)
			near(t, x, b.Matrix, n, variant)
			b.holds(t, b.Matrix)
		}
	}
}

func TestSolve(t *testing.T) { bothTypes(t, testSolve[float32], testSolve[float64]) }

func identity[F Float](n int) Matrix[F] {
	m := tabulate(n, n, func(int, int) F { return 0 })
	for i := range n {
		m.row(i)[i] = 1
	}
	return m
}

func testInvert[F Float](t *testing.T) {
	random, mul := seeded(), Product[F](Multiply[F])
	for _, n := range orders[1:] {
		x := normal[F](random, n, 10)
		a := plainLoop(0.1, x, x.T(), 1, identity[F](n))
		got := newGuarded(random, only(Upper, a), false)
		require.Zero(t, mul.Invert(got.Matrix))
		got.holds(t, got.T(), "symmetric", n)
		near(t, identity[F](n), plainLoop(1, a, got.Matrix, 0, a), n)

		for _, bad := range []float64{-1, 0, math.NaN(), math.Inf(1)} {
			m, i := identity[F](n), random.IntN(n)
			m.row(i)[i] = F(bad)
			assert.Equal(t, i+1, mul.Invert(m), "order %d with %v", n, bad)
		}
	}
	assert.Zero(t, mul.Invert(Matrix[F]{}))
}

func TestInvert(t *testing.T) { bothTypes(t, testInvert[float32], testInvert[float64]) }
