package progress

import (
	"github.com/lbcomm/lbcomm/engine/internal/cache"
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
	spaces  [schedule.Wire]*[]byte // Src, Dst and scratch
	cursor
}

type cursor struct {
	ready      bool // the call has had its turn, and has been equipped
	lends      bool // peers may read the caller's buffers
	pass, step int
	content    uint64  // of the last frame sent
	blockedOn  *stream // where the last attempt stopped, if it could not go on
}

// number gives a collective its place in the group's order.
func (g *Group) number(o *op) {
	g.started++
	o.seq, o.cursor = g.started, cursor{}
}

// enqueue lets a collective wait its turn, or ends it if the group has failed.
func (g *Group) enqueue(o *op) {
	if f := g.failure(); f != nil {
		g.recorder.add(o)
		g.finish(o, f)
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

// execute makes o's moves until one must wait, and reports whether the plan has
// ended. It also returns after each pass, so that other calls get their share.
func (g *Group) execute(o *op) bool {
	if !o.ready {
		g.equip(o)
	}
	for plan := o.plan; o.pass < plan.passes && o.step < len(plan.moves); o.step++ {
		m := &plan.moves[o.step]
		n := m.count
		if o.pass > 0 {
			if n = min(n, m.left-o.pass*plan.stride); n <= 0 {
				continue
			}
		}
		switch {
		case m.peer == nil:
			g.compute(o, m, n, nil)
		case m.action == schedule.Send && g.send(o, m, n):
		case m.action != schedule.Send && g.receive(o, m, n):
		default:
			o.blockedOn = m.peer
			return false
		}
	}
	if o.blockedOn = nil; o.pass < o.plan.passes {
		o.pass, o.step, g.e.moved = o.pass+1, 0, true
	}
	return o.pass == o.plan.passes && (len(g.borrowers) == 0 || g.collectLoans(o))
}

// compute makes a copy or a combination of n elements. wire is the operand that a
// peer sent, if there is one.
func (g *Group) compute(o *op, m *move, n int, wire []byte) {
	out, a, b := o.operand(&m.out, n), wire, wire
	if m.a.space != schedule.Wire {
		a = o.operand(&m.a, n)
	}
	switch {
	case n == 0:
	case m.action == schedule.Combine:
		if m.b.space != schedule.Wire {
			b = o.operand(&m.b, n)
		}
		o.kernel.Combine(out, a, b, m.form, len(g.Members))
	case m.uncached && &out[0] != &a[0] && !g.outputIsCached(o):
		cache.Stream(out, a)
	default:
		copy(out, a)
	}
}

func (g *Group) send(o *op, m *move, n int) bool {
	e, s := g.e, m.peer
	if size := n * m.wireSize; !s.steps.admits(size) && !s.findCredit(&s.steps, size) {
		return false
	}
	h := e.stage(stepFrame, o.operand(&m.a, n))
	h.Seq, h.Sig, h.Total = uint32(o.seq), uint32(o.hash), uint64(m.left)
	if m.again {
		e.frame.Content = o.content
	}
	o.content = e.frame.Content
	e.frame.Hints = transport.Hints{Shared: m.shared, Lendable: o.lends && m.a.space != schedule.Scratch, Cold: m.cold}
	if !s.transmit(&s.steps) {
		return false
	}
	if o.lends {
		g.noteLoan(s)
	}
	return true
}

// receive makes a move whose operand is the peer's next frame.
func (g *Group) receive(o *op, m *move, n int) bool {
	s, size := m.peer, n*m.wireSize
	if s.early.len() > 0 {
		return g.receiveEarly(o, m, n)
	}
	h := s.nextStep()
	if h == nil {
		return false
	}
	if s.steps.acked = h.Ack; !o.expects(h, m, size) {
		g.rejectStep(o, m, h)
		return false
	}
	var whole bool
	if m.action == schedule.Copy && (!m.uncached || s.link.shm == nil) {
		whole = s.link.ReadInto(o.operand(&m.out, n))
	} else {
		var payload []byte
		if payload, whole = s.link.Payload(); whole {
			g.compute(o, m, n, payload)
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
	}
	return intact
}

// receiveEarly is receive for a frame that was set aside.
func (g *Group) receiveEarly(o *op, m *move, n int) bool {
	s := m.peer
	p := s.early.front()
	if !o.expects(&p.Header, m, n*m.wireSize) {
		g.rejectStep(o, m, &p.Header)
		return false
	}
	g.compute(o, m, n, p.payload)
	s.unpark(s.early.take(0), &s.steps)
	return true
}

func (o *op) expects(h *transport.Header, m *move, size int) bool {
	return h.Seq == uint32(o.seq) && h.Sig == uint32(o.hash) && h.Total == uint64(m.left) && int(h.Len) == size
}

// rejectStep stops the group over a frame that m does not expect: the ranks disagree.
func (g *Group) rejectStep(o *op, m *move, h *transport.Header) {
	if h.Seq != uint32(o.seq) || h.Sig != uint32(o.hash) {
		g.investigate(min(o.seq, widen(h.Seq, o.seq)), m.peer)
		return
	}
	me, peer := g.e.job.Rank, m.peer.link.peer
	g.condemn(fault.New(fault.Mismatch, []int{me, peer}, "rank %d sends %d %v to rank %d, which expects %d",
		peer, h.Total, o.Type, me, m.left).In(o.Operation(), o.seq))
}

// widen returns the call number nearest to near that has the given low bits.
func widen(low uint32, near uint64) uint64 { return near + uint64(int32(low-uint32(near))) }
