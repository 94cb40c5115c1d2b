package dist

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/lbcomm/lbcomm/internal/comm"
)

// Grid is grid.Grid: one rank's view of a process grid, and the communicators that it owns.
type Grid struct {
	height, width int
	rank          int   // in the grid, or -1 on a viewer
	members       []int // in grid order, as the parent communicator numbers them

	// origin is the same for all grids of one parent communicator, and serial counts
	// them, alike on all its ranks.
	origin *origin
	serial int

	// These are the user's, and nil on a viewer.
	comm, rowComm, colComm, self *comm.Comm
	// work joins the members for calls on this grid alone. It is nil on a viewer.
	work *comm.Comm
	// all duplicates the parent. Calls on several grids take a subset of it. It carries
	// no collectives, because viewers may be absent from any call.
	all *comm.Comm

	owned   []*comm.Comm
	limits  Limits
	details details // of the calls whose result lies on this grid
}

// origin is attached to a communicator, and counts the grids made from it.
type origin struct{ grids atomic.Int64 }

func (*origin) Close() error { return nil }

// NewGrid is collective. All ranks of c pass the same, valid members, and a height that
// divides their number.
func NewGrid(ctx context.Context, c *comm.Comm, op string, members []int, height int) (*Grid, error) {
	g := &Grid{
		height: height, width: len(members) / height, rank: slices.Index(members, c.Rank()), members: slices.Clone(members),
		origin: comm.Attach(c, func() *origin { return new(origin) }),
	}
	g.serial = int(g.origin.grids.Add(1))
	if err := c.Conclude(ctx, op, g.connect(ctx, c)); err != nil {
		_ = g.Close() // the first failure says more
		return nil, err
	}
	return g, nil
}

// connect makes the grid's communicators.
func (g *Grid) connect(ctx context.Context, c *comm.Comm) (err error) {
	split := func(parent *comm.Comm, color, key int, suffix string) (child *comm.Comm) {
		if err == nil {
			child, err = parent.Split(ctx, color, key, func(s *comm.Settings) { s.SetName(c.Name() + "/grid" + suffix) })
		}
		if child != nil {
			g.owned = append(g.owned, child)
		}
		return child
	}
	g.all = split(c, 0, c.Rank(), "/view")
	if err != nil {
		return err
	}
	g.all.SetPairwise()
	if !g.Member() {
		split(c, comm.NoColor, 0, "")
		return err
	}
	row, col := g.Position()
	g.comm = split(c, 0, g.rank, "")
	g.rowComm = split(g.comm, row, col, "/row")
	g.colComm = split(g.comm, col, row, "/column")
	g.work = split(g.comm, 0, g.rank, "/matrices")
	g.self = split(g.comm, g.rank, 0, "/self")
	return err
}

// Dims returns the grid's height and width, which are 0 if it has not come from NewGrid.
func (g *Grid) Dims() (height, width int) { return g.height, g.width }

// Member reports whether this rank is in the grid.
func (g *Grid) Member() bool { return g.rank >= 0 && g.height > 0 }

// Position returns this rank's row and column, or -1 for both on a viewer.
func (g *Grid) Position() (row, col int) {
	if !g.Member() {
		return -1, -1
	}
	return g.rank % g.height, g.rank / g.height
}

// Comm joins the members, in grid order.
func (g *Grid) Comm() *comm.Comm { return g.comm }

// RowComm joins this rank's row.
func (g *Grid) RowComm() *comm.Comm { return g.rowComm }

// ColComm joins this rank's column.
func (g *Grid) ColComm() *comm.Comm { return g.colComm }

// RedundantComm joins the ranks that hold the same elements as this one under l.
func (g *Grid) RedundantComm(l Layout) *comm.Comm {
	return [...]*comm.Comm{0: g.comm, down: g.rowComm, across: g.colComm, down | across: g.self}[l.dims()]
}

// Share returns what this rank holds under a valid layout.
func (g *Grid) Share(l Layout) Share { return Share{g.distribution(l).shareOf(g.rank)} }

func (g *Grid) distribution(l Layout) distribution {
	return distribution{Layout: l, height: g.height, width: g.width}
}

// SetLimits replaces the default limits of the calls whose result lies on g. All ranks
// that make those calls set the same, before the first. It lets tests reach the
// paths of large matrices with small ones.
func (g *Grid) SetLimits(l Limits) { g.limits = l }

// Close closes the grid's communicators.
func (g *Grid) Close() (err error) {
	for _, c := range g.owned {
		err = errors.Join(err, c.Close())
	}
	return err
}
