package dist

// comb is some intervals of one length: first, and those that follow it pitch apart and
// start below end, where the last may be cut short.
type comb struct {
	first      interval
	pitch, end int
}

// lattices returns the indices of x that lie in c.
func (c comb) lattices(x intersection) (ls []lattice) {
	for lo := c.first.lo; lo < c.end; lo += c.pitch {
		ls = x.appendLattices(ls, interval{lo, min(lo+c.first.len(), c.end)})
	}
	return ls
}

// quota is the most indices that a comb may have of any rank's cycle. Its own is that of grid
// rank 0, of which the first n indices have as many as any n in a row have of any rank's.
type quota struct {
	cycle
	limit int
}

// cutting says how to cut an interval into combs: of so many teeth, which are width long and pitch apart.
type cutting struct{ width, pitch, teeth int }

// newCutting returns a cutting of n indices that keeps two quotas, which are positive.
//
// Plain intervals serve unless a block is longer than they are. One rank would then hold all of
// an interval, and the ranks would take turns. So a comb has a tooth in the block of each.
func newCutting(n int, src, dst quota) cutting {
	width := min(n, src.index(src.limit), dst.index(dst.limit))
	long := src.cycle
	if dst.block > width && (src.block <= width || dst.stride > src.stride) {
		long = dst.cycle
	}
	c := cutting{width: long.block, pitch: long.block, teeth: min(long.stride, (n-1)/long.block+1, ranksPerRound)}
	for _, q := range []quota{src, dst} {
		c.width = min(c.width, q.index(q.limit/c.teethIn(q.cycle)))
	}
	if long.block <= width || c.width == 0 {
		return cutting{width, width, 1}
	}
	return c
}

// teethIn returns how many teeth can have indices of one rank that is dealt like d.
func (c cutting) teethIn(d cycle) int {
	if d.block == c.pitch {
		return (c.teeth-1)/d.stride + 1
	}
	return c.teeth
}

// most returns how many indices a comb can have of one rank, given the cycle of grid rank 0.
func (c cutting) most(d cycle) int { return c.teethIn(d) * d.count(c.width) }

func (c cutting) combs(in interval) (combs []comb) {
	for start := in.lo; start < in.hi; start += c.teeth * c.pitch {
		end, firstEnd := min(start+c.teeth*c.pitch, in.hi), min(start+c.pitch, in.hi)
		for lo := start; lo < firstEnd; lo += c.width {
			combs = append(combs, comb{interval{lo, min(lo+c.width, firstEnd)}, c.pitch, end})
		}
	}
	return combs
}

// tile is the part of a stage's window that moves in one round.
type tile struct {
	*stage
	rows, cols comb
}

// tiles cuts w so that no rank packs or receives more than so many bytes of a tile.
func (st *stage) tiles(w window, bytes int) (tiles []tile) {
	if w.rows.len() == 0 || w.cols.len() == 0 {
		return nil
	}
	src, dst := st.src.largest(), st.dst.largest()
	srcLimit := max(1, bytes/st.to.Type.Size())
	dstLimit := max(1, srcLimit/st.terms())
	cols := newCutting(w.cols.len(), quota{src.cols, srcLimit}, quota{dst.cols, dstLimit})
	rows := newCutting(w.rows.len(), quota{src.rows, srcLimit / cols.most(src.cols)}, quota{dst.rows, dstLimit / cols.most(dst.cols)})
	colCombs := cols.combs(w.cols)
	for _, rowComb := range rows.combs(w.rows) {
		for _, colComb := range colCombs {
			tiles = append(tiles, tile{st, rowComb, colComb})
		}
	}
	return tiles
}

// selection is the elements of a region that lie in a tile.
type selection struct{ rows, cols []lattice }

func (t tile) selection(r region) selection {
	return selection{t.rows.lattices(r.rows), t.cols.lattices(r.cols)}
}

func (s selection) len() int { return total(s.rows) * total(s.cols) }
