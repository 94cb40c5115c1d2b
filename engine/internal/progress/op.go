package progress

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/lbcomm/lbcomm/engine/internal/fault"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/future"
	"github.com/lbcomm/lbcomm/internal/trace"
)

// An op is a call in progress. Blocking calls reuse theirs.
type op struct {
	Call
	execution // of a collective
	transfer  // of a message

	opState
	hash    uint64        // of a collective's signature
	key     Key           // what the op is kept for, if it is one of its group's recent
	blocks  []int         // backs the Call's Send and Recv
	ownSite site          // backs a blocking call's site
	wake    chan struct{} // signalled when a blocking call ends in its sleep
}

// opState is the part of an op that is cleared between calls.
type opState struct {
	group    *Group
	seq      uint64 // a collective's number
	composed bool   // it only waits for its turn
	done     bool
	fault    *fault.Fault
	asleep   bool
	deserted bool // the other ranks have been told that this one closed during a Passage
	timing

	future     *future.Future // set for a non-blocking call
	status     *call.Status
	stopCancel func() bool

	site *site
	// The watchdog's notes: when it first saw the call, and last saw it advance.
	since, stalledSince time.Time
	milestone           int
	warned              bool
}

func (e *Endpoint) newOp() *op {
	if last := len(e.spareOps) - 1; last >= 0 {
		o := e.spareOps[last]
		e.spareOps = e.spareOps[:last]
		return o
	}
	return &op{wake: make(chan struct{}, 1)}
}

// recycle keeps an ended op, but not its caller's buffers.
func (e *Endpoint) recycle(o *op) {
	o.opState = opState{}
	e.recycleUntouched(o)
}

// recycleUntouched is recycle for an op that never had to wait.
func (e *Endpoint) recycleUntouched(o *op) {
	if o.Dst, o.Src, o.seq, e.frame.Payload = nil, nil, 0, nil; !o.key.Valid {
		e.spareOps = append(e.spareOps, o)
	}
}

// begin starts c as o, which is always timed. On a failed group, or with ctx ended, o ends at once.
func (g *Group) begin(ctx context.Context, o *op, c *Call) {
	o.load(c)
	o.began = trace.Now()
	g.beginLoaded(ctx, o)
}

// load makes o the op of c.
func (o *op) load(c *Call) {
	if o.Call, o.plan = *c, nil; o.Verb.Collective() {
		o.hash = o.Hash()
		o.keepBlocks()
	}
}

func (g *Group) beginLoaded(ctx context.Context, o *op) {
	if o.group = g; o.Verb.Collective() {
		g.number(o)
		g.enqueue(o)
	} else {
		g.beginMessage(o)
	}
	if cause := ctx.Err(); cause != nil && !o.done {
		g.abandon(o, g.tooLate(ctx))
	}
	if !o.done && !o.Verb.Collective() {
		g.launch(o)
	}
	g.enlist()
}

// finish ends an op that is in no queue any more. f is nil for success.
func (g *Group) finish(o *op, f *fault.Fault) {
	o.done, o.fault, g.e.moved = true, f, true
	if o.Verb.Collective() {
		g.e.releaseScratch(&o.execution)
	} else {
		g.unlist(o)
	}
	if f != nil || !o.composed {
		g.settle(o, f)
	}
	if o.future != nil {
		o.complete()
	} else if o.asleep {
		signal(o.wake)
	}
}

func (o *op) err() error {
	if o.fault == nil {
		return nil
	}
	return o.group.explain(o.fault, o.Operation(), o.seq)
}

func (o *op) complete() {
	if o.stopCancel != nil {
		o.stopCancel()
	}
	if o.status != nil && o.fault == nil {
		*o.status = o.result
	}
	o.Dst, o.Src, o.group.e.frame.Payload = nil, nil, nil
	o.future.Complete(o.err())
}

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
	for tries := e.pace.quickPasses(); tries > 0 && o.pass == 0 && !g.halted; tries-- {
		if g.execute(o) {
			g.recorder.add(o)
			g.settle(o, nil)
			e.releaseScratch(&o.execution)
			e.recycleUntouched(o)
			e.leave()
			return call.Status{}, nil
		}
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

// interrupt ends o because its context has.
func (g *Group) interrupt(ctx context.Context, o *op) {
	switch {
	case o.done:
	case pastDeadline(ctx):
		g.expire(o, deadlinePassed)
	default:
		g.abandon(o, g.cancellation(ctx))
	}
}

func pastDeadline(ctx context.Context) bool { return errors.Is(ctx.Err(), context.DeadlineExceeded) }

func (g *Group) cancellation(ctx context.Context) *fault.Fault {
	return g.interruption(ctx, "cancelled the call")
}

func (g *Group) tooLate(ctx context.Context) *fault.Fault {
	return g.interruption(ctx, "made the call with a context that had ended")
}

func (g *Group) interruption(ctx context.Context, deed string) *fault.Fault {
	kind := fault.Canceled
	if pastDeadline(ctx) {
		kind = fault.TimedOut
	}
	cause := context.Cause(ctx)
	return fault.New(kind, g.self(), "rank %d %s: %v", g.e.job.Rank, deed, cause).Because(cause)
}

// abandon ends o early. That harms nobody if it is a message of which no other
// rank knows. Otherwise its peers would wait for ever, so the group fails.
func (g *Group) abandon(o *op, f *fault.Fault) {
	if !o.Verb.Collective() && g.withdraw(o) {
		g.finish(o, f)
	} else {
		g.condemn(f.In(o.Operation(), o.seq))
	}
}
