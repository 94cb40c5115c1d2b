package schedule

// In a ring each member starts its one piece on its way, and then passes on
// every frame as it arrives. A piece is at most Buffered frames, so that many
// are in flight on each link and the ring never fills up.

// reduceScatterRing reduces each piece of c into the out of its member.
func (b *builder) reduceScatterRing(g group, out, in operand, c partition) {
	before := g.shift(-1)
	next, sum := b.to(g.rank(g.shift(1))), out
	if g.n > 2 {
		sum = b.frameScratch(partial, c.longest())
	}
	b.sendAll(next, in, c.of(before, before+1))
	for d := 2; d <= g.n; d++ {
		if d == g.n {
			next, sum = peers{}, out
		}
		i, theirs := g.shift(-d), wire(g.rank(before), d > 2 || g.partial(before))
		for _, f := range b.frames(c.of(i, i+1)) {
			b.merge(sum, in, theirs, g.me > 0, f)
			b.send(next, sum, f)
		}
	}
}

// allGatherRing completes everyone's buf, which starts with its own piece of c.
func (b *builder) allGatherRing(g group, buf operand, c partition) {
	next, before := b.to(g.rank(g.shift(1))), wire(g.rank(g.shift(-1)), plain)
	b.sendAll(next, buf, c.of(g.me, g.me+1))
	for d := 1; d < g.n; d++ {
		if d == g.n-1 {
			next = peers{}
		}
		i := g.shift(-d)
		for _, f := range b.frames(c.of(i, i+1)) {
			b.copy(buf, before, f)
			b.send(next, buf, f)
		}
	}
}
