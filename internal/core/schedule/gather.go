package schedule

func (b *builder) gather() {
	g := b.t.everyone()
	if b.method == direct {
		b.gatherDirect(g)
		return
	}
	t, c := b.treeOf(nomial, g, b.Root), b.blocks(g, b.Recv)
	own := input.holding(c.pieces[g.me])
	switch {
	case t.isRoot():
		b.copyAll(output, own, c.of(g.me, g.me+1))
		b.gatherTree(t, output, c)
	case c.joined:
		b.gatherToLeader(t, own, c)
	default:
		parent, relay := b.to(t.parent), b.relayFor(t, c)
		for i := t.lo; i < t.hi; i++ {
			from := own
			if i != g.me {
				from = relay
				b.copy(relay, wire(t.toward(i), plain), c.pieces[i])
			}
			b.send(parent, from, c.pieces[i])
		}
	}
}

// relayFor returns room for the blocks that pass through this rank one by one.
func (b *builder) relayFor(t tree, c partition) operand {
	if len(t.children) == 0 {
		return nowhere
	}
	return b.frameScratch(plain, c.pieces[0].count)
}

// gatherDirect has every rank send to the root. Among many, each waits for a
// grant, so that the root never holds more than peersAhead frames.
func (b *builder) gatherDirect(g group) {
	paced := g.n > sharedMemory.directRanks
	if g.me != b.Root {
		own := b.leading(b.Count)
		if paced {
			grant := b.grantFor(own)
			b.copy(b.frameScratch(plain, grant.count), wire(b.Root, plain), grant)
		}
		b.send(b.to(b.Root), input, own)
		return
	}
	c := b.blocks(g, b.Recv)
	b.copy(output, input.holding(c.pieces[g.me]), c.pieces[g.me])
	for d := 2 - peersAhead; d < g.n; d++ {
		if ahead := d + peersAhead - 1; paced && ahead < g.n {
			i := g.shift(ahead)
			b.send(b.to(i), output, b.grantFor(c.pieces[i]))
		}
		if d > 0 {
			i := g.shift(d)
			b.copy(output, wire(i, plain), c.pieces[i])
		}
	}
}

// grantFor returns the frame that asks for the next part of a block. An empty frame
// exists only in pass 0, so for a longer block it holds one element, which is ignored.
func (b *builder) grantFor(block span) span {
	if block.left > block.count {
		return block.sub(0, 1)
	}
	return block.sub(0, 0)
}

func (b *builder) scatter() {
	g := b.t.everyone()
	if b.method == direct && g.me != b.Root {
		b.copy(output, wire(b.Root, plain), b.leading(b.Count))
		return
	}
	t, c := b.treeOf(b.method, g, b.Root), b.blocks(g, b.Send)
	own := output.holding(c.pieces[g.me])
	switch {
	case t.isRoot():
		b.scatterTree(t, own, input, c)
	case c.joined:
		b.scatterTree(t, own, b.subtreeScratch(t, own, c), c)
	default:
		parent, relay := wire(t.parent, plain), b.relayFor(t, c)
		for i := t.lo; i < t.hi; i++ {
			if i == g.me {
				b.copy(own, parent, c.pieces[i])
				continue
			}
			b.copy(relay, parent, c.pieces[i])
			b.send(b.to(t.toward(i)), relay, c.pieces[i])
		}
	}
}
