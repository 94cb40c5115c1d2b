package dist

import (
	"fmt"
	"math"
)

// Axis is matrix.Axis, which describes the values. Its low byte is one of the constants, and
// the other bits hold its block's length less one, with a sign, so that errors can quote it.
type Axis uint64

// The axes.
const (
	Star Axis = iota
	MC
	MR
	VC
	VR
	Circ
)

const (
	kindBits = 8
	// maxBlock stands for all longer blocks. No matrix that has an element is as long.
	maxBlock = min(1<<(62-kindBits), math.MaxInt)
)

// kind returns a without its block.
func (a Axis) kind() Axis { return a & (1<<kindBits - 1) }

func (a Axis) block() int { return int(int64(a)>>kindBits) + 1 }

func (a Axis) withBlock(n int) Axis { return a.kind() | Axis(n-1)<<kindBits }

// Block is matrix.Axis.Block.
func (a Axis) Block(n int) Axis {
	switch {
	case a.block() < 1:
		return a
	case n < 1:
		return a.withBlock(max(n, -maxBlock))
	case a == Star || a == Circ:
		return a
	case n > maxBlock/a.block():
		return a.withBlock(maxBlock)
	}
	return a.withBlock(n * a.block())
}

// fitted returns an axis that deals so many indices as a does, with a block no longer than they are.
func (a Axis) fitted(indices int) Axis { return a.withBlock(min(a.block(), max(1, indices))) }

func (a Axis) String() string {
	switch {
	case a.block() != 1:
		return fmt.Sprintf("%v.Block(%d)", a.kind(), a.block())
	case a > Circ:
		return fmt.Sprintf("Axis(%d)", uint64(a))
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
	return [...]dims{Star: 0, MC: down, MR: across, VC: down | across, VR: down | across, Circ: down | across}[a.kind()]
}

func (l Layout) dims() dims { return l.Rows.dims() | l.Cols.dims() }

// Check returns why l is not valid, or nil.
func (l Layout) Check() error {
	if l.Rows.block() < 1 || l.Cols.block() < 1 {
		return fmt.Errorf("layout %v; a block has at least one index", l)
	}
	if l == (Layout{Circ, Circ}) || l.Rows.kind() < Circ && l.Cols.kind() < Circ && l.Rows.dims()&l.Cols.dims() == 0 {
		return nil
	}
	return fmt.Errorf("layout %v; pair Star with Star, MC, MR, VC or VR, MC with MR, or Circ with Circ", l)
}

// refined returns a layout in which each element has one of its holders under l.
func (l Layout) refined() Layout {
	switch {
	case l.dims() == down|across:
		return l
	case l.Rows.kind() == MR || l.Cols.kind() == MC:
		return Layout{MR.Block(l.Rows.block()), MC.Block(l.Cols.block())}
	}
	return Layout{MC.Block(l.Rows.block()), MR.Block(l.Cols.block())}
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
	var first, stride int
	switch a.kind() {
	case MC:
		first, stride = row, d.height
	case MR:
		first, stride = col, d.width
	case VC:
		first, stride = gridRank, d.height*d.width
	case VR:
		first, stride = col+d.width*row, d.height*d.width
	default:
		return all
	}
	if stride == 1 {
		return all
	}
	return cycle{first, stride, a.block()}
}

// dealAlike reports whether two axes give each rank the same indices. A position is linear in
// the rank's row and column, so the second rank of a column and that of a row decide it.
func (d distribution) dealAlike(a, b Axis) bool {
	n := d.height * d.width
	below, beside := 1%n, d.height%n
	return n == 1 || (a == Circ) == (b == Circ) &&
		d.cycleOf(a, below) == d.cycleOf(b, below) && d.cycleOf(a, beside) == d.cycleOf(b, beside)
}

// isReplicated reports whether every rank of the grid holds every element.
func (d distribution) isReplicated() bool { return d.copies() == d.height*d.width }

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
