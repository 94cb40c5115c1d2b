package dist

// cycle is the indices i for which ⌊i/block⌋ mod stride is first. The zero value has none.
type cycle struct{ first, stride, block int }

// all has every index, and is the only cycle with a stride of 1.
var all = cycle{0, 1, 1}

// count returns how many of c's indices are below n ≥ 0. So if n is one, it is its position.
func (c cycle) count(n int) int {
	if c.stride == 0 {
		return 0
	}
	blocks := n / c.block
	count := blocks / c.stride * c.block
	switch last := blocks % c.stride; {
	case last > c.first:
		count += c.block
	case last == c.first:
		count += n % c.block
	}
	return count
}

// position returns where i is among c's indices below n.
func (c cycle) position(i, n int) (int, bool) {
	if c.stride == 0 || i < 0 || i >= n || i/c.block%c.stride != c.first {
		return 0, false
	}
	return c.count(i), true
}

// index returns the index at a position.
func (c cycle) index(position int) int {
	if c.block <= 1 { // Fill asks for every element, and divisions would dominate it
		return c.first + position*c.stride
	}
	return (c.first+position/c.block*c.stride)*c.block + position%c.block
}

func (c cycle) period() int { return c.stride * c.block }

// offset returns how far d's blocks start after c's, modulo a divisor of both periods.
func (c cycle) offset(d cycle, modulus int) int {
	return ((d.index(0)-c.index(0))%modulus + modulus) % modulus
}

// meets reports whether c and d have an index in common.
func (c cycle) meets(d cycle) bool {
	if c.stride == 0 || d.stride == 0 {
		return false
	}
	modulus := gcd(c.period(), d.period())
	offset := c.offset(d, modulus)
	return offset < c.block || modulus-offset < d.block
}

// covers reports whether c has all of the indices of d, which has some. Each block of d
// then lies at the same place in a block of c, unless c is all.
func (c cycle) covers(d cycle) bool {
	return c == all || c.stride > 0 && d.period()%c.period() == 0 && c.offset(d, c.period())+d.block <= c.block
}

// interval is the indices from lo to hi-1.
type interval struct{ lo, hi int }

func (in interval) len() int { return in.hi - in.lo }

// positions returns those of c's indices that lie in an interval.
func (c cycle) positions(in interval) interval { return interval{c.count(in.lo), c.count(in.hi)} }

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// share is the elements that a rank holds. The zero value has none.
type share struct{ rows, cols cycle }

// everything is the share under [*,*].
var everything = share{all, all}

func (s share) none() bool { return s == share{} }

func (s share) meets(t share) bool { return s.rows.meets(t.rows) && s.cols.meets(t.cols) }

func (s share) covers(t share) bool {
	return t.none() || s.rows.covers(t.rows) && s.cols.covers(t.cols)
}

// window is a rectangle of a whole matrix.
type window struct{ rows, cols interval }

func whole(rows, cols int) window { return window{interval{0, rows}, interval{0, cols}} }

func (s share) positions(w window) (rows, cols interval) {
	return s.rows.positions(w.rows), s.cols.positions(w.cols)
}

// Share is the elements that this rank holds of a matrix. The zero value has none.
type Share struct{ share }

// Dims returns the shape of the local part of a rows×cols matrix.
func (s Share) Dims(rows, cols int) (localRows, localCols int) {
	return s.rows.count(max(0, rows)), s.cols.count(max(0, cols))
}

// GlobalRow returns the row of the whole matrix that is local row i.
func (s Share) GlobalRow(i int) int { return s.rows.index(i) }

// GlobalCol returns the column of the whole matrix that is local column j.
func (s Share) GlobalCol(j int) int { return s.cols.index(j) }

// LocalRow returns where row i of so many is in the local part, and whether it is there.
func (s Share) LocalRow(i, rows int) (int, bool) { return s.rows.position(i, rows) }

// LocalCol is LocalRow for column j.
func (s Share) LocalCol(j, cols int) (int, bool) { return s.cols.position(j, cols) }
