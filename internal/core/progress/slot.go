package progress

import (
	"context"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/core/meter/trace"
	"github.com/lbcomm/lbcomm/internal/fault"
)

// A Slot is an exclusive call's place in its group's order. Once its turn has come, the
// group runs only the collectives that are nested in it. It implements backend.Slot.
type Slot op

// Reserve validates a call, and takes the next place in the group's order for it. Unless
// it fails, Wait follows, on any goroutine.
func (g *Group) Reserve(ctx context.Context, s *call.Spec) (*Slot, error) {
	e := g.e
	e.mu.Lock()
	o, err := g.newOp(s)
	if err != nil {
		e.mu.Unlock()
		return nil, g.Refuse(s.Verb, s.Operation(), err)
	}
	o.hasExtras, o.exclusive = true, true
	o.site.Record()
	g.meter.Begin(&o.timing, o.Verb, false)
	g.number(o)
	g.enqueue(ctx, o)
	if g.calls.Len() == 1 {
		g.advanceCalls()
	}
	o.immediate = o.done && o.fault == nil
	e.unlock()
	return (*Slot)(o), nil
}

// Wait returns when the slot's turn has come. Unless it fails, End must follow.
func (s *Slot) Wait(ctx context.Context) error {
	if s.immediate {
		return nil
	}
	o, e := (*op)(s), s.e
	e.mu.Lock()
	if !o.done {
		e.await(ctx, o)
	}
	o.timing.Resume(trace.Now())
	err := o.err()
	if err != nil {
		e.recycle(o)
	}
	e.unlock()
	return e.announced(err)
}

// Reserved returns the call that holds the slot.
func (s *Slot) Reserved() *call.Call { return &s.Call }

// advanceSlot is advanceCalls for a Slot that is first in the queue.
func (g *Group) advanceSlot(o *op) {
	if !g.slotIsHeld {
		g.slotIsHeld = true
		g.publish(o, nil)
	}
	if g.nested == nil {
		return
	}
	if g.execute(g.nested) {
		g.finishNested(nil)
	}
}

func (g *Group) finishNested(f *fault.Fault) {
	o := g.nested
	g.nested = nil
	g.e.releaseScratch(o)
	g.publish(o, f)
}

// Run makes a collective within the slot. Its frames carry the exclusive call's number
// and signature along with its own.
func (s *Slot) Run(ctx context.Context, spec call.Spec) (call.Status, error) {
	g, e := s.group, s.e
	e.mu.Lock()
	o, err := g.newOp(&spec)
	if err != nil {
		e.mu.Unlock()
		return call.Status{}, g.Refuse(spec.Verb, spec.Operation(), err)
	}
	o.hasExtras, o.outer = true, (*op)(s)
	o.seq, o.digest, o.cursor = s.seq, call.Mix(s.digest, o.Digest), cursor{}
	g.nested = o
	if g.fault != nil {
		g.finishNested(g.fault)
	} else {
		g.advanceCalls()
	}
	if !o.done {
		e.await(ctx, o)
	}
	err = o.err()
	e.recycle(o)
	e.unlock()
	return call.Status{}, e.announced(err)
}

// End gives up the slot. cause, if not nil, is why the call failed, and fails the
// group. A call that did its work succeeds, whatever has befallen the group since.
func (s *Slot) End(cause error) (err error) {
	o, g, e := (*op)(s), s.group, s.e
	f := fault.OfError(e.job.Rank, cause)
	e.mu.Lock()
	if f != nil {
		g.fail(o.blame(f))
		err = g.explain(g.fault, o.Operation(), o.seq)
	}
	g.record(o, f)
	if g.calls.Front() == o {
		g.ended = o.seq
		g.recorder.Add(o.seq, g.calls.Pop().Valid)
	}
	g.slotIsHeld = false
	if g.slotEnded != nil {
		close(g.slotEnded)
	}
	e.recycle(o)
	g.advanceCalls()
	g.reviewDeferral()
	g.resumeCalls()
	e.unlock()
	return e.announced(err)
}

// Fingerprint implements backend.Slot.
func (s *Slot) Fingerprint() uint64 { return call.Mix(s.digest, s.seq) }

// Stalled implements backend.Slot.
func (s *Slot) Stalled(ctx context.Context, rank int) (failed bool) {
	o, g, e := (*op)(s), s.group, s.e
	e.mu.Lock()
	defer e.mu.Unlock()
	if g.closed && !o.toldOfClose {
		// The others may yet take up a call that this rank is about to leave.
		o.toldOfClose = true
		f := fault.New(fault.PeerLost, g.self(), "rank %d has closed the communicator", e.job.Rank).After(e.cause.first)
		e.monitor.Announce(g.ID(), o.blame(f))
	}
	if g.halted {
		return g.fault != nil
	}
	o.blockedOn = g.peerAt(rank)
	o.timing.Idle(trace.Now())
	if ctx.Err() != nil {
		g.endByContext(ctx, o)
	}
	return g.fault != nil
}

// Resumed implements backend.Slot.
func (s *Slot) Resumed() {
	s.e.mu.Lock()
	defer s.e.mu.Unlock()
	s.blockedOn = nil
	s.timing.Resume(trace.Now())
}
