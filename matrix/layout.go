package matrix

import (
	"fmt"

	"github.com/lbcomm/lbcomm/internal/device"
)

// Axis says how the rows or the columns of a matrix are dealt over a grid of
// height h and width w. Index i belongs to the ranks whose position is i mod d.
type Axis uint8

// The axes, named as in Elemental.
const (
	Star Axis = iota // every rank has every index
	MC               // d = h; the position is the rank's row
	MR               // d = w; the position is the rank's column
	VC               // d = h·w; the position is row + h·column, the grid rank
	VR               // d = h·w; the position is column + w·row
	Circ             // grid rank 0 has every index, and the others none
)

func (a Axis) String() string {
	if a > Circ {
		return fmt.Sprintf("Axis(%d)", uint8(a))
	}
	return [...]string{"*", "MC", "MR", "VC", "VR", "CIRC"}[a]
}

// Layout says how a matrix is dealt over a grid. Valid layouts pair Star with
// Star, MC, MR, VC or VR; MC with MR; or Circ with Circ; in either order.
type Layout struct{ Rows, Cols Axis }

func (l Layout) String() string { return "[" + l.Rows.String() + "," + l.Cols.String() + "]" }

// dims is a set of a grid's dimensions.
type dims uint8

const (
	down dims = 1 << iota
	across
)

// dims returns the dimensions along which ranks differ in what they hold.
func (a Axis) dims() dims {
	return [...]dims{Star: 0, MC: down, MR: across, VC: down | across, VR: down | across, Circ: down | across}[a]
}

func (l Layout) dims() dims { return l.Rows.dims() | l.Cols.dims() }

func (l Layout) check() error {
	if l == (Layout{Circ, Circ}) || l.Rows < Circ && l.Cols < Circ && l.Rows.dims()&l.Cols.dims() == 0 {
		return nil
	}
	return fmt.Errorf("layout %v; pair Star with Star, MC, MR, VC or VR, MC with MR, or Circ with Circ", l)
}

// refined returns a layout in which each element has one of its holders under l.
func (l Layout) refined() Layout {
	switch {
	case l.dims() == down|across:
		return l
	case l.Rows == MR || l.Cols == MC:
		return Layout{MR, MC}
	}
	return Layout{MC, MR}
}

// cycle is the indices first, first+stride, and so on. The zero value has none.
type cycle struct{ first, stride int }

// count returns how many of c's indices are below n.
func (c cycle) count(n int) int {
	if c.stride == 0 || n <= c.first {
		return 0
	}
	return (n-c.first-1)/c.stride + 1
}

// position returns where i is among c's indices below n.
func (c cycle) position(i, n int) (int, bool) {
	if c.stride == 0 || i < c.first || i >= n || (i-c.first)%c.stride != 0 {
		return 0, false
	}
	return (i - c.first) / c.stride, true
}

// interval is the indices from lo to hi-1.
type interval struct{ lo, hi int }

func (c cycle) within(in interval) device.Range {
	skipped := c.count(in.lo)
	return device.Range{First: c.first + skipped*c.stride, Step: c.stride, Count: c.count(in.hi) - skipped}
}

// meets reports whether c and d have an index in common.
func (c cycle) meets(d cycle) bool {
	return c.stride > 0 && d.stride > 0 && (c.first-d.first)%gcd(c.stride, d.stride) == 0
}

// covers reports whether c has all of d's indices.
func (c cycle) covers(d cycle) bool { return c.meets(d) && d.stride%c.stride == 0 }

// intersect returns the common indices of two cycles that meet, and that start
// below their strides. By the Chinese remainder theorem, they are a cycle too.
func (c cycle) intersect(d cycle) cycle {
	if c.stride < d.stride {
		c, d = d, c
	}
	first := c.first
	for first%d.stride != d.first {
		first += c.stride
	}
	return cycle{first, c.stride / gcd(c.stride, d.stride) * d.stride}
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// share is the elements that a rank holds. The zero value has none.
type share struct{ rows, cols cycle }

// everything is the share under [*,*].
var everything = share{cycle{0, 1}, cycle{0, 1}}

func (s share) none() bool { return s == share{} }

func (s share) meets(t share) bool { return s.rows.meets(t.rows) && s.cols.meets(t.cols) }

func (s share) covers(t share) bool {
	return t.none() || s.rows.covers(t.rows) && s.cols.covers(t.cols)
}

func (s share) intersect(t share) share {
	return share{s.rows.intersect(t.rows), s.cols.intersect(t.cols)}
}

// window is a rectangle of a whole matrix.
type window struct{ rows, cols interval }

func whole(rows, cols int) window { return window{interval{0, rows}, interval{0, cols}} }

func (s share) within(w window) (rows, cols device.Range) {
	return s.rows.within(w.rows), s.cols.within(w.cols)
}

// distribution is a layout on a grid, as the ranks of one call see it.
type distribution struct {
	Layout
	height, width int
	// gridRanks gives each rank's place in the grid, or -1. Nil means its own rank.
	gridRanks []int
}

func (d distribution) in(l Layout) distribution {
	d.Layout = l
	return d
}

func (d distribution) shareOf(rank int) share {
	if d.gridRanks != nil {
		rank = d.gridRanks[rank]
	}
	if rank < 0 || rank > 0 && (d.Rows == Circ || d.Cols == Circ) {
		return share{}
	}
	return share{d.cycleOf(d.Rows, rank), d.cycleOf(d.Cols, rank)}
}

// largest returns the share of grid rank 0, which is as large as any.
func (d distribution) largest() share { return share{d.cycleOf(d.Rows, 0), d.cycleOf(d.Cols, 0)} }

func (d distribution) cycleOf(a Axis, gridRank int) cycle {
	row, col := gridRank%d.height, gridRank/d.height
	switch a {
	case MC:
		return cycle{row, d.height}
	case MR:
		return cycle{col, d.width}
	case VC:
		return cycle{gridRank, d.height * d.width}
	case VR:
		return cycle{col + d.width*row, d.height * d.width}
	default:
		return cycle{0, 1}
	}
}

// copies returns how many ranks hold each element.
func (d distribution) copies() int {
	return [...]int{0: d.height * d.width, down: d.width, across: d.height, down | across: 1}[d.dims()]
}

// covers reports whether each of n ranks holds under d all that it does under e.
func (d distribution) covers(e distribution, n int) bool {
	for rank := range n {
		if !d.shareOf(rank).covers(e.shareOf(rank)) {
			return false
		}
	}
	return true
}

func (d distribution) equals(e distribution, n int) bool { return d.covers(e, n) && e.covers(d, n) }
