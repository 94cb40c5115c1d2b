package progress

import (
	"cmp"
	"context"

	"github.com/lbcomm/lbcomm/internal/call"
)

// Run makes the call that s describes and c validates, and waits for it. It sets
// status for a Recv or Probe.
func (g *Group) Run(ctx context.Context, s *call.Spec, c *Call, status *call.Status) error {
	g.e.mu.Lock()
	o := g.opFor(s, c)
	o.load(c)
	return g.runLoaded(ctx, o, status)
}

// runLoaded makes the blocking call that o holds, and releases the lock. A small
// call mostly ends in a few tries. While the lock is held nobody can ask after it,
// so it joins a queue only if it does not.
func (g *Group) runLoaded(ctx context.Context, o *op, status *call.Status) error {
	o.errorsSeen = g.e.cause.errors
	if g.Carrier != nil && o.Verb.Collective() {
		return g.runCarried(ctx, o)
	}
	e := g.e
	if !g.spared(o) {
		g.startClock(o)
	}
	switch collective := o.Verb.Collective(); {
	case ctx.Err() != nil || g.halted || g.deferred.fault != nil || collective && g.calls.len() > 0:
		g.beginLoaded(ctx, o)
		return e.conclude(ctx, o, status)
	case collective:
		if g.number(o); !g.execute(o) && !g.retryCollective(o) {
			o.group = g
			g.enqueue(o)
			g.enlist()
			return e.conclude(ctx, o, nil)
		}
		g.recorder.add(o)
		e.releaseScratch(&o.execution)
	case !g.tryMessage(o, status):
		g.beginLoaded(ctx, o)
		return e.conclude(ctx, o, status)
	}
	g.settle(o, nil)
	e.recycleUntouched(o)
	e.leave()
	return nil
}

// Exchange makes a send and a receive at once, and waits for both.
func (g *Group) Exchange(ctx context.Context, send, recv *Call) (call.Status, error) {
	e := g.e
	e.mu.Lock()
	out, in := e.newOp(), e.newOp()
	in.load(recv)
	out.load(send)
	out.paired = true
	for _, o := range [...]*op{in, out} { // before either makes the group busy
		if !g.spared(o) {
			g.startClock(o)
		}
	}
	g.beginLoaded(ctx, in)
	g.beginLoaded(ctx, out)
	e.await(ctx, out)
	if out.fault != nil && !in.done {
		g.abandon(in, out.fault)
	}
	sendErr := out.err()
	e.recycle(out)
	var status call.Status
	err := e.conclude(ctx, in, &status)
	return status, cmp.Or(sendErr, err)
}

// conclude waits for a blocking call, and releases the lock. status may be nil.
func (e *Endpoint) conclude(ctx context.Context, o *op, status *call.Status) (err error) {
	e.await(ctx, o)
	if o.fault != nil {
		err = o.err()
	} else if status != nil && !o.Verb.Collective() {
		*status = o.result
	}
	e.recycle(o)
	e.leave()
	if err != nil {
		err = e.announced(err)
	}
	return err
}
