package dist

import (
	"github.com/lbcomm/lbcomm/internal/device"
)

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

// Share is the elements that this rank holds of a matrix. The zero value has none.
type Share struct{ share }

// Dims returns the shape of the local part of a rows×cols matrix.
func (s Share) Dims(rows, cols int) (localRows, localCols int) {
	return s.rows.count(rows), s.cols.count(cols)
}

// GlobalRow returns the row of the whole matrix that is local row i.
func (s Share) GlobalRow(i int) int { return s.rows.first + i*s.rows.stride }

// GlobalCol returns the column of the whole matrix that is local column j.
func (s Share) GlobalCol(j int) int { return s.cols.first + j*s.cols.stride }

// LocalRow returns where row i of so many is in the local part, and whether it is there.
func (s Share) LocalRow(i, rows int) (int, bool) { return s.rows.position(i, rows) }

// LocalCol is LocalRow for column j.
func (s Share) LocalCol(j, cols int) (int, bool) { return s.cols.position(j, cols) }
