package progress

import (
	"slices"

	"github.com/lbcomm/lbcomm/internal/core/link"
	"github.com/lbcomm/lbcomm/internal/core/link/transport"
	"github.com/lbcomm/lbcomm/internal/core/list"
	"github.com/lbcomm/lbcomm/internal/core/schedule"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/internal/kernel/cache"
)

// A plan's frames must fit a link's.
const _ = uint(transport.MaxPayload - schedule.MaxFrame)

// An execution is how far a collective has come in its plan.
type execution struct {
	cursor
	digest  uint64 // of its signature, and that of the Slot that it is nested in
	scratch []byte
	spaces  [spaceCount]*[]byte // Src, Dst and scratch
}

type cursor struct {
	pass, step int
	content    uint64 // of the last frame sent
	blockedOn  *peer  // where the last attempt stopped, if it could not go on
	needsFrame bool   // it stopped for a step or for credit, and not for room
	begun      bool   // begin has been called, which most small calls do not need
	zeroCopy   bool   // peers may read the caller's buffers
	ahead      bool   // it is sending before its turn
}

// execute makes o's moves until one must wait, and reports whether the plan has
// ended. It also returns after each pass, so that other calls get their share.
func (g *Group) execute(o *op) bool {
	plan := &o.entry.Plan
	if !o.begun && (!o.entry.Planned || plan.scratch > 0 || g.e.links.HasAllocated()) {
		g.begin(o)
	}
	for ; o.step < len(plan.moves); o.step++ {
		m := &plan.moves[o.step]
		if o.pass > 0 {
			if !g.later.inPass(m, o.pass*plan.stride) {
				continue
			}
			m = &g.later
		}
		made := true
		switch {
		case m.peer == nil:
			o.compute(m, nil)
		case m.action == schedule.Send:
			made = g.send(o, m)
		default:
			made = g.receive(o, m)
		}
		if !made {
			o.blockedOn = m.peer
			return false
		}
	}
	o.blockedOn = nil
	if o.pass+1 < plan.passes {
		o.pass, o.step, g.e.progressed = o.pass+1, 0, true
		return false
	}
	return len(g.readers) == 0 || g.awaitReaders(o)
}

// begin gives o the plan and the scratch memory that it runs with.
func (g *Group) begin(o *op) {
	plan := &o.entry.Plan
	if !o.entry.Planned {
		g.makePlan(o)
	}
	if g.e.links.HasAllocated() {
		_, inPlace := elem.Distance(o.Dst, o.Src)
		o.zeroCopy = !inPlace || !plan.swaps
	}
	if plan.scratch > 0 {
		o.scratch = g.e.takeScratch(plan.scratch)
	}
	o.begun = true
}

// sendInput makes the sends with which o's plan starts, even before its turn.
func (g *Group) sendInput(o *op) {
	plan := &o.entry.Plan
	if !o.entry.Planned {
		g.makePlan(o)
	}
	o.ahead = true
	for ; o.pass == 0 && o.step < plan.firstSends; o.step++ {
		if !g.send(o, &plan.moves[o.step]) {
			break
		}
	}
	o.ahead = false
}

func (o *op) hasSentAll() bool {
	plan := &o.entry.Plan
	return o.pass+1 >= plan.passes && o.step >= plan.sendsEnd
}

// compute makes a copy or a combination. wire is the operand that a peer sent, if there is one.
func (o *op) compute(m *move, wire []byte) {
	out, a, b := o.operand(&m.out), wire, wire
	if m.a.space != schedule.Wire {
		a = o.operand(&m.a)
	}
	switch {
	case m.count == 0:
	case m.action == schedule.Combine:
		if m.b.space != schedule.Wire {
			b = o.operand(&m.b)
		}
		o.entry.Plan.kernel.Combine(out, a, b, m.form, m.folded)
	case m.uncached && &out[0] != &a[0] && !o.group.outputIsCached(o):
		cache.Stream(out, a)
	default:
		copy(out, a)
	}
}

func (g *Group) send(o *op, m *move) bool {
	p, size := m.peer, m.wireBytes
	// Looking for credit could fail the group, and so end the calls that sendAhead goes through.
	if !p.Steps.Admits(size) && (o.ahead || !p.AwaitCredit(&p.Steps, size)) {
		o.needsFrame = true
		return false
	}
	f := p.NewFrame(link.Step, o.operand(&m.a))
	f.Seq, f.Sig, f.Total = uint32(o.seq), uint32(o.digest), uint64(m.left)
	f.Hints = transport.Hints{Shared: m.shared, ZeroCopy: o.zeroCopy && m.a.space != schedule.Scratch, Cold: m.cold, More: o.ahead}
	if m.again {
		f.Content = o.content
	} else if m.shared {
		o.content = f.Content
	}
	if !p.Send(&p.Steps) {
		o.needsFrame = false
		return false
	}
	if o.zeroCopy && p.WasZeroCopy() && !slices.Contains(g.readers, p) {
		g.readers = append(g.readers, p)
	}
	return true
}

// awaitReaders reports whether o, which has taken all its steps, has its buffers back
// from the peers that read its zero-copy sends.
func (g *Group) awaitReaders(o *op) bool {
	for last := len(g.readers) - 1; last >= 0; last-- {
		if p := g.readers[last]; !p.IsRead() {
			o.blockedOn, o.needsFrame = p, false
			return false
		}
		g.readers, g.e.progressed = list.DropAt(g.readers, last), true
	}
	return true
}

// receive makes a move whose operand is the peer's next frame.
func (g *Group) receive(o *op, m *move) bool {
	p, size := m.peer, m.wireBytes
	if p.early.Len() > 0 {
		return g.receiveEarly(o, m)
	}
	p.awaitingStep, o.needsFrame = true, true
	h := p.NextStep()
	if h == nil {
		return false
	}
	if !o.expects(h, m, size) {
		g.rejectStep(o, m, h)
		return false
	}
	if m.action == schedule.Copy && (!m.uncached || !p.Link.IsShared()) {
		if !p.ReadInto(o.operand(&m.out)) {
			return false
		}
	} else {
		payload, whole := p.Payload()
		if !whole {
			return false
		}
		o.compute(m, payload)
	}
	p.awaitingStep = false
	if !p.Consume(size) {
		return false
	}
	p.ReturnCredit(&p.Steps, size)
	return true
}

// receiveEarly is receive for a frame that was set aside.
func (g *Group) receiveEarly(o *op, m *move) bool {
	p := m.peer
	u := p.early.Front()
	if !o.expects(&u.Header, m, m.wireBytes) {
		g.rejectStep(o, m, &u.Header)
		return false
	}
	o.compute(m, u.payload)
	p.early.Pop().release(&p.Steps)
	g.early--
	return true
}

func (o *op) expects(h *transport.Header, m *move, size int) bool {
	return h.Seq == uint32(o.seq) && h.Sig == uint32(o.digest) && h.Total == uint64(m.left) && int(h.Len) == size
}

// rejectStep stops the group over a frame that m does not expect: the ranks disagree.
func (g *Group) rejectStep(o *op, m *move, h *transport.Header) {
	me, other := g.e.job.Rank, m.peer.Link.Peer
	if h.Seq != uint32(o.seq) || h.Sig != uint32(o.digest) {
		g.reportMismatch(min(o.seq, widen(h.Seq, o.seq)), other)
		return
	}
	g.fail(o.blame(fault.New(fault.Mismatch, []int{me, other}, "rank %d sends %d %v to rank %d, which expects %d",
		other, h.Total, o.Type, me, m.left)))
}

// widen returns the call number nearest to near that has the given low bits.
func widen(low uint32, near uint64) uint64 { return near + uint64(int32(low-uint32(near))) }
