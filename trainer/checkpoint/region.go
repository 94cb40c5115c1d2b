package checkpoint

import (
	"sort"

	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/kernel/vector"
)

// A cycle is the indices that a rank holds along one axis: block consecutive ones
// from first on, and again after every stride.
type cycle struct{ first, block, stride int }

// all returns the cycle of all n > 0 indices.
func all(n int) cycle { return cycle{0, n, n} }

// cycleOf returns the cycle behind an index map, which gives count > 0 of n indices.
func cycleOf(global func(int) int, count, n int) cycle {
	first := global(0)
	block := sort.Search(count, func(i int) bool { return global(i) != first+i })
	if block == count {
		return cycle{first, block, n}
	}
	return cycle{first, block, global(block) - first}
}

// times returns c on an axis in which every index has become k.
func (c cycle) times(k int) cycle { return cycle{c.first * k, c.block * k, c.stride * k} }

// count returns how many of c's indices are below n.
func (c cycle) count(n int) int {
	n = max(0, n-c.first)
	return n/c.stride*c.block + min(n%c.stride, c.block)
}

func (c cycle) has(i int) bool { return i >= c.first && (i-c.first)%c.stride < c.block }

// at returns c's i-th index.
func (c cycle) at(i int) int { return c.first + i/c.block*c.stride + i%c.block }

// An interval is the indices from lo to hi-1.
type interval struct{ lo, hi int }

func (in interval) len() int { return in.hi - in.lo }

// A region is the elements that a rank holds of a tensor. Its local part has the given rows
// and columns of a matrix, and the rank holds an interval of that, counted row by row. So the
// rank keeps its elements in the file's order, and any interval of the file meets one
// interval of them. The zero value is empty. A region holds no pointers.
type region struct {
	rows, cols        cycle
	width, localWidth int
	held              interval
}

// newRegion returns a region that is not empty. Where one cycle can describe the local part, it
// treats the matrix as one row, so that narrow matrices get long loops.
func newRegion(height, width int, rows, cols cycle, held interval) region {
	switch {
	case cols == all(width):
		rows, cols, width = all(1), rows.times(width), height*width
	case rows == all(height) && width%cols.stride == 0:
		rows, width = all(1), height*width
	}
	return region{rows, cols, width, cols.count(width), held}
}

func (r region) empty() bool { return r.held.len() == 0 }

// within returns which of r's elements, numbered from 0, lie in an interval of the tensor.
func (r region) within(in interval) interval {
	if r.empty() {
		return interval{}
	}
	return interval{r.before(in.lo), r.before(in.hi)}
}

// before returns how many of r's elements precede element i of the tensor.
func (r region) before(i int) int {
	row, col := i/r.width, i%r.width
	n := r.rows.count(row) * r.localWidth
	if r.rows.has(row) {
		n += r.cols.count(col)
	}
	return min(max(n, r.held.lo), r.held.hi) - r.held.lo
}

// A window is consecutive elements of a tensor, in memory.
type window struct {
	data        []byte
	first, size int // the index of its first element, and the bytes in each
}

// scatter copies to w all of r's elements that lie in it, from packed.
func (r region) scatter(w window, packed []byte) { r.move(w, packed, true) }

// gather is the inverse of scatter.
func (r region) gather(packed []byte, w window) { r.move(w, packed, false) }

func (r region) move(w window, packed []byte, toWindow bool) {
	switch w.size {
	case 1:
		moveRows(r, w.data, w.first, packed, toWindow)
	case 2:
		moveRows(r, elem.Slice[uint16](w.data), w.first, elem.Slice[uint16](packed), toWindow)
	case 4:
		moveRows(r, elem.Slice[uint32](w.data), w.first, elem.Slice[uint32](packed), toWindow)
	default:
		moveRows(r, elem.Slice[uint64](w.data), w.first, elem.Slice[uint64](packed), toWindow)
	}
}

func moveRows[E any](r region, spread []E, first int, packed []E, toSpread bool) {
	start := r.held.lo + r.before(first)
	for i, j := start/r.localWidth, start%r.localWidth; len(packed) > 0; i, j = i+1, 0 {
		n := min(r.localWidth-j, len(packed))
		moveRow(r.cols, j, spread[r.rows.at(i)*r.width+r.cols.at(j)-first:], packed[:n], toSpread)
		packed = packed[n:]
	}
}

// moveRow moves the elements of c from its j-th on, with which spread begins.
func moveRow[E any](c cycle, j int, spread, packed []E, toSpread bool) {
	switch {
	case c.block == 1 && toSpread:
		vector.CopyStrided(spread, c.stride, packed, 1, len(packed))
	case c.block == 1:
		vector.CopyStrided(packed, 1, spread, c.stride, len(packed))
	default:
		for at, n := 0, c.block-j%c.block; len(packed) > 0; at, n = at+n+c.stride-c.block, c.block {
			n = min(n, len(packed))
			if toSpread {
				copy(spread[at:], packed[:n])
			} else {
				copy(packed[:n], spread[at:])
			}
			packed = packed[n:]
		}
	}
}
