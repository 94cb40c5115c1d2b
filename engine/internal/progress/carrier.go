package progress

import (
	"context"

	"github.com/lbcomm/lbcomm/engine/internal/diagnosis"
	"github.com/lbcomm/lbcomm/engine/internal/fault"
	"github.com/lbcomm/lbcomm/internal/trace"
)

// A Carrier moves a group's host data in place of the links. Order, matching,
// counters, deadlines and diagnosis stay with the group.
type Carrier interface {
	// Carry makes a collective whose turn has come. It may decline, if all ranks do
	// or the group has failed. The links then take the call, and find any mismatch.
	Carry(ctx context.Context, p *Passage) (carried bool, err error)

	// The rest are called with the Endpoint's lock held.

	// Receive starts on the payload of a matched message, and returns the ticket
	// for the sender's Send. Peers are world ranks.
	Receive(from int, data []byte) (_ Flight, ticket uint64)
	Send(to int, ticket uint64, data []byte) Flight
	// Failed says that the group has failed on all its ranks.
	Failed()
}

// A Flight is a message's payload in a Carrier's hands.
type Flight interface {
	// Test advances it without waiting.
	Test() (done bool, err error)
	// End is called once Test has reported done.
	End()
	// Cancel is called otherwise, without the lock. It waits until the caller may have the buffer back.
	Cancel()
}

// A Passage is a collective in a Carrier's hands.
type Passage op

// Fingerprint is equal on ranks that agree on the call and its number.
func (p *Passage) Fingerprint() uint64 { return diagnosis.Mix(p.hash, p.seq) }

// Stalled tells the watchdog which rank the call waits for, and has the group
// fail if ctx has ended. It reports whether the group has failed.
func (p *Passage) Stalled(ctx context.Context, rank int) (failed bool) {
	g, e := p.group, p.group.e
	e.mu.Lock()
	defer e.mu.Unlock()
	if g.closed && !p.deserted {
		// The others may yet take up a call that this rank is about to leave.
		p.deserted = true
		f := fault.New(fault.PeerLost, g.self(), "rank %d has closed the communicator", e.job.Rank).After(e.cause.first)
		e.monitor.Announce(g.id, f.In(p.Operation(), p.seq))
	}
	if g.halted {
		return g.fault != nil
	}
	outer := g.calls.front()
	outer.blockedOn = g.streamTo(rank)
	g.beginWait(outer)
	switch {
	case ctx.Err() == nil:
	case pastDeadline(ctx):
		g.expire(outer, deadlinePassed)
	default:
		g.abandon(outer, g.cancellation(ctx))
	}
	return g.fault != nil
}

// Resumed takes back Stalled: a rank that is no longer awaited is free to close.
func (p *Passage) Resumed() {
	g := p.group
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	if outer := g.calls.front(); outer != nil {
		outer.blockedOn = nil
		outer.endIdleness(trace.Now())
	}
}

// runCarried is runLoaded for a Carrier's collective, which mostly has its turn at once.
func (g *Group) runCarried(ctx context.Context, o *op) error {
	o.composed, o.began = true, trace.Now()
	if g.calls.len() > 0 || g.halted || g.deferred.fault != nil || ctx.Err() != nil {
		g.beginLoaded(ctx, o)
		g.e.mu.Unlock()
		return (*Turn)(o).Carry(ctx)
	}
	o.group, o.done, g.hasTurn = g, true, true
	g.number(o)
	g.calls.push(o)
	g.e.leave()
	return (*Turn)(o).End(g.blameSelf((*Passage)(o).carry(ctx)))
}

// Carry waits for the turn, makes its call as a plain collective, and ends it.
func (t *Turn) Carry(ctx context.Context) error {
	if err := t.Wait(ctx); err != nil {
		return err
	}
	return t.End(t.group.blameSelf((*Passage)(t).carry(ctx)))
}

// blameSelf returns the fault for a Carrier's error. Any other has failed the group already.
func (g *Group) blameSelf(err error) *fault.Fault {
	if err == nil {
		return nil
	}
	return fault.New(fault.Aborted, g.self(), "on rank %d: %v", g.e.job.Rank, err).Because(err)
}

func (p *Passage) carry(ctx context.Context) error {
	if carried, err := p.group.Carrier.Carry(ctx, p); carried || err != nil {
		return err
	}
	declined := p.Call
	declined.Counted = false
	return p.group.RunInner(ctx, &declined)
}

// CarryInner is RunInner through the group's Carrier, which gets no part of a
// call on device memory.
func (g *Group) CarryInner(ctx context.Context, c *Call) error {
	e := g.e
	e.mu.Lock()
	outer := g.calls.front()
	if g.fault != nil || outer.Device {
		e.mu.Unlock()
		return g.RunInner(ctx, c)
	}
	o := e.newOp()
	o.load(c)
	o.group, o.seq, o.hash = g, outer.seq, diagnosis.Mix(outer.hash, o.hash)
	e.mu.Unlock()

	err := (*Passage)(o).carry(ctx)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.recycle(o)
	return err
}

// fly notes that a Carrier has o's payload. No link will signal its arrival, so
// the rank does not sleep meanwhile.
func (o *op) fly(f Flight) {
	o.flight = f
	o.group.e.flights++
}

func (o *op) land() {
	o.flight.End()
	o.flight = nil
	o.group.e.flights--
}

// cancelFlight ends o with f once the Carrier has let go of its buffer. That may
// take a frozen peer to thaw, so the rank's other operations go on meanwhile.
func (g *Group) cancelFlight(o *op, f *fault.Fault) {
	flight := o.flight
	o.flight = nil
	g.e.flights--
	g.unlist(o)
	g.cancelling.Go(func() {
		flight.Cancel()
		g.e.mu.Lock()
		defer g.e.mu.Unlock()
		g.publish(o, f)
	})
}

// advanceFlights ends the messages of q whose payload has moved.
func (g *Group) advanceFlights(q *queue[*op]) {
	for !g.halted && q.len() > 0 {
		o := q.front()
		switch done, err := o.flight.Test(); {
		case err != nil:
			g.condemn(g.blameSelf(err).In(o.Operation(), 0))
		case done:
			g.finish(q.take(0), nil)
		default:
			return
		}
	}
}
