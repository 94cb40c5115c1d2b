package progress

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/lbcomm/lbcomm/engine/internal/fault"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/future"
)

// An op is a call in progress. Blocking calls reuse theirs.
type op struct {
	Call
	execution // of a collective
	transfer  // of a message

	opState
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
	o.Dst, o.Src, e.frame.Payload, o.opState = nil, nil, nil, opState{}
	e.spareOps = append(e.spareOps, o)
}

// begin starts c as o. On a failed group, or with ctx ended, o ends at once.
func (g *Group) begin(ctx context.Context, o *op, c *Call) {
	o.Call, o.group = *c, g
	if c.Verb.Collective() {
		g.beginCollective(o)
	} else {
		g.beginMessage(o)
	}
	if cause := ctx.Err(); cause != nil && !o.done {
		g.abandon(o, g.tooLate(ctx))
	}
	if !o.done && !c.Verb.Collective() {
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
	if f == nil && !o.composed {
		g.ledger.enter(&o.Call)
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

// Run makes a call and waits for it. The status is that of a Recv or Probe.
func (g *Group) Run(ctx context.Context, c *Call) (call.Status, error) {
	e := g.e
	e.mu.Lock()
	o := e.newOp()
	g.begin(ctx, o, c)
	return e.conclude(ctx, o)
}

// Exchange makes a send and a receive at once, and waits for both.
func (g *Group) Exchange(ctx context.Context, send, recv *Call) (call.Status, error) {
	e := g.e
	e.mu.Lock()
	out, in := e.newOp(), e.newOp()
	g.begin(ctx, in, recv)
	g.begin(ctx, out, send)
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
	o.future, o.status, o.site = future.New((*request)(o)), status, callSite()
	e.mu.Lock()
	defer e.leave()
	g.begin(ctx, o, c)
	e.pass()
	if !o.done && ctx.Done() != nil {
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
