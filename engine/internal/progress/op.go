package progress

import (
	"context"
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
	hash       uint64        // of a collective's signature
	key        key           // what the op is kept for, if it is one of its group's recent
	errorsSeen uint32        // the Endpoint's cause.errors when it began
	blocks     []int         // backs the Call's Send and Recv
	ownSite    site          // backs a blocking call's site
	wake       chan struct{} // signalled when a blocking call ends in its sleep
}

// opState is the part of an op that is cleared between calls.
type opState struct {
	group    *Group
	seq      uint64 // a collective's number
	composed bool   // it only waits for its turn
	done     bool
	fault    *fault.Fault
	asleep   bool
	paired   bool // it is the send of an Exchange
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
	if o.Dst, o.Src, o.seq, e.frame.Payload = nil, nil, 0, nil; o.key.kind == 0 {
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
	o.group, o.errorsSeen = g, g.e.cause.errors
	if o.Verb.Collective() {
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
	switch {
	case o.Verb.Collective():
		g.e.releaseScratch(&o.execution)
	case f != nil && o.flight != nil:
		g.cancelFlight(o, f)
		return
	default:
		g.unlist(o)
	}
	g.publish(o, f)
}

// publish gives an op's result to whoever waits for it.
func (g *Group) publish(o *op, f *fault.Fault) {
	o.done, o.fault, g.e.moved = true, f, true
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
