// Package gridlink is what package matrix needs of a grid, and users must not see.
package gridlink

import (
	"io"

	"github.com/lbcomm/lbcomm/internal/comm"
)

// Private is the inside of a grid.Grid.
type Private struct {
	// Origin is equal for the grids made from one communicator, and Serial
	// counts them, alike on all its ranks.
	Origin io.Closer
	Serial int
	// Ranks lists the members in grid order, as that communicator numbers them.
	Ranks []int

	// Work joins the members, and Self this rank alone. Both are nil on a viewer.
	Work, Self *comm.Comm
	// View duplicates the communicator that the grid was made from. It carries
	// only messages, because viewers may be absent from any call.
	View *comm.Comm
}

// Of returns the inside of a *grid.Grid. Package grid sets it.
var Of func(grid any) *Private
