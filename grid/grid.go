// Package grid arranges ranks: in the two dimensions of a [Grid], for distributed
// matrices, or in the named dimensions of a [Mesh], for several kinds of parallelism at once.
//
// Ranks fill a grid column by column: grid rank q is in row q mod height and
// column q / height. A grid or a mesh owns its communicators, so it stays valid when
// the one that it was made from is closed. Close releases them at once; the
// garbage collector does so for those that the program has dropped.
//
// Making either is a collective call. If the arguments are bad, or differ between
// ranks, every rank gets [engine.ErrInvalid] and the communicator stays usable.
package grid

import (
	"context"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/dist"
)

const op = "grid"

// Grid is one rank's view of a process grid. It is safe for concurrent use.
type Grid dist.Grid

func (g *Grid) internal() *dist.Grid { return (*dist.Grid)(g) }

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
	g, err := dist.NewGrid(ctx, (*comm.Comm)(c), op, ranks, height)
	return (*Grid)(g), err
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

// Height returns the number of rows.
func (g *Grid) Height() int {
	height, _ := g.internal().Dims()
	return height
}

// Width returns the number of columns.
func (g *Grid) Width() int {
	_, width := g.internal().Dims()
	return width
}

// Row returns this rank's row, or -1 on a viewer.
func (g *Grid) Row() int {
	row, _ := g.internal().Position()
	return row
}

// Col returns this rank's column, or -1 on a viewer.
func (g *Grid) Col() int {
	_, col := g.internal().Position()
	return col
}

// Member reports whether this rank is in the grid, rather than a viewer.
func (g *Grid) Member() bool { return g.internal().Member() }

// Comm joins the members, in grid order. It is nil on a viewer.
func (g *Grid) Comm() *engine.Comm { return (*engine.Comm)(g.internal().Comm()) }

// RowComm joins this rank's row, ranked by column. It is nil on a viewer.
func (g *Grid) RowComm() *engine.Comm { return (*engine.Comm)(g.internal().RowComm()) }

// ColComm joins this rank's column, ranked by row. It is nil on a viewer.
func (g *Grid) ColComm() *engine.Comm { return (*engine.Comm)(g.internal().ColComm()) }

// Close closes the grid's communicators. It is local, and may be repeated or
// called on nil. Matrices on the grid keep their data.
func (g *Grid) Close() error {
	if g == nil {
		return nil
	}
	return g.internal().Close()
}
