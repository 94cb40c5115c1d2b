package progress

import (
	"cmp"
	"context"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/future"
)

// Run makes a call and waits for it. The status is that of a Recv or Probe. If
// key is valid, the group keeps the call for Repeat.
func (g *Group) Run(ctx context.Context, c *Call, key *Key) (call.Status, error) {
	e := g.e
	e.mu.Lock()
	o := g.opFor(key)
	o.load(c)
	return g.runLoaded(ctx, o)
}

// runLoaded makes the blocking call that o holds, and releases the lock. A small
// collective mostly ends in a few tries. While the lock is held nobody can ask
// after it, so it joins the queue only if it does not.
func (g *Group) runLoaded(ctx context.Context, o *op) (call.Status, error) {
	e := g.e
	if !g.spared(o) {
		g.startClock(o)
	}
	if !o.Verb.Collective() || g.calls.len() > 0 || g.halted || ctx.Err() != nil {
		g.beginLoaded(ctx, o)
		return e.conclude(ctx, o)
	}
	g.number(o)
	ended := g.execute(o)
	g.recorder.add(o) // while the first frame is under way
	for tries := e.pace.quickPasses() - 1; !ended && tries > 0 && o.pass == 0 && !g.halted; tries-- {
		ended = g.execute(o)
	}
	if ended {
		g.settle(o, nil)
		e.releaseScratch(&o.execution)
		e.recycleUntouched(o)
		e.leave()
		return call.Status{}, nil
	}
	o.group = g
	g.enqueue(o)
	g.enlist()
	return e.conclude(ctx, o)
}

// Exchange makes a send and a receive at once, and waits for both.
func (g *Group) Exchange(ctx context.Context, send, recv *Call) (call.Status, error) {
	e := g.e
	e.mu.Lock()
	out, in := e.newOp(), e.newOp()
	in.load(recv)
	out.load(send)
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
	status, err := e.conclude(ctx, in)
	return status, cmp.Or(sendErr, err)
}

// conclude waits for a blocking call, and releases the lock.
func (e *Endpoint) conclude(ctx context.Context, o *op) (status call.Status, err error) {
	e.await(ctx, o)
	if o.fault != nil {
		err = o.err()
	} else if !o.Verb.Collective() {
		status = o.result
	}
	e.recycle(o)
	e.leave()
	if err != nil {
		err = e.announced(err)
	}
	return status, err
}

// Start makes a call without waiting. If status is not nil, it is set before the
// result is.
func (g *Group) Start(ctx context.Context, c *Call, status *call.Status) *future.Future {
	e, o := g.e, new(op)
	o.future, o.status = future.New((*request)(o)), status
	e.mu.Lock()
	defer e.leave()
	g.begin(ctx, o, c)
	e.pass()
	if o.done {
		return o.future
	}
	g.noteSite(o)
	if ctx.Done() != nil {
		o.stopCancel = context.AfterFunc(ctx, func() {
			e.mu.Lock()
			defer e.leave()
			g.interrupt(ctx, o)
		})
	}
	return o.future
}

// A request is an op as the driver of its future.
type request op

func (r *request) Drive() {
	e := r.group.e
	e.mu.Lock()
	e.await(context.Background(), (*op)(r))
	err := (*op)(r).err()
	e.leave()
	_ = e.announced(err)
}

func (r *request) Poll() {
	e := r.group.e
	e.mu.Lock()
	e.pass()
	e.leave()
}
