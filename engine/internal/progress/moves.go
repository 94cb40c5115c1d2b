package progress

import (
	"github.com/lbcomm/lbcomm/engine/internal/reduce"
	"github.com/lbcomm/lbcomm/engine/internal/schedule"
)

// A move is a step of a plan with its operands in bytes and its peer looked up,
// which would otherwise be half of a small call's work. A step that sends to
// several peers is a move for each.
type move struct {
	action      schedule.Action
	form        reduce.Form
	shared      bool // it sends what another move does
	again       bool // it sends what the move before did
	cold        bool // it sends what is in no cache
	uncached    bool // it copies past the cache
	count, left int  // as in the step, but count is never more than pass 0 covers
	peer        *stream
	wireSize    int // of an element of the frame that it sends or receives
	out, a, b   place
}

// A place is an operand of a move.
type place struct {
	space          schedule.Space
	size           int // of an element
	offset, stride int
}

// operand returns the n elements at p in this pass. p is not on the wire.
func (o *op) operand(p *place, n int) []byte {
	start := p.offset + o.pass*p.stride
	return (*o.spaces[p.space])[start : start+n*p.size]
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
		m.a = o.placeOf(step.A, plan.Stride, m.count)
		m.wireSize = m.a.size
		if step.Action == schedule.Send {
			m.shared, m.cold = step.Fanout > 1, cold[step.A.Space]
			for _, rank := range plan.Peers[step.Peer:][:step.Fanout] {
				m.peer = g.streamTo(rank)
				moves, m.again = append(moves, m), true
			}
			continue
		}
		m.out = o.placeOf(step.Out, plan.Stride, m.count)
		m.uncached = uncached && m.out.space == schedule.Dst
		if step.Action == schedule.Combine {
			m.b, m.form = o.placeOf(step.B, plan.Stride, m.count), formOf(step)
		}
		if m.b.space == schedule.Wire {
			m.wireSize = m.b.size
		}
		if m.a.space == schedule.Wire || m.b.space == schedule.Wire {
			m.peer = g.streamTo(step.Peer)
		}
		moves = append(moves, m)
	}
	return moves
}

func (o *op) placeOf(ref schedule.Ref, stride, count int) place {
	p := place{space: ref.Space, size: o.Type.Size()}
	if ref.Partial {
		p.size = o.kernel.PartialSize
	}
	if count > 0 { // an empty operand may lie past the end of its buffer
		p.offset = ref.Offset
	}
	if ref.Space != schedule.Scratch {
		p.stride = stride * p.size
	}
	return p
}

func formOf(step *schedule.Step) (form reduce.Form) {
	if step.A.Partial {
		form |= reduce.PartialA
	}
	if step.B.Partial {
		form |= reduce.PartialB
	}
	if step.Out.Partial {
		form |= reduce.PartialOut
	}
	return form
}
