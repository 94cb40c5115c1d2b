package progress

import (
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/core/schedule"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/kernel/reduce"
)

// A plan is a collective's schedule, in the form that execute reads.
type plan struct {
	moves          []move
	kernel         *reduce.Kernel
	passes, stride int
	scratch        int
	mutual, swaps  bool
	// The first pass starts with firstSends moves that send the call's input, and
	// no move from sendsEnd on sends.
	firstSends, sendsEnd int
}

// A planner is where a group's next schedule is built.
type planner struct {
	request schedule.Request
	built   schedule.Plan
}

// makePlan fills the plan of o's entry, which later calls like o then share.
func (g *Group) makePlan(o *op) {
	p, request, built := &o.entry.Plan, &g.request, &g.built
	p.kernel = reduce.For(o.Type, o.Op)
	*request = schedule.Request{
		Verb: o.Verb, Root: o.Root, Count: o.Own, ElemSize: max(o.Type.Size(), 1),
		Sparse: o.Sparse, Unchecked: o.Unchecked, Send: o.Send, Recv: o.Recv,
		Algorithm: g.Algorithm, Oversubscribed: g.oversubscribed,
	}
	request.PartialSize = request.ElemSize
	if p.kernel != nil {
		request.PartialSize = p.kernel.PartialSize
		// Only rounding makes the order of a fold matter.
		request.Ordered = g.Ordered && !o.Type.IsInteger() && o.Op != elem.Min && o.Op != elem.Max
	}
	built.Build(g.topology, request)
	*p = plan{
		moves: g.appendMoves(p.moves[:0], o, built), kernel: p.kernel,
		passes: built.Passes, stride: built.Stride, scratch: built.Scratch, mutual: built.Mutual, swaps: built.Swaps,
	}
	if p.passes == 0 {
		p.moves = p.moves[:0]
	}
	for i := range p.moves {
		if m := &p.moves[i]; m.action == schedule.Send {
			p.sendsEnd = i + 1
			if i == p.firstSends && (m.a.space == schedule.Src || o.Verb == call.Broadcast && m.a.space == schedule.Dst) {
				p.firstSends++
			}
		}
	}
	g.valid.SetPlanned(o.entry, cap(p.moves))
}

// A move is a step of a plan with its operands in bytes and its peer looked up, which
// would otherwise be half of a small call's work. A step that sends to several peers is
// a move for each. It describes the first pass, and inPass derives the others.
type move struct {
	action      schedule.Action
	form        reduce.Form
	again       bool // it sends what the move before did
	uncached    bool // it copies past the cache
	shared      bool // it sends what another move does
	cold        bool // it sends what is in no cache
	count, left int  // as in the step, but count is never more than the pass covers
	peer        *peer
	wireSize    int // of an element of the frame that it sends or receives
	wireBytes   int
	out, a, b   place
	folded      int // as in the schedule
}

// A place is an operand of a move.
type place struct {
	space      schedule.Space
	size       uint8 // of an element
	start, end int
}

// spaceCount is a power of two, which spares operand a bounds check.
const spaceCount = schedule.Wire + 1

// operand returns the bytes at p, which is not on the wire.
func (o *op) operand(p *place) []byte { return (*o.spaces[p.space%spaceCount])[p.start:p.end] }

// inPass sets m to the form that a move has in a later pass, which lies so many elements
// on, and reports whether any of it is left there.
func (m *move) inPass(first *move, elements int) bool {
	*m = *first
	m.count = min(m.count, m.left-elements)
	m.wireBytes = m.count * m.wireSize
	for _, p := range [...]*place{&m.out, &m.a, &m.b} {
		if p.space != schedule.Scratch {
			p.start += elements * int(p.size)
		}
		p.end = p.start + m.count*int(p.size)
	}
	return m.count > 0
}

// appendMoves appends the moves of o's plan.
func (g *Group) appendMoves(moves []move, o *op, plan *schedule.Plan) []move {
	uncached := o.bypassesCache(plan)
	cold := [schedule.Wire]bool{
		schedule.Src: o.sendsCold(plan, schedule.Src, o.Src),
		schedule.Dst: o.sendsCold(plan, schedule.Dst, o.Dst),
	}
	for i := range plan.Steps {
		step := &plan.Steps[i]
		m := move{action: step.Action, count: max(0, min(step.Count, step.Left)), left: step.Left}
		m.a = o.placeOf(step.A, m.count)
		m.wireSize, m.wireBytes = int(m.a.size), m.count*int(m.a.size)
		if step.Action == schedule.Send {
			m.shared, m.cold = step.Fanout > 1, cold[step.A.Space]
			for _, rank := range plan.Peers[step.Peer:][:step.Fanout] {
				m.peer = g.peerAt(rank)
				moves, m.again = append(moves, m), true
			}
			continue
		}
		m.out = o.placeOf(step.Out, m.count)
		m.uncached = uncached && m.out.space == schedule.Dst
		if step.Action == schedule.Combine {
			m.b, m.form, m.folded = o.placeOf(step.B, m.count), step.Form(), plan.Folded
		}
		if m.b.space == schedule.Wire {
			m.wireSize, m.wireBytes = int(m.b.size), m.count*int(m.b.size)
		}
		if m.a.space == schedule.Wire || m.b.space == schedule.Wire {
			m.peer = g.peerAt(step.Peer)
		}
		moves = append(moves, m)
	}
	return moves
}

func (o *op) placeOf(ref schedule.Ref, count int) place {
	size := o.Type.Size()
	if ref.Partial {
		size = o.entry.Plan.kernel.PartialSize
	}
	p := place{space: ref.Space, size: uint8(size)}
	if count > 0 { // an empty operand may lie past the end of its buffer
		p.start, p.end = ref.Offset, ref.Offset+count*size
	}
	return p
}
