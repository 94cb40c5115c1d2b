package schedule

func (b *builder) allToAll() {
	g := b.t.everyone()
	if b.method == bruck {
		held := b.transpose(g)
		for i := range g.n {
			b.copy(output, held, b.blockRun(g.shift(-i), i, 1))
		}
		return
	}
	// Skipping empty blocks takes a barrier to check the call's signature. Among
	// a few ranks, sending them costs no more than that.
	sparse := b.Sparse && (b.Unchecked || g.n > transportOf(g).directRanks)
	if sparse && !b.Unchecked {
		b.disseminate(g)
	}
	give, take := b.blocks(g, b.Send).pieces, b.blocks(g, b.Recv).pieces
	// Each round pairs the ranks up. As a block leaves before the one from the
	// same peer arrives, Src may be Dst.
	partner := func(round int) int { return (round - g.me + g.n) % g.n }
	for round := 1 - peersAhead; round < g.n; round++ {
		if ahead := round + peersAhead - 1; ahead < g.n {
			if i := partner(ahead); i != g.me && (!sparse || give[i].left > 0) {
				b.send(b.to(i), input, give[i])
			}
		}
		if round < 0 {
			continue
		}
		switch i := partner(round); {
		case i == g.me:
			b.copy(output, input.skip(give[i].offset-take[i].offset), take[i])
		case !sparse || take[i].left > 0:
			b.copy(output, wire(i, plain), take[i])
		}
	}
}

// blockRun returns a span that is given in whole blocks.
func (b *builder) blockRun(offset, slot, blocks int) span {
	return span{offset * b.Count, slot * b.Count, blocks * b.Count, blocks * b.Count}
}

// transpose is Bruck's all-to-all. It numbers the blocks by how far they have to
// go, and in round k moves on by 2^k all those whose number has bit k set. Block
// i of the result is then the one from the member i places before this one.
func (b *builder) transpose(g group) operand {
	run := b.blockRun
	held, packed := b.scratchFor(plain, b.whole(run(0, 0, g.n))), b.scratchFor(plain, b.whole(run(0, 0, g.n/2)))
	b.copy(held, input, run(g.me, 0, g.n-g.me))
	b.copy(held, input, run(0, g.n-g.me, g.me))
	for d := 1; d < g.n; d *= 2 {
		// each visits the runs of blocks that move, with their place among the packed.
		each := func(visit func(at operand, blocks span)) (moved int) {
			for i := d; i < g.n; i += 2 * d {
				n := min(d, g.n-i)
				visit(packed.skip((moved-i)*b.Count), run(0, i, n))
				moved += n
			}
			return moved
		}
		frame := run(0, 0, each(func(at operand, blocks span) { b.copy(at, held, blocks) }))
		b.send(b.to(g.shift(d)), packed, frame)
		b.copy(packed, wire(g.shift(-d), plain), frame)
		each(func(at operand, blocks span) { b.copy(held, at, blocks) })
	}
	return held
}
