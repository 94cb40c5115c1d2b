package schedule

func (b *builder) reduce() {
	window := b.leading(b.Count)
	g, all := b.t.everyone(), b.whole(window)
	switch {
	case g.n == 1:
		b.copy(output, input, window)
	case b.method == split:
		b.reduceSplit(g, b.divide(window, g.n))
	case !b.Ordered:
		root, lane := b.rootPlace()
		node := b.nodeTree(lane)
		in := b.reduceToLeader(node, input, all)
		if node.isRoot() {
			b.reduceTree(b.treeOf(b.method, b.top(lane), root), output, in, all)
		}
	case b.method == direct && g.me == b.Root:
		b.fold(g, output, input, window)
	case b.method == direct:
		b.send(b.to(b.Root), input, window)
	case b.method == gatherFold || b.Root == g.n-1:
		b.reduceInOrder(b.Root, output, all)
	case g.me == g.n-1: // the chain ends here, not at the root
		result := b.scratchFor(plain, all)
		b.reduceInOrder(g.me, result, all)
		b.sendAll(b.to(b.Root), result, all)
	default:
		b.reduceInOrder(g.n-1, nowhere, all)
		if g.me == b.Root {
			b.copyAll(output, wire(g.n-1, plain), all)
		}
	}
}

// reduceSplit spreads the arithmetic over all members.
func (b *builder) reduceSplit(g group, c partition) {
	own := c.pieces[g.me]
	if g.me != b.Root {
		result := b.frameScratch(plain, own.count)
		b.reduceScatterDirect(g, result, input, c)
		b.send(b.to(b.Root), result, own)
		return
	}
	b.reduceScatterDirect(g, output, input, c)
	b.gatherTree(b.treeOf(direct, g, g.me), output, c)
}

// reduceInOrder sets the root's out to the left fold of c over many ranks.
// A chain's root is the last rank.
func (b *builder) reduceInOrder(root int, out operand, c partition) {
	g := b.t.everyone()
	t := b.treeOf(b.method, g, root)
	if b.method == chain {
		b.reduceTree(t, out, input, c)
		return
	}
	all, first := c.extent(), len(b.spans)
	for i := range g.n {
		b.spans = append(b.spans, span{slot: i * all.count, count: all.count, left: all.count})
	}
	inputs := b.gatherToLeader(t, input, partition{pieces: b.spans[first:], joined: true})
	if t.isRoot() {
		b.foldLeft(out, g.n, all, func(i int) operand { return inputs.skip(i * all.count) })
	}
}

func (b *builder) allReduce() {
	window := b.leading(b.Count)
	switch {
	case b.t.size == 1:
		b.copy(output, input, window)
	case b.lanes > 1:
		b.allReduceLanes(b.t.local(), b.divide(window, b.lanes))
	default:
		node, all := b.nodeTree(0), b.whole(window)
		in := b.reduceToLeader(node, input, all)
		if node.isRoot() {
			b.allReduceAmong(b.top(0), in, window)
		}
		b.broadcastTree(node, output, all)
	}
}

// allReduceLanes lets each of a node's first ranks carry one piece of c across
// the nodes, so that they share the arithmetic and the sockets.
func (b *builder) allReduceLanes(local group, c partition) {
	if local.me < len(c.pieces) {
		sum := b.scratchFor(partial, c.of(local.me, local.me+1))
		b.reduceScatterDirect(local, sum, input, c)
		b.allReduceAmong(b.top(local.me), sum, c.pieces[local.me])
	} else {
		b.reduceScatterDirect(local, nowhere, input, c)
	}
	b.allGatherDirect(local, output, output, c)
}

// allReduceAmong reduces s from every member's in to every member's output.
func (b *builder) allReduceAmong(g group, in operand, s span) {
	switch b.method {
	case direct:
		b.send(b.toOthers(g), in, s)
		b.fold(g, output, in, s)
	case split:
		c := b.divide(s, g.n)
		b.reduceScatterDirect(g, output, in, c)
		b.allGatherDirect(g, output, output, c)
	case ring:
		c := b.divide(s, g.n)
		b.reduceScatterRing(g, output, in, c)
		b.allGatherRing(g, output, c)
	case nomial:
		t, all := b.treeOf(nomial, g, 0), b.whole(s)
		b.reduceTree(t, output, in, all)
		b.broadcastTree(t, output, all)
	case chain, gatherFold:
		all := b.whole(s)
		b.reduceInOrder(g.n-1, output, all)
		b.broadcastTree(b.treeOf(binary, g, g.n-1), output, all)
	default:
		b.allReduceInCore(g, in, s)
	}
}

func (b *builder) allReduceInCore(g group, in operand, s span) {
	pair, core, all := b.pair(g), g.core(), b.whole(s)
	in = b.reduceToLeader(pair, in, all)
	switch {
	case !pair.isRoot():
	case b.method == doubling:
		b.allReduceDoubling(core, output, in, s)
	default:
		c := b.divide(s, core.n)
		b.reduceScatterHalving(core, output, in, c, false)
		b.allGatherDoubling(core, output, c)
	}
	b.broadcastTree(pair, output, all)
}
