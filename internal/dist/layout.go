package dist

import (
	"fmt"
)

// Axis is matrix.Axis, which describes the values.
type Axis uint8

// The axes.
const (
	Star Axis = iota
	MC
	MR
	VC
	VR
	Circ
)

func (a Axis) String() string {
	if a > Circ {
		return fmt.Sprintf("Axis(%d)", uint8(a))
	}
	return [...]string{"*", "MC", "MR", "VC", "VR", "CIRC"}[a]
}

// Layout is matrix.Layout.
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

// Check returns why l is not valid, or nil.
func (l Layout) Check() error {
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
