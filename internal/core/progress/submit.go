package progress

import (
	"cmp"
	"context"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/internal/future"
)

// A collective has four ways in: Run, Start, Reserve and Slot.Run. The first two are
// the same until one waits and the other returns a request.

// Run makes a call and waits for it. It sets status for a Recv or Probe.
func (g *Group) Run(ctx context.Context, s *call.Spec, status *call.Status) error {
	e := g.e
	e.mu.Lock()
	o, err := g.newOp(s)
	if err != nil {
		e.mu.Unlock()
		return g.Refuse(s.Verb, s.Operation(), err)
	}
	g.submit(ctx, o, false)
	if !o.done {
		e.await(ctx, o)
	}
	if o.fault != nil {
		err = o.err()
	} else if !o.Verb.Collective() && status != nil {
		*status = o.result
	}
	e.recycle(o)
	e.unlock()
	return e.announced(err)
}

// Start makes a call without waiting. If status is not nil, it is set before the result is.
func (g *Group) Start(ctx context.Context, s *call.Spec, status *call.Status) *future.Future {
	e := g.e
	e.mu.Lock()
	o, err := g.newOp(s)
	if err != nil {
		e.mu.Unlock()
		return future.Completed(g.Refuse(s.Verb, s.Operation(), err))
	}
	g.submit(ctx, o, true)
	f := o.detach(ctx, status)
	e.unlock()
	return f
}

// submit takes a call as far as it goes without waiting. On a failed group, or with ctx
// ended, it ends at once. mayHold lets a small call wait for the next, to share a write.
func (g *Group) submit(ctx context.Context, o *op, mayHold bool) {
	if small := o.isSmall(); !small || !g.meter.Skip(o.Verb) {
		g.meter.Begin(&o.timing, o.Verb, small)
	}
	if !o.Verb.Collective() {
		g.submitMessage(ctx, o, mayHold)
		return
	}
	g.number(o)
	hold := mayHold && g.usesTCP && g.burst.holds(o)
	if hold || g.calls.Len() > 0 || g.halted || g.deferred.fault != nil || ctx.Err() != nil {
		g.enqueue(ctx, o)
		if !hold {
			g.advanceCalls()
		}
		g.resumeCalls()
		return
	}
	// Most small calls end at once, so a call joins the queue only if it must wait.
	if g.execute(o) {
		g.finishCollective(o, nil)
	} else {
		g.enqueue(context.Background(), o)
	}
}

// smallCall is the most bytes, in both buffers, of a call whose first steps are sure to be quick.
const smallCall = 64 << 10

func (o *op) isSmall() bool { return len(o.Dst)+len(o.Src) <= smallCall }

// ExchangeOp is the name of an Exchange in the error for a bad argument.
const ExchangeOp = "sendrecv"

// Exchange makes a send and a receive at once, and waits for both.
func (g *Group) Exchange(ctx context.Context, send, recv *call.Spec) (call.Status, error) {
	e := g.e
	e.mu.Lock()
	out, in, err := g.newPair(send, recv)
	if err != nil {
		e.mu.Unlock()
		return call.Status{}, g.Refuse(call.Send, ExchangeOp, err)
	}
	g.submit(ctx, in, false)
	g.submit(ctx, out, false)
	if !out.done {
		out.hasExtras, out.paired = true, true
		e.await(ctx, out)
	}
	if out.fault != nil && !in.done {
		g.abandon(in, out.fault)
	}
	if !in.done {
		e.await(ctx, in)
	}
	var status call.Status
	if in.fault == nil {
		status = in.result
	}
	err = cmp.Or(out.err(), in.err())
	e.recycle(out)
	e.recycle(in)
	e.unlock()
	return status, e.announced(err)
}

func (g *Group) newPair(send, recv *call.Spec) (out, in *op, err error) {
	out, err = g.newOp(send)
	if err != nil {
		return nil, nil, err
	}
	in, err = g.newOp(recv)
	if err != nil {
		g.e.recycle(out)
		return nil, nil, err
	}
	if _, overlap := elem.Distance(in.Dst, out.Src); overlap {
		out.copySrc()
	}
	return out, in, nil
}

// Refuse returns the error of an invalid call. The other ranks of a collective would
// wait for this one, so it takes its number and fails the group.
func (g *Group) Refuse(verb call.Verb, op string, cause error) error {
	e := g.e
	f := fault.OfArgument(e.job.Rank, cause)
	e.mu.Lock()
	var seq uint64
	if verb.Collective() {
		g.started++
		seq = g.started
	} else if g.failure() == nil {
		e.mu.Unlock()
		return f.In(op, 0).On(g.Name)
	}
	g.fail(f.In(op, seq))
	err := g.explain(g.fault, op, seq)
	e.mu.Unlock()
	return e.announced(err)
}
