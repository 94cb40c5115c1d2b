package dist

// intersection is the indices that two cycles have in common. If those are a cycle
// themselves, it is fine, and coarse is all. Otherwise coarse has the longer period.
type intersection struct{ fine, coarse cycle }

// intersect returns the common indices of two cycles that meet.
func (c cycle) intersect(d cycle) intersection {
	if c.period() < d.period() {
		c, d = d, c
	}
	switch {
	case d.covers(c):
		return intersection{c, all}
	case c.covers(d):
		return intersection{d, all}
	case c.block != d.block:
		return intersection{d, c}
	}
	// By the Chinese remainder theorem, the common blocks are a cycle.
	first := c.first
	for first%d.stride != d.first {
		first += c.stride
	}
	return intersection{cycle{first, c.stride / gcd(c.stride, d.stride) * d.stride, c.block}, all}
}

// region is the elements that two shares have in common.
type region struct{ rows, cols intersection }

func (s share) intersect(t share) region {
	return region{s.rows.intersect(t.rows), s.cols.intersect(t.cols)}
}

// lattice is the indices that three nested loops reach from first. The innermost runs through a
// block, the second over blocks, and the third over the periods of an intersection.
//
// The lattices of an intersection are lattices also among the positions of each cycle that
// covers it. So they can be copied between local parts with strides alone.
type lattice struct {
	first int
	loops [3]loop
}

type loop struct{ count, step int }

var once = loop{count: 1}

func (l lattice) len() int { return l.loops[0].count * l.loops[1].count * l.loops[2].count }

func total(ls []lattice) (n int) {
	for _, l := range ls {
		n += l.len()
	}
	return n
}

// appendLattices appends c's indices in an interval, which periods repeats. They are the rest
// of a block, whole blocks, and the start of another.
func (c cycle) appendLattices(ls []lattice, in interval, periods loop) []lattice {
	for rest := c.positions(in); rest.len() > 0; {
		run, runs := min(rest.len(), c.block-rest.lo%c.block), 1
		if run == c.block {
			runs = rest.len() / c.block
		}
		ls = append(ls, lattice{c.index(rest.lo), [3]loop{{run, 1}, {runs, c.period()}, periods}})
		rest.lo += run * runs
	}
	return ls
}

// appendLattices appends x's indices in an interval of length n, as O(√n) lattices at most.
func (x intersection) appendLattices(ls []lattice, in interval) []lattice {
	if x.coarse == all {
		return x.fine.appendLattices(ls, in, once)
	}
	coarsePeriods := x.fine.period() / gcd(x.fine.period(), x.coarse.period()) // in a common one
	if repeats := in.len() / x.coarse.period() / coarsePeriods; repeats > 0 {
		period := coarsePeriods * x.coarse.period()
		ls = x.appendByCoarseBlock(ls, interval{in.lo, in.lo + period}, loop{repeats, period})
		in.lo += repeats * period
	}
	return x.appendByCoarseBlock(ls, in, once)
}

func (x intersection) appendByCoarseBlock(ls []lattice, in interval, periods loop) []lattice {
	for rest := x.coarse.positions(in); rest.len() > 0; {
		first, run := x.coarse.index(rest.lo), min(rest.len(), x.coarse.block-rest.lo%x.coarse.block)
		ls = x.fine.appendLattices(ls, interval{first, first + run}, periods)
		rest.lo += run
	}
	return ls
}
