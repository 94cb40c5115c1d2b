// Package gridlink is what package matrix needs of a grid, and users must not see.
package gridlink

import "github.com/lbcomm/lbcomm/internal/call"

// Comm is an *engine.Comm, which this package cannot name.
type Comm interface{ Err() error }

// Private is the inside of a grid.Grid.
type Private struct {
	// Origin is equal for the grids made from one communicator, and Serial
	// counts them, alike on all its ranks.
	Origin call.Closer
	Serial int
	// Ranks lists the members in grid order, as that communicator numbers them.
	Ranks []int

	// Work joins the members, and Self this rank alone. Both are nil on a viewer.
	Work, Self Comm
	// View duplicates the communicator that the grid was made from. It carries
	// only messages, because viewers may be absent from any call.
	View Comm
}

// Of returns the inside of a *grid.Grid. Package grid sets it.
var Of func(grid any) *Private
