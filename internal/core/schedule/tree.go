package schedule

import "slices"

// branch is a subtree as its parent sees it.
type branch struct {
	rank int // at its top
	// lo…hi−1 are its members. In a pipeline, where those are not consecutive,
	// the range holds the top one alone.
	lo, hi  int
	partial bool // what it brings to a reduction covers several ranks
}

// tree is this rank's place in a tree over a group.
type tree struct {
	me       int
	lo, hi   int      // as in branch
	parent   int      // a rank, or noParent
	children []branch // the deepest first
}

const noParent = -1

func (t tree) isRoot() bool { return t.parent == noParent }

// treeOf returns the tree of a method that has one.
func (b *builder) treeOf(m method, g group, root int) tree {
	switch m {
	case direct:
		return b.nomial(g, root, g.n)
	case chain:
		return b.pipeline(g, root, 1)
	case binary:
		return b.pipeline(g, root, 2)
	default:
		return b.nomial(g, root, transportOf(g).radix)
	}
}

// nomial returns the k-nomial tree, which splits the members into radix ranges
// recursively; radix 2 gives a binomial tree. No range wraps around, wherever the root
// is, so the blocks of a subtree are adjacent.
func (b *builder) nomial(g group, root, radix int) tree {
	t := tree{me: g.me, hi: g.n, parent: noParent}
	first := len(b.branches)
	for lo, hi, top := 0, g.n, root; hi-lo > 1; {
		base, size, parts, above := lo, hi-lo, min(radix, hi-lo), top
		for i := parts - 1; i >= 0; i-- {
			from, to := base+size*i/parts, base+size*(i+1)/parts
			head := from
			if from <= above && above < to {
				head = above
			}
			switch {
			case from <= g.me && g.me < to:
				lo, hi, top = from, to, head
				if head == g.me && above != g.me {
					t.lo, t.hi, t.parent = from, to, g.rank(above)
				}
			case above == g.me:
				b.branches = append(b.branches, branch{g.rank(head), from, to, to-from > 1 || g.partial(head)})
			}
		}
	}
	t.children = b.branches[first:]
	return t
}

// pipeline returns the complete tree in which no member has more than arity
// children. It counts down from the root, so the chain to n−1 is a left fold.
func (b *builder) pipeline(g group, root, arity int) tree {
	mirror := func(i int) int { return (root - i + g.n) % g.n } // member to position, and back
	t := tree{me: g.me, lo: g.me, hi: g.me + 1, parent: noParent}
	at, first := mirror(g.me), len(b.branches)
	if at > 0 {
		t.parent = g.rank(mirror((at - 1) / arity))
	}
	for child := at*arity + 1; child < min(g.n, (at+1)*arity+1); child++ {
		i := mirror(child)
		b.branches = append(b.branches, branch{g.rank(i), i, i + 1, child*arity+1 < g.n || g.partial(i)})
	}
	t.children = b.branches[first:]
	return t
}

// pair returns the tree of this member's pair, whose root is in g's core.
func (b *builder) pair(g group) tree {
	t := tree{me: g.me, lo: g.me, hi: g.me + 1, parent: noParent}
	switch {
	case g.me >= 2*g.core().pairs:
	case g.me%2 == 1:
		t.parent = g.rank(g.me - 1)
	default:
		t.hi++
		b.branches = append(b.branches, branch{g.rank(g.me + 1), g.me + 1, t.hi, g.partial(g.me + 1)})
		t.children = b.branches[len(b.branches)-1:]
	}
	return t
}

func (b *builder) toChildren(t tree) peers {
	for _, child := range t.children {
		b.to(child.rank)
	}
	return peers{len(b.plan.Peers) - len(t.children), len(t.children)}
}

// broadcastTree copies c from the root's buf to everyone's, a frame at a time.
func (b *builder) broadcastTree(t tree, buf operand, c partition) {
	children := b.toChildren(t)
	for _, f := range b.frames(c) {
		if !t.isRoot() {
			b.copy(buf, wire(t.parent, plain), f)
		}
		b.send(children, buf, f)
	}
}

// reduceTree reduces c from everyone's in to the root's out, a frame at a time.
func (b *builder) reduceTree(t tree, out, in operand, c partition) {
	if len(t.children) == 0 {
		if !t.isRoot() {
			b.sendAll(b.to(t.parent), in, c)
		}
		return
	}
	var parent peers
	if !t.isRoot() {
		parent, out = b.to(t.parent), in
		if !in.Partial {
			out = b.frameScratch(partial, c.extent().count)
		}
	}
	sum := b.sumFor(out, in, len(t.children), c.extent().count)
	for _, f := range b.frames(c) {
		b.reduceChildren(t, out, sum, in, f)
		b.send(parent, out, f)
	}
}

// sumFor returns where to keep a frame's partial on its way from in to out.
func (b *builder) sumFor(out, in operand, combines, count int) operand {
	switch {
	case out.Partial || combines == 1:
		return out
	case in.Partial:
		return in
	}
	return b.frameScratch(partial, count)
}

// reduceChildren sets out to the reduction of in and a frame from each child, the
// shallowest first. Starting from in lets it read every frame in place.
func (b *builder) reduceChildren(t tree, out, sum, in operand, f span) {
	lowest := t.me
	for i, child := range slices.Backward(t.children) {
		if i == 0 {
			sum = out
		}
		b.merge(sum, in, wire(child.rank, child.partial), child.lo < lowest, f)
		in, lowest = sum, min(lowest, child.lo)
	}
}

// reduceToLeader is reduceTree as the first of several phases. It returns what
// the root brings to the next one.
func (b *builder) reduceToLeader(t tree, in operand, c partition) operand {
	out := in
	if t.isRoot() && len(t.children) > 0 {
		out = b.accumulator(in, c)
	}
	b.reduceTree(t, out, in, c)
	return out
}

// gatherTree collects the members' pieces in the root's buf. Everyone's buf has
// room for its subtree, and starts with its own piece.
func (b *builder) gatherTree(t tree, buf operand, c partition) {
	for _, child := range slices.Backward(t.children) {
		b.copyAll(buf, wire(child.rank, plain), c.of(child.lo, child.hi))
	}
	if !t.isRoot() {
		b.sendAll(b.to(t.parent), buf, c.of(t.lo, t.hi))
	}
}

// gatherToLeader is gatherTree into scratch memory, which it returns. The
// members' pieces start in own.
func (b *builder) gatherToLeader(t tree, own operand, c partition) operand {
	buf := own
	if len(t.children) > 0 {
		buf = b.scratchFor(plain, c.of(t.lo, t.hi))
		b.copyAll(buf, own, c.of(t.me, t.me+1))
	}
	b.gatherTree(t, buf, c)
	return buf
}

// scatterTree moves each member's piece from the root's buf to its own out.
// Everyone's buf is what subtreeScratch returns, though the root's may be larger.
func (b *builder) scatterTree(t tree, out, buf operand, c partition) {
	if !t.isRoot() {
		b.copyAll(buf, wire(t.parent, plain), c.of(t.lo, t.hi))
	}
	for _, child := range t.children {
		b.sendAll(b.to(child.rank), buf, c.of(child.lo, child.hi))
	}
	b.copyAll(out, buf, c.of(t.me, t.me+1))
}

// subtreeScratch returns room for the pieces of this member's subtree, given room for its own.
func (b *builder) subtreeScratch(t tree, own operand, c partition) operand {
	if len(t.children) == 0 {
		return own
	}
	return b.scratchFor(plain, c.of(t.lo, t.hi))
}

// toward returns the rank of the child whose subtree holds member i.
func (t tree) toward(i int) int {
	return t.children[slices.IndexFunc(t.children, func(c branch) bool { return c.lo <= i && i < c.hi })].rank
}
