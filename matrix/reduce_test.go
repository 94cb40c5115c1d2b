package matrix_test

import (
	"fmt"
	"math"
	"math/big"
	"testing"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/grid"
	"github.com/lbcomm/lbcomm/internal/dist"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/kernel/reduce"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/matrix"
)

var operators = []engine.Op{engine.Sum, engine.Max, engine.Avg, engine.Min, engine.Prod, engine.And, engine.Or, engine.Xor}

// termsFor returns elements that op combines exactly in any order. Integers take their whole range.
func termsFor[T engine.Number](op engine.Op) func(i, j int) T {
	values := make([]T, 101)
	for i := range values {
		switch t := elem.TypeOf[T](); {
		case t.IsInteger():
			word := []uint64{uint64(i+1)*0x9e3779b97f4a7c15 | uint64(min(1, i%50))}
			copy(elem.Bytes(values[i:i+1]), elem.Bytes(word))
		case op == engine.Prod && t.IsComplex():
			parts := []complex128{[]complex128{1, 1i, -1, -1i}[i%4]}
			if t == elem.Complex64 {
				copy(elem.Bytes(values[i:i+1]), elem.Bytes([]complex64{complex64(parts[0])}))
			} else {
				copy(elem.Bytes(values[i:i+1]), elem.Bytes(parts))
			}
		case op == engine.Prod:
			values[i] = number[T](float64(1 - i%2*2))
		default:
			values[i] = number[T](float64(i - 40))
		}
	}
	return func(i, j int) T { return values[(7*i+13*j+i*j)%len(values)] }
}

// serially reduces n > 0 terms one after another, as the engine reduces as many ranks.
func serially[T engine.Number](op engine.Op, n int, term func(int) T) T {
	out, terms := []T{term(0)}, make([]T, n)
	for i := range terms {
		terms[i] = term(i)
	}
	if kernel := reduce.For(elem.TypeOf[T](), elem.Op(op)); n > 1 {
		kernel.Fold(elem.Bytes(out), make([]byte, kernel.PartialSize), n, func(i int) []byte { return elem.Bytes(terms[i : i+1]) })
	}
	return out[0]
}

type reduction struct {
	Rows, Cols int
	A          matrixSpec
	Op         engine.Op
}

// reduceBothWays does nothing if T does not allow the operator.
func reduceBothWays[T engine.Number](r *rank, grids []*grid.Grid, c reduction) {
	if !elem.TypeOf[T]().Allows(elem.Op(c.Op)) {
		return
	}
	f, what := termsFor[T](c.Op), fmt.Sprintf("%T %+v", *new(T), c)
	a, _ := build(r, grids, c.A, c.Rows, c.Cols, f)
	local, mark := dims(a.Local()), constant(number[T](9))
	byRow, byCol := dense(r, local[0], 2, mark), dense(r, 1, local[1], mark)
	check(matrix.ReduceRows(r.ctx, byRow.Slice(0, local[0], 1, 2), a, c.Op))
	check(matrix.ReduceCols(r.ctx, byCol, a, c.Op))
	holds(r, byRow, func(i, j int) T {
		if j == 0 {
			return mark(i, j)
		}
		return serially(c.Op, c.Cols, func(k int) T { return f(a.GlobalRow(i), k) })
	}, what)
	holds(r, byCol, func(_, j int) T { return serially(c.Op, c.Rows, func(k int) T { return f(k, a.GlobalCol(j)) }) }, what)
}

var reducers = []func(*rank, []*grid.Grid, reduction){
	reduceBothWays[float32], reduceBothWays[int64], reduceBothWays[engine.BFloat16], reduceBothWays[complex64], reduceBothWays[int8],
	reduceBothWays[float64], reduceBothWays[uint64], reduceBothWays[engine.Float16], reduceBothWays[complex128], reduceBothWays[uint8],
	reduceBothWays[int16], reduceBothWays[uint16], reduceBothWays[int32], reduceBothWays[uint32],
}

func TestReduceAndNormProperty(t *testing.T) {
	extents := rapid.SampledFrom([]int{13, 5, 60, 2, 8, 1, 3})
	everywhere(t, func(t *testing.T, s site) {
		rapid.Check(t, func(t *rapid.T) {
			n := drawRanks.Draw(t, "ranks")
			specs, limits := drawGrids(t, n, 1), drawLimits(t)
			var cases [4]reduction
			var types [len(cases)]int
			for i := range cases {
				cases[i] = reduction{extents.Draw(t, "rows"), extents.Draw(t, "cols"), drawMatrix(t, 1), rapid.SampledFrom(operators).Draw(t, "op")}
				types[i] = rapid.IntRange(0, len(reducers)-1).Draw(t, "type")
			}
			s.run(t, n, func(r *rank) {
				r.limits = limits
				grids := r.gridsOf(specs)
				var ms []*matrix.Dist[float32]
				var squares float64
				for i, c := range cases {
					reducers[types[i]](r, grids, c)
					m, _ := build(r, grids, c.A, c.Rows-1, c.Cols, small[float32](i))
					ms = append(ms, m)
					for k := range (c.Rows - 1) * c.Cols * min(1, grids[0].Comm().Size()) {
						squares += math.Pow(small[float64](i)(k/c.Cols, k%c.Cols), 2)
					}
				}
				assert.Equal(t, math.Sqrt(squares), must(matrix.Norm(r.ctx, ms...)))
			})
		})
	})
}

// The second rank has no row of the first shape, and so contributes identities. The others
// take several strips, halvings, blocks and parts.
func TestReduceEveryTypeAndOperator(t *testing.T) {
	everywhereAndOnFakeDriver(t, func(t *testing.T, s site) {
		s.run(t, 2, func(r *rank) {
			grids := []*grid.Grid{r.gridOf(2)}
			for i, each := range reducers {
				for _, op := range operators {
					each(r, grids, reduction{1, 3, matrixSpec{Layout: rows}, op})
				}
				for _, shape := range testkit.Cases([][2]int{{4200, 1}}, [2]int{2, 9000}, [2]int{700, 70}) {
					each(r, grids, reduction{shape[0], shape[1], matrixSpec{Layout: rows, Padding: i % 2}, operators[i%3]})
				}
			}
			reduceBothWays[int64](r, grids, reduction{40000, 1, matrixSpec{Layout: rows}, engine.Avg})
		})
	})
}

func TestCopiesInTilesAndNests(t *testing.T) {
	everywhereAndOnFakeDriver(t, func(t *testing.T, s site) {
		s.run(t, 4, func(r *rank) {
			grids := []*grid.Grid{r.gridOf(2)}
			wide, narrow := layout(matrix.MC.Block(12), matrix.MR.Block(9)), layout(matrix.MR.Block(2), matrix.MC.Block(3))
			for _, move := range []func(*rank, []*grid.Grid, assignment){
				transpose[uint8], transpose[int16], transpose[float32], transpose[float64], transpose[complex64], transpose[complex128],
			} {
				move(r, grids, assignment{70, 101, matrixSpec{Layout: wide}, matrixSpec{Layout: narrow, Padding: 1}})
				move(r, grids, assignment{70, 101, matrixSpec{Padding: 1}, matrixSpec{Layout: rows}})
			}
			contract[engine.Float16](r, grids, assignment{70, 101, matrixSpec{Layout: wide}, matrixSpec{Layout: layout(matrix.Star, matrix.MC.Block(2))}})
			reduceBothWays[complex128](r, grids, reduction{9, 9, matrixSpec{Layout: narrow}, engine.Prod})
		})
	})
}

func TestReduceKeepsTheNumberRules(t *testing.T) {
	nan, negativeZero := math.NaN(), math.Copysign(0, -1)
	everywhere(t, func(t *testing.T, s site) {
		s.run(t, 3, func(r *rank) {
			g := r.gridOf(3)
			for _, test := range []struct {
				op    engine.Op
				terms []float64
				want  float64
			}{
				{engine.Max, []float64{1, nan, 2, 3}, nan}, {engine.Min, []float64{1, 2, 3, nan}, nan},
				{engine.Max, []float64{negativeZero, 0}, 0}, {engine.Min, []float64{0, negativeZero}, negativeZero},
				{engine.Sum, []float64{negativeZero}, negativeZero}, {engine.Sum, nil, 0}, {engine.Prod, nil, 1},
			} {
				dst, got := dense(r, 1, 1, constant(7.0)), matrix.NewDense[float64](1, 1, nil)
				check(matrix.ReduceCols(r.ctx, dst, dealt(r, g, len(test.terms), 1, rows, func(i, _ int) float64 { return test.terms[i] }), test.op))
				check(matrix.Copy(r.ctx, got, dst))
				assert.Equal(t, fmt.Sprint(test.want), fmt.Sprint(got.At(0, 0)), test)
			}
			for _, extreme := range []int64{math.MaxInt64, math.MinInt64 + 1} {
				dst := dense(r, 1, 1, constant[int64](0))
				check(matrix.ReduceCols(r.ctx, dst, dealt(r, g, 5, 1, rows, func(i, _ int) int64 { return extreme - int64(i/4) }), engine.Avg))
				sum := new(big.Int).Mul(big.NewInt(extreme), big.NewInt(5))
				holds(r, dst, constant(sum.Quo(sum.Sub(sum, big.NewInt(1)), big.NewInt(5)).Int64()))
			}
		})
	})
}

func TestCopiesAreReducedApartAndToTheSameBitsWhateverTheirStrides(t *testing.T) {
	everywhere(t, func(t *testing.T, s site) {
		s.run(t, 4, func(r *rank) {
			grids := []*grid.Grid{r.gridOf(2)}
			copyOf := grids[0].Col()
			dst := dense(r, 1, 3, distinct(0))
			check(matrix.ReduceCols(r.ctx, dst, dealt(r, grids[0], 5, 3, layout(matrix.MC, matrix.Star), constant(float32(1+copyOf))), engine.Sum))
			holds(r, dst, constant(float32(5*(1+copyOf))))

			for _, shape := range [][2]int{{3000, 1}, {300, 7}, {30, 70}} {
				a, _ := build(r, grids, matrixSpec{Padding: r.Rank()}, shape[0], shape[1], inexact[float32](0))
				byRow, byCol := dense(r, shape[0], 1, distinct(0)), dense(r, 1, shape[1], distinct(0))
				check(matrix.ReduceRows(r.ctx, byRow, a, engine.Sum))
				check(matrix.ReduceCols(r.ctx, byCol, a, engine.Sum))
				for _, m := range []*matrix.Dense[float32]{byRow, byCol} {
					first := matrix.NewDense[float32](dims(m)[0], dims(m)[1], nil)
					check(matrix.Copy(r.ctx, first, m))
					check(matrix.Broadcast(r.ctx, r.Comm, first, 0))
					holds(r, m, first.At, shape)
				}
			}
		})
	})
}

func TestNormNeitherOverflowsNorUnderflows(t *testing.T) {
	everywhere(t, func(t *testing.T, s site) {
		s.run(t, 2, func(r *rank) {
			r.limits = dist.Limits{Round: 24, Panel: 1}
			g := r.gridOf(2)
			// Each rank has 16 elements of one size.
			for _, sizes := range [][2]float64{
				{1e300, 3e300}, {1e-300, 3e-300}, {5e-324, 0}, {1e300, 1e-300}, {1e135, 1e134}, {1e-136, 1e-137}, {3e153, 3e153}, {0, 0}, {math.Inf(-1), 1},
			} {
				f := func(i, _ int) float64 { return sizes[i%2] }
				got, want := must(matrix.Norm(r.ctx, dealt(r, g, 4, 4, rows, f), dealt(r, g, 8, 2, rows, f))), 4*math.Hypot(sizes[0], sizes[1])
				assert.True(t, got == want || math.Abs(got-want) < 1e-15*want, "%v: %v, not %v", sizes, got, want)
			}
			assert.True(t, math.IsNaN(must(matrix.Norm(r.ctx, dealt(r, g, 2, 1, rows, func(i, _ int) float64 { return []float64{math.NaN(), 1e300}[i] })))))
			assert.Equal(t, 2*float64(math.MaxFloat32), must(matrix.Norm(r.ctx, dealt(r, g, 2, 2, matrix.Layout{}, constant[float32](math.MaxFloat32)))))
			assert.Zero(t, must(matrix.Norm[float32](r.ctx)))
		})
	})
}
