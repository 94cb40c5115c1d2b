package schedule

import "github.com/lbcomm/lbcomm/internal/call"

const cacheLine = 64

// builder writes one plan. It holds the request and the plan by value, so that
// the caller's need not escape to the heap.
type builder struct {
	Request
	choice
	t    *Topology
	plan Plan

	// These only grow during a Build, so slices of them stay valid until its end.
	spans    []span
	branches []branch
}

// Build overwrites p with this rank's part in r. It reuses p's slices, and
// allocates nothing once they and t's work space have grown.
func (p *Plan) Build(t *Topology, r *Request) {
	b := &t.work
	b.t, b.Request = t, *r
	b.spans, b.branches = b.spans[:0], b.branches[:0]
	b.ElemSize = max(1, b.ElemSize)
	if !b.Verb.Reduces() {
		b.PartialSize, b.Ordered = b.ElemSize, false
	}
	b.choice = b.choose()
	b.plan = Plan{Algorithm: b.name(), Steps: p.Steps[:0], Peers: p.Peers[:0], Passes: b.passes, Stride: b.stride, Folded: t.size}
	b.plan.Swaps = b.Verb == call.AllToAll || b.Verb.Scans() || b.Verb == call.AllReduce && (b.method == direct || b.method == doubling)
	b.plan.Mutual = (b.method == direct || b.method == split || b.method == pairwise) && !b.twoLevel && !b.Verb.Rooted() && !b.Unchecked

	switch b.Verb {
	case call.Barrier:
		b.barrier()
	case call.Broadcast:
		b.broadcast()
	case call.Reduce:
		b.reduce()
	case call.AllReduce:
		b.allReduce()
	case call.Scan, call.ExScan:
		b.scan()
	case call.ReduceScatter, call.ReduceScatterV:
		b.reduceScatter()
	case call.AllGather, call.AllGatherV:
		b.allGather()
	case call.Gather, call.GatherV:
		b.gather()
	case call.Scatter, call.ScatterV:
		b.scatter()
	case call.AllToAll, call.AllToAllV:
		b.allToAll()
	}
	*p = b.plan
	b.plan, b.Request = Plan{}, Request{}
}

// operand is a buffer or a peer. A span picks the elements in it.
type operand struct {
	Ref
	origin int  // the offset, or in Scratch the slot, of the element at Ref
	reused bool // every frame lies at Ref itself
	peer   int  // for Wire
}

var (
	input  = operand{Ref: Ref{Space: Src}}
	output = operand{Ref: Ref{Space: Dst}}
	// nowhere is the buffer of frames that carry only the signature.
	nowhere = operand{Ref: Ref{Space: Scratch}}
)

// The forms of elements, as arguments.
const (
	plain   = false
	partial = true
)

func wire(peer int, form bool) operand {
	return operand{Ref: Ref{Space: Wire, Partial: form}, reused: true, peer: peer}
}

// holding returns o, a caller's buffer, as one that holds only the given block.
func (o operand) holding(block span) operand {
	o.origin = block.offset
	return o
}

// skip returns o as if it began count elements later.
func (o operand) skip(count int) operand {
	o.origin -= count
	return o
}

func (b *builder) sizeOf(isPartial bool) int {
	if isPartial {
		return b.PartialSize
	}
	return b.ElemSize
}

func (b *builder) allocate(form bool, count int) Ref {
	ref := Ref{Space: Scratch, Partial: form, Offset: b.plan.Scratch}
	b.plan.Scratch += ceilDiv(count*b.sizeOf(form), cacheLine) * cacheLine
	return ref
}

// scratchFor returns new scratch memory for all of c.
func (b *builder) scratchFor(form bool, c partition) operand {
	all := c.extent()
	return operand{Ref: b.allocate(form, all.count), origin: all.slot}
}

// frameScratch returns new scratch memory for one frame at a time of count elements.
func (b *builder) frameScratch(form bool, count int) operand {
	return operand{Ref: b.allocate(form, min(count, b.frame)), reused: true}
}

// accumulator returns where to keep the partials of c, given their first operand.
func (b *builder) accumulator(in operand, c partition) operand {
	if in.Partial {
		return in
	}
	return b.scratchFor(partial, c)
}

func (b *builder) at(o operand, f span) Ref {
	switch {
	case f.count == 0:
		o.Offset = 0 // in range even for a nil buffer
	case o.reused:
	case o.Space == Scratch:
		o.Offset += (f.slot - o.origin) * b.sizeOf(o.Partial)
	default:
		o.Offset += (f.offset - o.origin) * b.ElemSize
	}
	return o.Ref
}

// peers is a range of Plan.Peers.
type peers struct{ first, n int }

func (b *builder) to(rank int) peers {
	b.plan.Peers = append(b.plan.Peers, rank)
	return peers{len(b.plan.Peers) - 1, 1}
}

// toOthers starts with the next member, so that not all ranks serve the same one first.
func (b *builder) toOthers(g group) peers {
	for d := 1; d < g.n; d++ {
		b.to(g.rank(g.shift(d)))
	}
	return peers{len(b.plan.Peers) - (g.n - 1), g.n - 1}
}

func (b *builder) send(to peers, a operand, f span) {
	if to.n > 0 {
		b.plan.Steps = append(b.plan.Steps,
			Step{Action: Send, A: b.at(a, f), Peer: to.first, Fanout: to.n, Count: f.count, Left: f.left})
	}
}

func (b *builder) copy(out, a operand, f span) {
	if out != a && (f.count > 0 || a.Space == Wire) {
		b.plan.Steps = append(b.plan.Steps,
			Step{Action: Copy, Out: b.at(out, f), A: b.at(a, f), Peer: a.peer, Count: f.count, Left: f.left})
	}
}

func (b *builder) combine(out, lower, upper operand, f span) {
	if f.count > 0 || lower.Space == Wire || upper.Space == Wire {
		b.plan.Steps = append(b.plan.Steps, Step{
			Action: Combine, Out: b.at(out, f), A: b.at(lower, f), B: b.at(upper, f),
			Peer: max(lower.peer, upper.peer), Count: f.count, Left: f.left,
		})
	}
}

// merge is combine for operands whose order depends on this rank's place.
func (b *builder) merge(out, mine, theirs operand, theirsLower bool, f span) {
	if theirsLower {
		mine, theirs = theirs, mine
	}
	b.combine(out, mine, theirs, f)
}

func (b *builder) sendAll(to peers, a operand, c partition) {
	for _, f := range b.frames(c) {
		b.send(to, a, f)
	}
}

func (b *builder) copyAll(out, a operand, c partition) {
	for _, f := range b.frames(c) {
		b.copy(out, a, f)
	}
}

// exchange sends give from a while it calls receive on each frame of take. The
// sends stay Buffered frames ahead, which is as far as they can without deadlock.
func (b *builder) exchange(rank int, a operand, give, take []span, receive func(span)) {
	to := b.to(rank)
	for i := 1 - Buffered; i < max(len(give), len(take)); i++ {
		if ahead := i + Buffered - 1; ahead < len(give) {
			b.send(to, a, give[ahead])
		}
		if i >= 0 && i < len(take) {
			receive(take[i])
		}
	}
}
