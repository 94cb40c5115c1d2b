package schedule

// This file has recursive doubling, recursive halving and Bruck's allgather, in which the distance
// between partners doubles or halves with each round. Those that take a core need a power of two of members.

// allReduceDoubling reduces one frame from everyone's in to everyone's out.
func (b *builder) allReduceDoubling(core group, out, in operand, f span) {
	sum := b.sumFor(out, in, log2(core.n), f.count)
	for d := 1; d < core.n; d *= 2 {
		if 2*d == core.n {
			sum = out
		}
		partner := core.me ^ d
		b.send(b.to(core.rank(partner)), in, f)
		b.merge(sum, in, wire(core.rank(partner), d > 1 || core.partial(partner)), partner < core.me, f)
		in = sum
	}
}

// share returns the pieces of the d members of a core among which member i is.
// If paired, c has pieces for the whole group, not only for the core.
func share(core group, c partition, paired bool, i, d int) partition {
	lo := i &^ (d - 1)
	if paired {
		return c.of(core.unpaired(lo), core.unpaired(lo+d))
	}
	return c.of(lo, lo+d)
}

// reduceScatterHalving reduces each member's share of c into its out.
func (b *builder) reduceScatterHalving(core group, out, in operand, c partition, paired bool) {
	for d := core.n / 2; d > 0; d /= 2 {
		partner := core.me ^ d
		give, keep := share(core, c, paired, partner, d), share(core, c, paired, core.me, d)
		sum := out
		if d > 1 {
			sum = b.accumulator(in, keep)
		}
		theirs := wire(core.rank(partner), 2*d < core.n || core.partial(partner))
		b.exchange(theirs.peer, in, b.frames(give), b.frames(keep), func(f span) {
			b.merge(sum, in, theirs, partner < core.me, f)
		})
		in = sum
	}
}

// allGatherDoubling completes everyone's buf, which starts with its own share of c.
func (b *builder) allGatherDoubling(core group, buf operand, c partition) {
	for d := 1; d < core.n; d *= 2 {
		partner := core.me ^ d
		give, take := share(core, c, false, core.me, d), share(core, c, false, partner, d)
		b.swap(core.rank(partner), core.rank(partner), buf, b.frames(give), b.frames(take))
	}
}

// allGatherBruck is allGatherDoubling for any number of members. It leaves the
// pieces in place, so a range that wraps around travels in two parts.
func (b *builder) allGatherBruck(g group, buf operand, c partition) {
	if g.core().pairs == 0 {
		b.allGatherDoubling(g, buf, c) // partners pair up, which takes half the links
		return
	}
	run := func(lo, n int) []span {
		head := b.frames(c.of(lo, min(lo+n, g.n)))
		if lo+n <= g.n {
			return head
		}
		tail := b.frames(c.of(0, lo+n-g.n))
		b.spans = append(append(b.spans, head...), tail...)
		return b.spans[len(b.spans)-len(head)-len(tail):]
	}
	for d := 1; d < g.n; d *= 2 {
		n := min(d, g.n-d)
		b.swap(g.rank(g.shift(-d)), g.rank(g.shift(d)), buf, run(g.me, n), run(g.shift(d), n))
	}
}

// swap sends some frames of buf to one rank while it receives others from another.
func (b *builder) swap(to, from int, buf operand, give, take []span) {
	b.exchange(to, buf, give, take, func(f span) { b.copy(buf, wire(from, plain), f) })
}
