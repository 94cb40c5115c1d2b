package progress

import (
	"github.com/lbcomm/lbcomm/engine/internal/fault"
	"github.com/lbcomm/lbcomm/engine/internal/reduce"
	"github.com/lbcomm/lbcomm/engine/internal/schedule"
	"github.com/lbcomm/lbcomm/engine/internal/transport"
)

// A plan's frames must fit a link's.
const _ = uint(transport.MaxPayload - schedule.MaxFrame)

// An execution is a collective's plan, and how far it has come in it.
type execution struct {
	plan    *cachedPlan // kept between repeats, for as long as it has planKey
	planKey planKey
	kernel  *reduce.Kernel
	scratch []byte
	cursor
}

type cursor struct {
	ready      bool // the call has had its turn, and has been equipped
	lends      bool // peers may read the caller's buffers
	pass, step int
	delivered  int     // how many of a Send step's peers have their frame
	blockedOn  *stream // where the last attempt stopped, if it could not go on
}

// number gives a collective its place in the group's order.
func (g *Group) number(o *op) {
	g.started++
	o.seq, o.cursor = g.started, cursor{}
}

// enqueue lets a collective wait its turn, or ends it if the group has failed.
func (g *Group) enqueue(o *op) {
	if g.fault != nil {
		g.finish(o, g.fault)
	} else {
		g.calls.push(o)
	}
}

// advanceCalls runs the group's collectives as far as they go.
func (g *Group) advanceCalls() {
	for !g.halted {
		o := g.calls.front()
		switch {
		case o == nil:
			return
		case o.composed:
			g.advanceComposed(o)
			return
		case !g.execute(o):
			return
		}
		g.recorder.add(g.calls.take(0))
		g.finish(o, nil)
	}
}

// execute takes o's steps until one must wait, and reports whether the plan has
// ended. It also returns after each pass, so that other calls get their share.
func (g *Group) execute(o *op) bool {
	if !o.ready {
		g.equip(o)
	}
	plan := &o.plan.Plan
	o.blockedOn = nil
	if o.pass < plan.Passes {
		for covered := o.pass * plan.Stride; o.step < len(plan.Steps); o.step++ {
			step := &plan.Steps[o.step]
			n := min(step.Count, step.Left-covered)
			if n <= 0 && o.pass > 0 {
				continue
			}
			if !g.takeStep(o, step, max(n, 0)) {
				return false
			}
		}
		o.pass, o.step, g.e.moved = o.pass+1, 0, true
	}
	return o.pass >= plan.Passes && (len(g.borrowers) == 0 || g.collectLoans(o))
}

// size returns the bytes in n elements of an operand.
func (o *op) size(ref *schedule.Ref, n int) int {
	if ref.Partial {
		return n * o.kernel.PartialSize
	}
	return n * o.Type.Size()
}

// operand returns the n elements at ref in this pass, or wire if that is where they are.
func (o *op) operand(ref *schedule.Ref, n int, wire []byte) []byte {
	if n == 0 {
		return nil
	}
	space, offset := o.scratch, ref.Offset
	switch ref.Space {
	case schedule.Wire:
		return wire
	case schedule.Src:
		space, offset = o.Src, offset+o.size(ref, o.pass*o.plan.Stride)
	case schedule.Dst:
		space, offset = o.Dst, offset+o.size(ref, o.pass*o.plan.Stride)
	}
	return space[offset : offset+o.size(ref, n)]
}

func (g *Group) takeStep(o *op, step *schedule.Step, n int) bool {
	switch {
	case step.Action == schedule.Send:
		return g.sendStep(o, step, n)
	case step.A.Space == schedule.Wire:
		return g.receiveStep(o, step, n, o.size(&step.A, n))
	case step.Action == schedule.Combine && step.B.Space == schedule.Wire:
		return g.receiveStep(o, step, n, o.size(&step.B, n))
	default:
		g.compute(o, step, n, nil)
		return true
	}
}

func (g *Group) compute(o *op, step *schedule.Step, n int, wire []byte) {
	if n == 0 {
		return
	}
	out, a := o.operand(&step.Out, n, nil), o.operand(&step.A, n, wire)
	if step.Action == schedule.Copy {
		if &out[0] != &a[0] {
			copy(out, a)
		}
		return
	}
	var form reduce.Form
	if step.A.Partial {
		form |= reduce.PartialA
	}
	if step.B.Partial {
		form |= reduce.PartialB
	}
	if step.Out.Partial {
		form |= reduce.PartialOut
	}
	o.kernel.Combine(out, a, o.operand(&step.B, n, wire), form, len(g.Members))
}

func (g *Group) sendStep(o *op, step *schedule.Step, n int) bool {
	e, payload := g.e, o.operand(&step.A, n, nil)
	var staged uint64
	for _, peer := range o.plan.Peers[step.Peer+o.delivered : step.Peer+step.Fanout] {
		s := g.streamTo(peer)
		if !s.hasCredit(&s.steps, len(payload)) {
			o.blockedOn = s
			return false
		}
		if staged == 0 || staged != e.frame.Content {
			h := e.stage(stepFrame, payload)
			h.Seq, h.Sig, h.Total = uint32(o.seq), uint32(o.hash), uint64(step.Left)
			staged, e.frame.Lendable = e.frame.Content, o.lends && step.A.Space != schedule.Scratch
		}
		if !s.transmitOn(&s.steps) {
			o.blockedOn = s
			return false
		}
		if o.delivered++; e.frame.Lendable {
			g.noteLoan(s)
		}
	}
	o.delivered = 0
	return true
}

// receiveStep takes a step whose operand is the peer's next frame, of that size.
func (g *Group) receiveStep(o *op, step *schedule.Step, n, size int) bool {
	s := g.streamTo(step.Peer)
	o.blockedOn = s
	if p := s.early.front(); p != nil {
		if !g.checkStep(o, s, &p.Header, step, size) {
			return false
		}
		g.compute(o, step, n, p.payload)
		s.unpark(s.early.take(0), &s.steps)
		o.blockedOn = nil
		return true
	}

	s.awaitingStep = true
	owner, h := g.e.pump(s.link)
	if owner != s || !g.checkStep(o, s, h, step, size) {
		return false
	}
	var whole bool
	if step.Action == schedule.Copy {
		whole = s.link.ReadInto(o.operand(&step.Out, n, nil))
	} else {
		var payload []byte
		if payload, whole = s.link.Payload(); whole {
			g.compute(o, step, n, payload)
		}
	}
	if !whole {
		g.e.checkEnded(s.link)
		return false
	}
	intact := s.returnLoan()
	s.awaitingStep = false
	if g.e.consume(s, uint32(size)); intact {
		s.repay(&s.steps, size)
		o.blockedOn = nil
	}
	return intact
}

// checkStep reports whether a frame is the one that step expects. If it is not,
// the ranks disagree, and the group stops.
func (g *Group) checkStep(o *op, s *stream, h *transport.Header, step *schedule.Step, size int) bool {
	switch {
	case h.Seq != uint32(o.seq) || h.Sig != uint32(o.hash):
		g.investigate(min(o.seq, widen(h.Seq, o.seq)), s)
	case h.Total != uint64(step.Left) || int(h.Len) != size:
		me, peer := g.e.job.Rank, s.link.peer
		g.condemn(fault.New(fault.Mismatch, []int{me, peer}, "rank %d sends %d %v to rank %d, which expects %d",
			peer, h.Total, o.Type, me, step.Left).In(o.Operation(), o.seq))
	default:
		return true
	}
	return false
}

// widen returns the call number nearest to near that has the given low bits.
func widen(low uint32, near uint64) uint64 { return near + uint64(int32(low-uint32(near))) }
