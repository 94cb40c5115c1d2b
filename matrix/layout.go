package matrix

import "github.com/lbcomm/lbcomm/internal/dist"

// Axis says how the rows or the columns of a matrix are dealt over a grid of
// height h and width w. Index i belongs to the ranks whose position is i mod d,
// unless [Axis.Block] has made it block-cyclic.
type Axis uint64

// The axes, named as in Elemental.
const (
	Star = Axis(dist.Star) // every rank has every index
	MC   = Axis(dist.MC)   // d = h; the position is the rank's row
	MR   = Axis(dist.MR)   // d = w; the position is the rank's column
	VC   = Axis(dist.VC)   // d = h·w; the position is row + h·column, the grid rank
	VR   = Axis(dist.VR)   // d = h·w; the position is column + w·row
	Circ = Axis(dist.Circ) // grid rank 0 has every index, and the others none
)

// Block returns the axis that deals n consecutive indices at a time: index i goes where
// ⌊i/n⌋ goes under a. So Block(1) is a, blocks of blocks multiply, and Star and Circ stay
// as they are. If n is less than 1, a layout with the result is [engine.ErrInvalid].
func (a Axis) Block(n int) Axis { return Axis(dist.Axis(a).Block(n)) }

func (a Axis) String() string { return dist.Axis(a).String() }

// Layout says how a matrix is dealt over a grid. Valid layouts pair Star with
// Star, MC, MR, VC or VR; MC with MR; or Circ with Circ; in either order. Blocks
// do not matter to that.
type Layout struct{ Rows, Cols Axis }

func (l Layout) String() string { return l.internal().String() }

func (l Layout) internal() dist.Layout {
	return dist.Layout{Rows: dist.Axis(l.Rows), Cols: dist.Axis(l.Cols)}
}
