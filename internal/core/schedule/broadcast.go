package schedule

// top returns the group that runs the chosen method: all ranks or, on two
// levels, the given lane.
func (b *builder) top(lane int) group {
	if b.twoLevel {
		return b.t.across(lane)
	}
	return b.t.everyone()
}

// nodeTree returns the tree over this rank's node, whose root is the node's member of top(lane).
func (b *builder) nodeTree(lane int) tree {
	if !b.twoLevel {
		return tree{hi: 1, parent: noParent}
	}
	local := b.t.local()
	return b.treeOf(nomial, local, lane%local.n)
}

// rootPlace returns the root's number in the top group, and the lane that holds it.
func (b *builder) rootPlace() (root, lane int) {
	if b.twoLevel {
		return b.t.locate(b.Root)
	}
	return b.Root, 0
}

func (b *builder) broadcast() {
	root, lane := b.rootPlace()
	node, all := b.nodeTree(lane), b.whole(b.leading(b.Count))
	if node.isRoot() {
		b.broadcastTree(b.treeOf(b.method, b.top(lane), root), output, all)
	}
	b.broadcastTree(node, output, all)
}

func (b *builder) barrier() {
	node, empty := b.nodeTree(0), b.whole(span{})
	for _, child := range node.children {
		b.await(child.rank)
	}
	switch g := b.top(0); {
	case !node.isRoot():
		b.signal(b.to(node.parent))
	case b.method == direct:
		b.signal(b.toOthers(g))
		for d := 1; d < g.n; d++ {
			b.await(g.rank(g.shift(-d)))
		}
	default:
		b.disseminate(g)
	}
	b.broadcastTree(node, nowhere, empty)
}

// disseminate is the dissemination barrier, in ⌈log n⌉ rounds. Being empty, it runs in pass 0 only.
func (b *builder) disseminate(g group) {
	for d := 1; d < g.n; d *= 2 {
		b.signal(b.to(g.rank(g.shift(d))))
		b.await(g.rank(g.shift(-d)))
	}
}

func (b *builder) signal(to peers) { b.send(to, nowhere, span{}) }

func (b *builder) await(rank int) { b.copy(nowhere, wire(rank, plain), span{}) }
