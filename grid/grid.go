// Package grid arranges ranks in two dimensions, for distributed matrices.
//
// Ranks fill a grid column by column: grid rank q is in row q mod height and
// column q / height. A grid owns its communicators, so it stays valid when the
// one that it was made from is closed. Close releases them at once; the
// garbage collector does so for a grid that the program has dropped.
//
// Making a grid is a collective call. If the arguments are bad, or differ between
// ranks, every rank gets [engine.ErrInvalid] and the communicator stays usable.
package grid

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/gridlink"
)

const op = "grid"

// Grid is one rank's view of a process grid. It is safe for concurrent use.
type Grid struct {
	height, width int
	row, col      int

	comm, rowComm, colComm *engine.Comm
	private                gridlink.Private
	owned                  []*engine.Comm
}

func init() {
	gridlink.Of = func(grid any) *gridlink.Private { return &grid.(*Grid).private }
}

// New arranges all ranks of c in height rows. As in LBANN, a height of 0 or less
// takes the smallest divisor of their number n that is at least ⌊√n⌋.
func New(ctx context.Context, c *engine.Comm, height int) (*Grid, error) {
	ranks := make([]int, c.Size())
	for rank := range ranks {
		ranks[rank] = rank
	}
	return NewSubset(ctx, c, ranks, height)
}

// NewSubset is [New] for some ranks of c: ranks[q] becomes grid rank q. All ranks
// of c call it with the same list. Those not listed are viewers: they know the
// grid's shape, but have no place in it, no communicators and no data.
func NewSubset(ctx context.Context, c *engine.Comm, ranks []int, height int) (*Grid, error) {
	height = max(0, height)
	if err := agree(ctx, c, ranks, height); err != nil {
		return nil, err
	}
	if height == 0 {
		height = defaultHeight(len(ranks))
	}
	from := comm.Attach((*comm.Comm)(c), func() *origin { return new(origin) })
	g := &Grid{
		height: height, width: len(ranks) / height, row: -1, col: -1,
		private: gridlink.Private{Origin: from, Serial: int(from.grids.Add(1)), Ranks: slices.Clone(ranks)},
	}
	if err := (*comm.Comm)(c).Conclude(ctx, op, g.connect(ctx, c, slices.Index(ranks, c.Rank()))); err != nil {
		_ = g.Close() // the first failure says more
		return nil, err
	}
	return g, nil
}

func defaultHeight(n int) int {
	height := 1
	for (height+1)*(height+1) <= n {
		height++
	}
	for n%height != 0 {
		height++
	}
	return height
}

// origin is attached to a communicator, and counts the grids made from it.
type origin struct{ grids atomic.Int64 }

func (*origin) Close() error { return nil }

// connect makes the communicators of grid rank q, which is -1 for a viewer.
func (g *Grid) connect(ctx context.Context, c *engine.Comm, q int) (err error) {
	prefix := c.Name() + "/grid"
	split := func(parent *engine.Comm, color, key int, suffix string) (child *engine.Comm) {
		if err == nil {
			child, err = parent.Split(ctx, color, key, engine.WithName(prefix+suffix))
		}
		if child != nil {
			g.owned = append(g.owned, child)
		}
		return child
	}
	view := split(c, 0, c.Rank(), "/view")
	if err != nil {
		return err
	}
	(*comm.Comm)(view).SetPairwise()
	g.private.View = (*comm.Comm)(view)
	if q < 0 {
		split(c, engine.NoColor, 0, "")
		return err
	}
	g.row, g.col = q%g.height, q/g.height
	g.comm = split(c, 0, q, "")
	g.rowComm = split(g.comm, g.row, g.col, "/row")
	g.colComm = split(g.comm, g.col, g.row, "/column")
	g.private.Work = (*comm.Comm)(split(g.comm, 0, q, "/matrices"))
	g.private.Self = (*comm.Comm)(split(g.comm, q, 0, "/self"))
	return err
}

// Height returns the number of rows.
func (g *Grid) Height() int { return g.height }

// Width returns the number of columns.
func (g *Grid) Width() int { return g.width }

// Row returns this rank's row, or -1 on a viewer.
func (g *Grid) Row() int { return g.row }

// Col returns this rank's column, or -1 on a viewer.
func (g *Grid) Col() int { return g.col }

// Member reports whether this rank is in the grid, rather than a viewer.
func (g *Grid) Member() bool { return g.comm != nil }

// Comm joins the members, in grid order. It is nil on a viewer.
func (g *Grid) Comm() *engine.Comm { return g.comm }

// RowComm joins this rank's row, ranked by column. It is nil on a viewer.
func (g *Grid) RowComm() *engine.Comm { return g.rowComm }

// ColComm joins this rank's column, ranked by row. It is nil on a viewer.
func (g *Grid) ColComm() *engine.Comm { return g.colComm }

// Close closes the grid's communicators. It is local, and may be repeated or
// called on nil. Matrices on the grid keep their data.
func (g *Grid) Close() error {
	if g == nil {
		return nil
	}
	var errs []error
	for _, c := range g.owned {
		errs = append(errs, c.Close())
	}
	return errors.Join(errs...)
}
