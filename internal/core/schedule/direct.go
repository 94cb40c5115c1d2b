package schedule

// In the direct algorithms every member of a small group talks to every other,
// so that a phase takes one round.

// fold sets out to the left fold of a frame from every member; this one's is in.
func (b *builder) fold(g group, out, in operand, f span) {
	b.foldLeft(out, g.n, f, func(i int) operand {
		if i == g.me {
			return in
		}
		return wire(g.rank(i), g.partial(i))
	})
}

// foldLeft sets a frame of out to the left fold of n ≥ 2 operands.
func (b *builder) foldLeft(out operand, n int, f span, from func(i int) operand) {
	sum, lower := out, from(0)
	if n > 2 {
		sum = b.frameScratch(partial, f.count)
	}
	if lower.Space == Wire && from(1).Space == Wire { // a step reads only one frame
		held := sum
		if !lower.Partial {
			held = b.frameScratch(plain, f.count)
		}
		b.copy(held, lower, f)
		lower = held
	}
	for i := 1; i < n; i++ {
		if i == n-1 {
			sum = out
		}
		b.combine(sum, lower, from(i), f)
		lower = sum
	}
}

// reduceScatterDirect reduces each piece of c into the out of its member. There
// may be fewer pieces than members. If Ordered, a piece is at most one frame.
func (b *builder) reduceScatterDirect(g group, out, in operand, c partition) {
	var (
		own  span
		star tree
		sum  operand
	)
	owner := g.me < len(c.pieces)
	if owner {
		own = c.pieces[g.me]
	}
	if owner && !b.Ordered {
		star, sum = b.treeOf(direct, g, g.me), b.sumFor(out, in, g.n-1, own.count)
	}
	for k := range b.frameCount(c.longest()) {
		for d := 1; d < g.n; d++ {
			if i := g.shift(d); i < len(c.pieces) {
				if f, ok := b.frameOf(c.pieces[i], k); ok {
					b.send(b.to(g.rank(i)), in, f)
				}
			}
		}
		switch f, ok := b.frameOf(own, k); {
		case !ok || !owner:
		case b.Ordered:
			b.fold(g, out, in, f)
		default:
			b.reduceChildren(star, out, sum, in, f)
		}
	}
}

// allGatherDirect copies each piece of c from the in of its member to
// everyone's out. There may be fewer pieces than members.
func (b *builder) allGatherDirect(g group, out, in operand, c partition) {
	for k := range b.frameCount(c.longest()) {
		for d := range g.n {
			i := g.shift(-d)
			if i >= len(c.pieces) {
				continue
			}
			switch f, ok := b.frameOf(c.pieces[i], k); {
			case !ok:
			case i == g.me:
				b.send(b.toOthers(g), in, f)
				b.copy(out, in, f)
			default:
				b.copy(out, wire(g.rank(i), plain), f)
			}
		}
	}
}
