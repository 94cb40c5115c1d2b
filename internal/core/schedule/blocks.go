package schedule

import "github.com/lbcomm/lbcomm/internal/call"

// This file has the verbs in which every rank owns a block of one vector.

// owners returns all ranks, in the order that keeps a node's blocks together if that matters.
func (b *builder) owners() group {
	if b.twoLevel {
		return b.t.byNode()
	}
	return b.t.everyone()
}

// levels returns c, a partition among owners, as nodeTree sees it within the node and as top sees it across the nodes.
func (b *builder) levels(c partition) (within, across partition) {
	me := b.t.rank
	if b.twoLevel {
		me, c.starts = b.t.node, b.t.starts
	}
	return c.of(me, me+1), c
}

// needsPacking reports whether blocks that share a frame may lie apart in some rank's buffer.
func (b *builder) needsPacking(twoLevel bool) bool {
	return b.Verb == call.AllGatherV || twoLevel && b.t.interleaved
}

// copyPieces copies c piece by piece, between buffers that place them differently.
func (b *builder) copyPieces(out, in operand, c partition) {
	c.joined = false
	b.copyAll(out, in, c)
}

func (b *builder) allGather() {
	g := b.owners()
	c := b.blocks(g, b.Recv)
	in, buf := input.holding(c.pieces[g.me]), output
	if b.method == direct {
		b.allGatherDirect(g, output, in, c)
		return
	}
	if c.joined && b.needsPacking(b.twoLevel) {
		buf = b.scratchFor(plain, c)
	}
	b.copyAll(buf, in, c.of(g.me, g.me+1))
	if b.method == ring {
		b.allGatherRing(g, buf, c)
		return
	}
	node := b.nodeTree(0)
	within, across := b.levels(c)
	b.gatherTree(node, buf, within)
	if node.isRoot() {
		b.allGatherBruck(b.top(0), buf, across)
	}
	b.broadcastTree(node, buf, c)
	b.copyPieces(output, buf, c)
}

func (b *builder) reduceScatter() {
	g := b.owners()
	c := b.blocks(g, b.Send)
	out := output.holding(c.pieces[g.me])
	switch {
	case g.n == 1:
		b.copyAll(out, input, c)
	case b.method == direct:
		b.reduceScatterDirect(g, out, input, c)
	case b.method == ring:
		b.reduceScatterRing(g, out, input, c)
	case b.method == halving:
		b.reduceScatterInCore(out, c)
	case b.method == bruck:
		held := b.transpose(g)
		b.foldLeft(output, g.n, b.blockRun(0, 0, 1), func(i int) operand { return held.skip(g.shift(-i) * b.Count) })
	default:
		t := b.treeOf(nomial, g, g.n-1)
		results := b.subtreeScratch(t, out, c)
		b.reduceInOrder(g.n-1, results, c)
		b.scatterTree(t, out, results, c)
	}
}

// reduceScatterInCore reduces to one leader for each node, and those to a power of
// two, which run recursive halving. The results go back the same way.
func (b *builder) reduceScatterInCore(out operand, c partition) {
	in := input
	if c.joined && b.needsPacking(b.twoLevel) {
		in = b.scratchFor(plain, c)
		b.copyPieces(in, input, c)
	}
	node := b.nodeTree(0)
	within, across := b.levels(c)
	nodeResults := b.subtreeScratch(node, out, within)
	in = b.reduceToLeader(node, in, c)
	if node.isRoot() {
		g := b.top(0)
		pair := b.pair(g)
		pairResults := b.subtreeScratch(pair, nodeResults, across)
		in = b.reduceToLeader(pair, in, c)
		if pair.isRoot() {
			b.reduceScatterHalving(g.core(), pairResults, in, across, true)
		}
		b.scatterTree(pair, nodeResults, pairResults, across)
	}
	b.scatterTree(node, out, nodeResults, within)
}
