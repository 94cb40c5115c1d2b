package matrix_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"gonum.org/v1/gonum/mat"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/matrix"
)

// held returns the global indices of d's local part, and checks their inverse.
func held(t *testing.T, d *matrix.Dist[float32]) (rows, cols []int) {
	indices := func(local, global int, toGlobal func(int) int, toLocal func(int) (int, bool)) (all []int) {
		for i := range local {
			all = append(all, toGlobal(i))
		}
		for i := -1; i <= global+6; i++ {
			at, ok := toLocal(i)
			assert.Equal(t, slices.Contains(all, i), ok)
			assert.Equal(t, max(0, slices.Index(all, i)), at)
		}
		return all
	}
	local, global := dims(d.Local()), dims(d)
	return indices(local[0], global[0], d.GlobalRow, d.LocalRow), indices(local[1], global[1], d.GlobalCol, d.LocalCol)
}

func TestLayoutsOfRank3InA2By3Grid(t *testing.T) {
	allRows, allCols := []int{0, 1, 2, 3, 4}, []int{0, 1, 2, 3, 4, 5, 6}
	row, column, self := []int{1, 3, 5}, []int{2, 3}, []int{3}
	want := map[string][3][]int{ // rows, columns, and ranks with the same
		"[*,*]":       {allRows, allCols, {0, 1, 2, 3, 4, 5}},
		"[MC,*]":      {{1, 3}, allCols, row},
		"[*,MC]":      {allRows, {1, 3, 5}, row},
		"[MR,*]":      {{1, 4}, allCols, column},
		"[*,MR]":      {allRows, {1, 4}, column},
		"[MC,MR]":     {{1, 3}, {1, 4}, self},
		"[MR,MC]":     {{1, 4}, {1, 3, 5}, self},
		"[VC,*]":      {{3}, allCols, self},
		"[*,VC]":      {allRows, {3}, self},
		"[VR,*]":      {{4}, allCols, self},
		"[*,VR]":      {allRows, {4}, self},
		"[CIRC,CIRC]": {nil, nil, self},
	}
	site{testkit.Context(t), onHost}.run(t, 6, func(r *rank) {
		g := r.gridOf(2)
		for _, l := range allLayouts {
			d := dealt(r, g, 5, 7, l, distinct(0))
			rows, cols := held(t, d)
			var copies []int
			for i := range d.RedundantComm().Size() {
				copies = append(copies, d.RedundantComm().WorldRank(i))
			}
			if got := [3][]int{rows, cols, copies}; r.Rank() == 3 {
				assert.Equal(t, want[l.String()], got, l)
			}
			assert.Equal(t, l, d.Layout())
			assert.Same(t, g, d.Grid())
		}
	})
}

func TestViewersHoldNothing(t *testing.T) {
	site{testkit.Context(t), onHost}.run(t, 2, func(r *rank) {
		g := r.gridOf(0, 1)
		for _, l := range allLayouts {
			d := dealt(r, g, 5, 7, l, distinct(0))
			held(t, d)
			assert.Equal(t, [2]int{5 * r.Rank(), 7 * r.Rank()}, dims(d.Local()))
			assert.Equal(t, g.Member(), d.RedundantComm() != nil)
			assert.Equal(t, g.Member(), must(matrix.Collect(r.ctx, d)) != nil)
		}
	})
}

func TestBadDists(t *testing.T) {
	site{testkit.Context(t), onHost}.run(t, 1, func(r *rank) {
		g := r.gridOf(0)
		for rows := range matrix.Circ + 2 {
			for cols := range matrix.Circ + 2 {
				if _, err := matrix.NewDist[int](g, 2, 2, layout(rows, cols)); !slices.Contains(allLayouts, layout(rows, cols)) {
					r.fails(t, err, engine.ErrInvalid, layout(rows, cols).String())
				}
			}
		}
		errorOf := func(_ *matrix.Dist[int], err error) error { return err }
		var l matrix.Layout
		r.fails(t, errorOf(matrix.NewDist[int](nil, 2, 2, l)), engine.ErrInvalid, "grid is nil")
		r.fails(t, errorOf(matrix.NewDist[int](g, 2, -2, l)), engine.ErrInvalid, "negative")
		r.fails(t, errorOf(matrix.NewDist[int](g, 1<<30, 1<<30, l)), engine.ErrInvalid, "at most")
		r.fails(t, errorOf(matrix.WrapDist(g, 2, 3, l, matrix.NewDense[int](3, 2, nil))), engine.ErrInvalid, "this rank holds 2×3")
		r.fails(t, errorOf(matrix.WrapDist[int](g, 2, 3, l, nil)), engine.ErrInvalid, "nil")
	})
}

func TestResize(t *testing.T) {
	everywhere(t, func(t *testing.T, s site) {
		s.run(t, 3, func(r *rank) {
			d := dealt(r, r.gridOf(0), 4, 6, layout(matrix.Star, matrix.VC), distinct(1))
			d.Resize(4, 6)
			holdsShare(r, d, distinct(1))
			for _, cols := range []int{1, 6, 0, 20} {
				d.Resize(3, cols)
				assert.Equal(t, [2]int{3, cols}, dims(d))
				assert.Equal(t, [2]int{3, (cols + 2 - r.Rank()) / 3}, dims(d.Local()))
				holdsShare(r, d, constant[float32](0))
				check(d.Fill(distinct(2)))
				holdsShare(r, d, distinct(2))
			}
			assert.Panics(t, func() { d.Resize(-1, 0) })
			assert.ErrorIs(t, d.Fill(nil), engine.ErrInvalid)
		})
	})
}

func TestResizeKeepsItsMemoryAndReportsALack(t *testing.T) {
	site{testkit.Context(t), onFake}.run(t, 1, func(r *rank) {
		d := dealt(r, r.gridOf(0), 4, 6, matrix.Layout{}, distinct(1))
		r.stream.(*fakeStream).capacity = 0
		d.Resize(4, 2)
		d.Resize(4, 6)
		check(d.Fill(distinct(1)))

		d.Resize(5, 6)
		assert.ErrorIs(t, d.Fill(distinct(1)), errNoRoom)
		r.stream.(*fakeStream).capacity = 1000
		d.Resize(5, 6)
		check(d.Fill(distinct(1)))
	})
}

func TestCollect(t *testing.T) {
	want := matrix.ToGonum(tabulate(5, 3, func(i, j int) float64 { return float64(distinct(1)(i, j)) }))
	everywhere(t, func(t *testing.T, s site) {
		s.run(t, 4, func(r *rank) {
			g := r.gridOf(0)
			for _, l := range allLayouts {
				assert.True(t, mat.Equal(want, must(matrix.Collect(r.ctx, dealt(r, g, 5, 3, l, distinct(1))))), l)
				assert.True(t, mat.Equal(want, must(matrix.Collect(r.ctx, dealt(r, g, 5, 3, l, want.At)))), l)
				assert.Nil(t, must(matrix.Collect(r.ctx, dealt(r, g, 5, 0, l, want.At))), l)
			}
		})
	})
}
