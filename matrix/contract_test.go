package matrix_test

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/grid"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/matrix"
)

// assignment is a call from one drawn matrix to another.
type assignment struct {
	Rows, Cols int // of src
	Dst, Src   matrixSpec
}

// checkAssignments runs some calls on each of many drawn sets of grids.
func checkAssignments(t *testing.T, calls ...func(*rank, []*grid.Grid, assignment)) {
	extents := rapid.SampledFrom([]int{13, 5, 37, 2, 8, 1, 20, 0})
	everywhere(t, func(t *testing.T, s site) {
		rapid.Check(t, func(t *rapid.T) {
			n := drawRanks.Draw(t, "ranks")
			specs, limits := drawGrids(t, n, 2), drawLimits(t)
			cases := make([]assignment, len(calls))
			for i := range cases {
				cases[i] = assignment{extents.Draw(t, "rows"), extents.Draw(t, "cols"), drawMatrix(t, len(specs)), drawMatrix(t, len(specs))}
			}
			s.run(t, n, func(r *rank) {
				r.limits = limits
				grids := r.gridsOf(specs)
				for i, a := range cases {
					calls[i](r, grids, a)
				}
			})
		})
	})
}

func transpose[T engine.Number](r *rank, grids []*grid.Grid, a assignment) {
	f := func(i, j int) T { return number[T](float64(50*i + j)) }
	src, _ := build(r, grids, a.Src, a.Rows, a.Cols, f)
	dst, intact := build(r, grids, a.Dst, a.Cols, a.Rows, constant(number[T](-1)))
	check(matrix.Transpose(r.ctx, dst, src))
	holdsShare(r, dst, func(i, j int) T { return f(j, i) }, a)
	intact()
}

// contract has sums that overflow an int8, and whose partial sums a BFloat16 would round.
func contract[T engine.Number](r *rank, grids []*grid.Grid, a assignment) {
	term := func(rank, i, j int) float64 { return float64((31*i + 17*j + 59*rank) % 251) }
	redundant := must(matrix.NewDist[T](grids[a.Src.Grid], 0, 0, a.Src.Layout)).RedundantComm()
	copies := []int{redundant.Size()}
	check(engine.AllReduce(r.ctx, r.Comm, copies, copies, engine.Max)) // for the viewers
	sum := func(i, j int) T {
		var total float64
		for rank := range copies[0] {
			total += term(rank, i, j)
		}
		return number[T](total)
	}
	own := func(i, j int) T { return number[T](term(redundant.Rank(), i, j)) }
	partial, partialIntact := build(r, grids, a.Src, a.Rows, a.Cols, own)
	dst, intact := build(r, grids, a.Dst, a.Rows, a.Cols, constant(number[T](-1)))
	check(matrix.Contract(r.ctx, dst, partial))
	holdsShare(r, dst, sum, a)
	holdsShare(r, partial, own, a)
	check(matrix.Contract(r.ctx, partial, partial))
	holdsShare(r, partial, sum, a, "in place")
	intact()
	partialIntact()
}

func TestTransposeAndContractProperty(t *testing.T) {
	checkAssignments(t, transpose[float32], transpose[int64], transpose[uint16], contract[float64], contract[int8], contract[engine.BFloat16])
}

func TestContractBetweenAllLayouts(t *testing.T) {
	everywhere(t, func(t *testing.T, s site) {
		s.run(t, 6, func(r *rank) {
			grids := []*grid.Grid{r.gridOf(2)}
			for i, from := range testkit.Cases(allLayouts[:2], allLayouts[2:5]...) { // those with copies
				for j, to := range allLayouts {
					contract[complex64](r, grids, assignment{5, 7, matrixSpec{0, to, i % 2}, matrixSpec{0, from, (j + r.Rank()) % 2}})
				}
			}
		})
	})
}

func TestContractAddsInTheOrderOfTheCopies(t *testing.T) {
	order, terms := []int{2, 0, 3, 1}, []float32{1, 1e8, -1e8, 0.5} // by grid rank
	everywhere(t, func(t *testing.T, s site) {
		s.run(t, 4, func(r *rank) {
			partial := dealt(r, r.gridOf(0, order...), 3, 3, matrix.Layout{}, constant(terms[slices.Index(order, r.Rank())]))
			dst := dealt(r, r.gridOf(0), 3, 3, blocks, distinct(0))
			check(matrix.Contract(r.ctx, dst, partial))
			holdsShare(r, dst, constant[float32](0.5))
		})
	})
}

func TestTransposeToTheSwappedLayoutMovesNothing(t *testing.T) {
	site{testkit.Context(t), onHost}.run(t, 6, func(r *rank) {
		family := (*comm.Comm)(r.Comm).NewFamily()
		src, dst := layout(matrix.MC.Block(9), matrix.MR.Block(2)), layout(matrix.MR.Block(2), matrix.MC.Block(9))
		transpose[float64](r, []*grid.Grid{r.gridOf(2)}, assignment{70, 600, matrixSpec{Layout: dst}, matrixSpec{Layout: src}})
		assert.Zero(t, family.Stats().BytesSent)
	})
}

func TestRefusalsOnOneRankReachAll(t *testing.T) {
	type dist32 = *matrix.Dist[float32]
	var noContext context.Context
	sums := func(r *rank, rows, cols int) *matrix.Dense[float32] { return dense(r, rows, cols, distinct(0)) }
	other := func(r *rank, a dist32, rows, cols int) dist32 {
		return dealt(r, a.Grid(), rows, cols, blocks, distinct(0))
	}
	everywhere(t, func(t *testing.T, s site) {
		for text, bad := range map[string]func(r *rank, a dist32, elsewhere *grid.Grid) error{
			"dst must be 4×4": func(r *rank, a dist32, _ *grid.Grid) error { return matrix.Transpose(r.ctx, other(r, a, 4, 3), a) },
			"transpose into":  func(r *rank, a dist32, _ *grid.Grid) error { return matrix.Transpose(r.ctx, a, a) },
			"and partial 4×4": func(r *rank, a dist32, _ *grid.Grid) error { return matrix.Contract(r.ctx, other(r, a, 4, 3), a) },
			"it must be 2×1": func(r *rank, a dist32, _ *grid.Grid) error {
				return matrix.ReduceRows(r.ctx, sums(r, 4, 1), a, engine.Sum)
			},
			"operator is Xor": func(r *rank, a dist32, _ *grid.Grid) error {
				return matrix.ReduceCols(r.ctx, sums(r, 1, 4), a, engine.Xor)
			},
			"matrix is nil": func(r *rank, a dist32, _ *grid.Grid) error { return matrix.ReduceCols(r.ctx, nil, a, engine.Sum) },
			"context is nil": func(r *rank, a dist32, _ *grid.Grid) error {
				return matrix.ReduceCols(noContext, sums(r, 1, 4), a, engine.Sum)
			},
			"of no elements": func(r *rank, a dist32, _ *grid.Grid) error {
				return matrix.ReduceCols(r.ctx, sums(r, 1, 4), other(r, a, 0, 4), engine.Max)
			},
			"different grids": func(r *rank, a dist32, g *grid.Grid) error {
				_, err := matrix.Norm(r.ctx, a, dealt(r, g, 1, 1, blocks, distinct(0)))
				return err
			},
		} {
			s.run(t, 2, func(r *rank) {
				a, elsewhere := dealt(r, r.gridOf(2), 4, 4, blocks, distinct(0)), r.gridOf(1)
				if r.Rank() == 1 {
					r.fails(t, bad(r, a, elsewhere), engine.ErrInvalid, text)
				} else {
					r.fails(t, matrix.ReduceCols(r.ctx, sums(r, 1, 4), a, engine.Sum), engine.ErrInvalid, text)
				}
			})
		}
	})
}

func TestRanksThatDisagreeOnASum(t *testing.T) {
	everywhere(t, func(t *testing.T, s site) {
		for text, call := range map[string]func(r *rank, g *grid.Grid, odd int) error{
			"3×2": func(r *rank, g *grid.Grid, odd int) error {
				a := dealt(r, g, 2+odd, 3-odd, matrix.Layout{}, distinct(0))
				return matrix.Contract(r.ctx, a, a)
			},
			"Avg of 6×2": func(r *rank, g *grid.Grid, odd int) error {
				return matrix.ReduceCols(r.ctx, dense(r, 1, 2, distinct(0)), dealt(r, g, 6, 2, rows, distinct(0)), []engine.Op{engine.Sum, engine.Avg}[odd])
			},
			"a list of 2": func(r *rank, g *grid.Grid, odd int) error {
				_, err := matrix.Norm(r.ctx, dealt(r, g, 6, 2, rows, distinct(0)), dealt(r, g, 6, 2+odd, rows, distinct(0)))
				return err
			},
		} {
			s.run(t, 3, func(r *rank) { r.fails(t, call(r, r.gridOf(0), r.Rank()%2), engine.ErrMismatch, text) })
		}
	})
}
