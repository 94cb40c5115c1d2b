package matrix_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/grid"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/dist"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/matrix"
)

var (
	blocks  = layout(matrix.MC, matrix.MR)
	columns = layout(matrix.Star, matrix.VC)
	rows    = layout(matrix.VC, matrix.Star)
)

func TestRedistributeBetweenAllLayouts(t *testing.T) {
	everywhere(t, func(t *testing.T, s site) {
		s.run(t, 6, func(r *rank) {
			g := r.gridOf(2)
			for _, grids := range [][2]*grid.Grid{{g, g}, {r.gridOf(2, 4, 1, 0, 3), r.gridOf(1, 3, 5, 4)}} {
				for _, from := range sampledLayouts() {
					src := dealt(r, grids[0], 5, 7, from, distinct(1))
					for _, to := range allLayouts {
						dst := dealt(r, grids[1], 5, 7, to, constant[float32](-1))
						check(matrix.Redistribute(r.ctx, dst, src))
						holdsShare(r, dst, distinct(1), from, to)
						check(dst.Free())
					}
					check(matrix.Redistribute(r.ctx, src, src))
					holdsShare(r, src, distinct(1), from)
				}
			}
		})
	})
}

// gridSpec is a grid that rapid has drawn.
type gridSpec struct {
	Ranks  []int
	Height int
}

// drawGrids returns one to most grids on n ranks. The first has them all, half the time.
func drawGrids(t *rapid.T, n, most int) []gridSpec {
	specs := make([]gridSpec, rapid.IntRange(1, most).Draw(t, "grids"))
	for i := range specs {
		ranks := make([]int, n)
		for rank := range ranks {
			ranks[rank] = rank
		}
		if i > 0 || rapid.Bool().Draw(t, "subset") {
			ranks = rapid.Permutation(ranks).Draw(t, "order")[rapid.IntRange(0, n-1).Draw(t, "viewers"):]
		}
		var heights []int
		for height := 1; height <= len(ranks); height++ {
			if len(ranks)%height == 0 {
				heights = append(heights, height)
			}
		}
		specs[i] = gridSpec{ranks, rapid.SampledFrom(heights).Draw(t, "height")}
	}
	return specs
}

// matrixSpec says how to deal a matrix, and whether its local part is a view.
type matrixSpec struct {
	Grid    int
	Layout  matrix.Layout
	Padding int
}

func drawMatrix(t *rapid.T, grids int) matrixSpec {
	l, lengths := rapid.SampledFrom(allLayouts).Draw(t, "layout"), rapid.SampledFrom([]int{1, 2, 1, 3, 4, 7, 12, math.MaxInt})
	return matrixSpec{
		rapid.IntRange(0, grids-1).Draw(t, "grid"),
		layout(l.Rows.Block(lengths.Draw(t, "row block")), l.Cols.Block(lengths.Draw(t, "column block"))),
		rapid.IntRange(0, 2).Draw(t, "padding"),
	}
}

// drawLimits lets small matrices take several rounds and panels.
func drawLimits(t *rapid.T) dist.Limits {
	return dist.Limits{
		Round:      rapid.SampledFrom([]int{1 << 20, 256, 64}).Draw(t, "round"),
		Panel:      rapid.SampledFrom([]int{128, 7, 3}).Draw(t, "panel"),
		PanelBytes: rapid.SampledFrom([]int{0, 200}).Draw(t, "panel bytes"),
	}
}

var drawRanks = rapid.SampledFrom([]int{6, 4, 9, 8, 2, 3, 5, 7, 1})

func (r *rank) gridsOf(specs []gridSpec) (grids []*grid.Grid) {
	for _, spec := range specs {
		grids = append(grids, r.gridOf(spec.Height, spec.Ranks...))
	}
	return grids
}

// build returns a matrix of f's values, and a check that its padding is intact.
func build[T engine.Number](r *rank, grids []*grid.Grid, spec matrixSpec, rows, cols int, f func(i, j int) T) (*matrix.Dist[T], func()) {
	local := dims(must(matrix.NewDist[T](grids[spec.Grid], rows, cols, spec.Layout)).Local())
	mark := number[T](-7)
	padded := dense(r, local[0], local[1]+spec.Padding, constant(mark))
	d := must(matrix.WrapDist(grids[spec.Grid], rows, cols, spec.Layout, padded.Slice(0, local[0], spec.Padding, local[1]+spec.Padding)))
	check(d.Fill(f))
	return d, func() { holds(r, padded.Slice(0, local[0], 0, spec.Padding), constant(mark), "padding") }
}

func takesPart(grids []*grid.Grid, specs ...matrixSpec) bool {
	return slices.ContainsFunc(specs, func(spec matrixSpec) bool { return grids[spec.Grid].Member() })
}

func TestRedistributeProperty(t *testing.T) {
	everywhere(t, func(t *testing.T, s site) {
		rapid.Check(t, func(t *rapid.T) {
			n := drawRanks.Draw(t, "ranks")
			specs := drawGrids(t, n, 3)
			height, width := rapid.IntRange(0, 20).Draw(t, "rows"), rapid.IntRange(0, 20).Draw(t, "cols")
			var moves [3][2]matrixSpec // all in flight at once
			for i := range moves {
				moves[i] = [2]matrixSpec{drawMatrix(t, len(specs)), drawMatrix(t, len(specs))}
			}
			limits := drawLimits(t)
			s.run(t, n, func(r *rank) {
				r.limits = limits
				grids := r.gridsOf(specs)
				var requests []*async.Request
				var checks []func()
				for i, move := range moves {
					if !takesPart(grids, move[:]...) {
						continue
					}
					src, _ := build(r, grids, move[0], height, width, distinct(i))
					dst, intact := build(r, grids, move[1], height, width, constant[float32](-1))
					if (i+r.Rank())%3 == 0 {
						check(matrix.Redistribute(r.ctx, dst, src))
					} else {
						requests = append(requests, matrix.IRedistribute(r.ctx, dst, src))
					}
					checks = append(checks, intact, func() { holdsShare(r, dst, distinct(i), move) })
				}
				check(async.WaitAll(requests...))
				for _, check := range checks {
					check()
				}
			})
		})
	})
}

func TestAViewerMayHaveClosedItsGrids(t *testing.T) {
	site{testkit.Context(t), onHost}.run(t, 4, func(r *rank) {
		from, to := r.gridOf(0, 3, 1), r.gridOf(0, 2)
		if r.Rank() == 0 {
			check(errors.Join(from.Close(), to.Close()))
		}
		check(r.Barrier(r.ctx))
		dst := dealt(r, to, 5, 7, rows, distinct(0))
		check(matrix.Redistribute(r.ctx, dst, dealt(r, from, 5, 7, columns, distinct(1))))
		holdsShare(r, dst, distinct(1))
	})
}

func TestRedistributeCountsWhatMoves(t *testing.T) {
	everywhere(t, func(t *testing.T, s site) {
		s.run(t, 6, func(r *rank) {
			family := (*comm.Comm)(r.Comm).NewFamily()
			g, other := r.gridOf(2), r.gridOf(2)
			const share = 12 * 12 * 4 / 6
			for _, test := range []struct {
				dst            *grid.Grid
				from, to       matrix.Layout
				sent, received int64
			}{
				{g, matrix.Layout{}, blocks, 0, 0},
				{other, blocks, blocks, 0, 0},
				{g, blocks, matrix.Layout{}, share, 5 * share},
				{g, blocks, layout(matrix.MC, matrix.Star), share, 2 * share},
				{other, blocks, rows, share * 2 / 3, share * 2 / 3},
			} {
				family.ResetStats()
				check(r.sync(matrix.Redistribute(r.ctx, dealt(r, test.dst, 12, 12, test.to, distinct(0)), dealt(r, g, 12, 12, test.from, distinct(1)))))
				got := family.Stats()
				assert.Equal(t, [2]int64{test.sent, test.received}, [2]int64{got.BytesSent, got.BytesReceived}, "%v to %v", test.from, test.to)
				assert.Zero(t, got.Barriers)
				if r.stream == nil { // on a device the call is counted in the background
					assert.EqualValues(t, 1, got.Ops["redistribute"].Calls)
				}
			}
		})
	})
}

// onOneAndTwoGrids runs body on four ranks, which all take part and all must communicate.
func onOneAndTwoGrids(t *testing.T, s site, body func(r *rank, to, from *grid.Grid)) {
	s.run(t, 4, func(r *rank) {
		g := r.gridOf(2)
		body(r, g, g)
	})
	s.run(t, 4, func(r *rank) { body(r, r.gridOf(0, 3, 2), r.gridOf(0, 0, 1, 2)) })
}

func TestRedistributeMismatch(t *testing.T) {
	everywhere(t, func(t *testing.T, s site) {
		for _, odd := range []struct {
			size int
			to   matrix.Layout
		}{{9, rows}, {8, matrix.Layout{}}} {
			onOneAndTwoGrids(t, s, func(r *rank, dst, src *grid.Grid) {
				size, to := 8, rows
				if r.Rank() == 1 {
					size, to = odd.size, odd.to
				}
				err := r.sync(matrix.Redistribute(r.ctx, dealt(r, dst, size, 8, to, distinct(0)), dealt(r, src, size, 8, columns, distinct(1))))
				r.fails(t, err, engine.ErrMismatch, "[*,VC]")
				if failure := new(engine.OpError); assert.ErrorAs(t, err, &failure) {
					assert.Equal(t, []int{1}, failure.Ranks)
				}
			})
		}
	})
}

func TestARankWithNothingToSendStillDisagrees(t *testing.T) {
	everywhere(t, func(t *testing.T, s site) {
		s.run(t, 3, func(r *rank) {
			g := r.gridOf(0)
			if src := dealt(r, g, 6, 6, columns, distinct(1)); r.Rank() == 0 {
				check(matrix.Redistribute(r.ctx, dealt(r, g, 6, 6, columns, distinct(0)), src))
			} else {
				r.fails(t, matrix.Redistribute(r.ctx, dealt(r, g, 6, 6, rows, distinct(0)), src), engine.ErrMismatch, "")
			}
		})
	})
}

func TestRedistributeRefusalReachesAllRanks(t *testing.T) {
	everywhere(t, func(t *testing.T, s site) {
		onOneAndTwoGrids(t, s, func(r *rank, dst, src *grid.Grid) {
			size := 8
			if r.Rank() == 1 {
				size = 7
			}
			err := matrix.IRedistribute(r.ctx, dealt(r, dst, size, 8, rows, distinct(0)), dealt(r, src, 8, 8, columns, distinct(1))).Wait()
			r.fails(t, err, engine.ErrInvalid, "dst is 7×8 and src 8×8")
		})
		s.run(t, 2, func(r *rank) {
			other := must(r.Dup(r.ctx))
			foreign := must(grid.New(r.ctx, other, 0))
			r.cleanups = append(r.cleanups, other.Close, foreign.Close)
			d := dealt(r, r.gridOf(0), 2, 2, rows, distinct(0))
			r.fails(t, matrix.Redistribute(r.ctx, dealt(r, foreign, 2, 2, rows, distinct(0)), d), engine.ErrInvalid, "different communicators")
			r.fails(t, matrix.Redistribute(r.ctx, nil, d), engine.ErrInvalid, "nil")
			r.fails(t, matrix.Redistribute(r.ctx, d, new(matrix.Dist[float32])), engine.ErrInvalid, "constructors")
			r.fails(t, matrix.Redistribute(r.ctx, must(matrix.WrapDist(d.Grid(), 2, 2, rows, d.Local())), d), engine.ErrInvalid, "overlap")
			var noContext context.Context
			r.fails(t, matrix.IRedistribute(noContext, d, d).Wait(), engine.ErrInvalid, "context is nil")
			if r.stream != nil {
				r.fails(t, matrix.Redistribute(r.ctx, must(matrix.NewDist[float32](d.Grid(), 2, 2, rows)), d), engine.ErrInvalid, "one stream")
			}
		})
	})
}

// The rank at fault is alone in the older grid, and only views the newer.
func TestRefusalCrossesToADisjointGrid(t *testing.T) {
	for _, bad := range []func(*rank, *grid.Grid) *matrix.Dist[float32]{
		func(r *rank, g *grid.Grid) *matrix.Dist[float32] { return dealt(r, g, 7, 8, rows, distinct(0)) },
		func(*rank, *grid.Grid) *matrix.Dist[float32] { return nil },
	} {
		site{testkit.Context(t), onHost}.run(t, 3, func(r *rank) {
			older, newer := r.gridOf(0, 0), r.gridOf(0, 1, 2)
			dst := dealt(r, newer, 8, 8, rows, distinct(0))
			if r.Rank() == 0 {
				dst = bad(r, newer)
			}
			r.fails(t, matrix.Redistribute(r.ctx, dst, dealt(r, older, 8, 8, columns, distinct(1))), engine.ErrInvalid, "on rank 0")
		})
	}
}

func TestRanksThatNameDifferentGridsDisagree(t *testing.T) {
	const first, second, third = 0, 1, 2 // the source is on the first
	for _, dst := range []struct{ usual, odd int }{{first, second}, {second, first}, {second, third}, {third, second}} {
		site{testkit.Context(t), onHost}.run(t, 4, func(r *rank) {
			grids := []*grid.Grid{r.gridOf(0, 0, 1, 2), r.gridOf(0, 3, 2), r.gridOf(0, 2, 3)}
			to := grids[dst.usual]
			if r.Rank() == 1 {
				to = grids[dst.odd]
			}
			if !to.Member() && !grids[first].Member() {
				return
			}
			err := matrix.Redistribute(r.ctx, dealt(r, to, 8, 8, rows, distinct(0)), dealt(r, grids[first], 8, 8, columns, distinct(1)))
			r.fails(t, err, engine.ErrMismatch, "grids")
			if failure := new(engine.OpError); assert.ErrorAs(t, err, &failure) {
				assert.Equal(t, []int{1}, failure.Ranks)
			}
		})
	}
}

func TestEitherGridBeingClosedEndsTheCall(t *testing.T) {
	for closed := range 2 {
		site{testkit.Context(t), onHost}.run(t, 2, func(r *rank) {
			grids := []*grid.Grid{r.gridOf(0, 0), r.gridOf(0, 1)}
			want := engine.ErrPeerLost
			if r.Rank() == 0 {
				want = engine.ErrClosed
				check(grids[closed].Close())
			}
			r.fails(t, matrix.Redistribute(r.ctx, dealt(r, grids[1], 8, 8, rows, distinct(0)), dealt(r, grids[0], 8, 8, rows, distinct(1))), want, "closed")
		})
	}
}

func TestAGridOutlivesAFailedCallToAnother(t *testing.T) {
	t.Parallel()
	site{testkit.Context(t), onHost}.run(t, 3, func(r *rank) {
		staying, leaving := r.gridOf(0, 0, 1), r.gridOf(0, 2)
		if r.Rank() == 2 {
			check(leaving.Close())
			return
		}
		src, dst := dealt(r, staying, 8, 8, columns, distinct(1)), dealt(r, staying, 8, 8, rows, distinct(0))
		r.fails(t, matrix.Redistribute(r.ctx, dealt(r, leaving, 8, 8, rows, distinct(0)), src), engine.ErrPeerLost, "rank 2")
		check(matrix.Redistribute(r.ctx, dst, src))
		holdsShare(r, dst, distinct(1))
	})
}

func TestOneRanksTroubleEndsTheCallOnAll(t *testing.T) {
	redistribute := func(ctx context.Context, r *rank, dst, src *grid.Grid, before func()) error {
		to, from := dealt(r, dst, 8, 8, rows, distinct(0)), dealt(r, src, 8, 8, columns, distinct(1))
		before()
		return matrix.Redistribute(ctx, to, from)
	}
	t.Run("cancelled", func(t *testing.T) {
		onOneAndTwoGrids(t, site{testkit.Context(t), onHost}, func(r *rank, dst, src *grid.Grid) {
			ctx, cancel := context.WithCancel(r.ctx)
			defer cancel()
			if r.Rank() == 2 {
				cancel()
			}
			r.fails(t, redistribute(ctx, r, dst, src, func() {}), context.Canceled, "")
		})
	})
	t.Run("out of memory", func(t *testing.T) {
		onOneAndTwoGrids(t, site{testkit.Context(t), onFake}, func(r *rank, dst, src *grid.Grid) {
			err := r.sync(redistribute(r.ctx, r, dst, src, func() {
				if r.Rank() == 2 {
					r.stream.(*fakeStream).capacity = 0
				}
			}))
			r.failing = true
			if r.Rank() >= 2 { // ranks that only send may have finished
				assert.ErrorContains(t, err, errNoRoom.Error())
			}
		})
	})
	t.Run("closed", func(t *testing.T) {
		onOneAndTwoGrids(t, site{testkit.Context(t), onHost}, func(r *rank, dst, src *grid.Grid) {
			check(r.Barrier(r.ctx))
			r.fails(t, redistribute(r.ctx, r, dst, src, func() { check(dst.Close()); check(src.Close()) }), engine.ErrClosed, "")
		})
	})
}

// The first call has set up the communicator of the two grids, under a context that then ends.
func TestLaterCallsOnTheSameGrids(t *testing.T) {
	t.Parallel()
	for closed := range 2 {
		site{testkit.Context(t), onHost}.run(t, 3, func(r *rank) {
			grids := []*grid.Grid{r.gridOf(0, 0), r.gridOf(0, 1, 2)}
			dst, src := dealt(r, grids[1], 8, 8, rows, distinct(0)), dealt(r, grids[0], 8, 8, rows, distinct(1))
			first, cancel := context.WithCancel(r.ctx)
			defer cancel()
			check(matrix.Redistribute(first, dst, src))
			cancel()
			check(matrix.Redistribute(r.ctx, src, dst))
			holdsShare(r, src, distinct(1))

			check(r.Barrier(r.ctx))
			if r.Rank() == 0 {
				check(grids[closed].Close())
			} else {
				r.fails(t, matrix.Redistribute(r.ctx, dst, src), engine.ErrPeerLost, "rank 0")
			}
		})
	}
}
