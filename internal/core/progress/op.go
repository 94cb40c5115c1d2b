package progress

import (
	"bytes"
	"cmp"
	"fmt"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/core/meter"
	"github.com/lbcomm/lbcomm/internal/core/schedule"
	"github.com/lbcomm/lbcomm/internal/core/watch"
	"github.com/lbcomm/lbcomm/internal/core/watch/callsite"
	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/internal/future"
)

// An op is a call in progress. Ops are reused.
type op struct {
	call.Call
	e     *Endpoint
	group *Group
	entry *call.Entry[plan] // holds the Call's Valid

	done       bool
	waiters    int32 // goroutines in await
	fault      *fault.Fault
	seq        uint64 // a collective's number
	errorsSeen uint32 // the Endpoint's cause.errors when it began
	timing     meter.Timing
	received   int64 // bytes, for the counters
	execution        // of a collective
	transfer         // of a message

	request

	hasExtras bool // the fields of extras may be set
	extras
	site       callsite.Site
	incomplete future.State  // of its requests
	wake       chan struct{} // signalled when a blocking call ends in its sleep
}

// extras is what an op needs only if it is exclusive or nested, or has had to wait for long. It is zero otherwise.
type extras struct {
	exclusive   bool // it is a Slot, and done means that its turn has come
	immediate   bool // that was so when it was reserved
	toldOfClose bool // the other ranks have been told that this one closed during its Slot
	outer       *op  // the Slot that it is nested in
	paired      bool // it is the send of an Exchange
	cancelling  bool // it has failed, and waits only for the back end to let go of its buffer

	blockers, sleepers int // of its waiters, those past their quick tries, and those asleep
	awaitedAt          int // its index in e.awaited, while it has blockers
	notes              watch.Notes

	begunBefore uint64 // the Endpoint's begun when it got its first blocker

	// For the trace.
	bodySent, bodyReceived int64
	traced                 bool // as unfinished
}

// maxSpareOps keeps a rank from holding on to the ops of its largest backlog.
const maxSpareOps = 1024

// newOp returns the op of a call, or what is wrong with the call.
func (g *Group) newOp(s *call.Spec) (*op, error) {
	entry, err := g.valid.Acquire(s)
	if err != nil {
		return nil, err
	}
	e := g.e
	e.begun++
	if len(e.spareOps) == 0 {
		e.addSpareOp()
	}
	last := len(e.spareOps) - 1
	o := e.spareOps[last]
	e.spareOps = e.spareOps[:last]
	o.Bind(&entry.Valid, s)
	o.entry, o.group = entry, g
	o.done, o.errorsSeen, o.timing, o.received = false, e.cause.errors, meter.Timing{}, entry.Received
	if entry.CopySrc {
		o.copySrc()
	}
	return o, nil
}

func (e *Endpoint) addSpareOp() {
	o := &op{e: e, wake: make(chan struct{}, 1)}
	o.item.Value, o.incomplete.Driver = o, (*driver)(o)
	o.spaces = [spaceCount]*[]byte{schedule.Src: &o.Src, schedule.Dst: &o.Dst, schedule.Scratch: &o.scratch}
	e.spareOps = append(e.spareOps, o)
}

// copySrc has an op that has not been submitted use a copy of its input. It releases
// the lock meanwhile, as that may take long.
func (o *op) copySrc() {
	o.e.mu.Unlock()
	defer o.e.mu.Lock()
	o.Src = bytes.Clone(o.Src)
}

// recycle keeps an op that has ended, but not its caller's buffers. It stays done until it is reused.
func (e *Endpoint) recycle(o *op) {
	o.group.valid.Release(o.entry)
	o.Dst, o.Src = nil, nil
	if o.hasExtras {
		o.hasExtras, o.extras = false, extras{}
		o.site.Forget()
	}
	if len(e.spareOps) < maxSpareOps {
		e.spareOps = append(e.spareOps, o)
	}
}

// publish gives an op's result to whoever waits for it. f is nil for success.
func (g *Group) publish(o *op, f *fault.Fault) {
	o.done, o.fault, g.e.progressed = true, f, true
	switch {
	case f == nil && !o.timing.IsTimed() && o.Name == "" && g.e.cause.first == nil: // the common case, without a call
		g.meter.RecordUntimed(o.Valid, o.received)
	case f != nil || !o.exclusive:
		g.record(o, f)
	}
	if o.hasExtras || o.future != nil {
		o.notify()
	}
}

func (o *op) notify() {
	e := o.e
	if o.hasExtras && o.sleepers > 0 {
		e.woken += o.sleepers
		signal(o.wake)
	}
	if o.future != nil {
		o.completeRequest()
	}
}

// err returns the user's error for an op that is done.
func (o *op) err() error {
	if o.fault == nil {
		return nil
	}
	return o.group.explain(o.fault, o.operation(), o.seq)
}

// operation returns the call's name in errors.
func (o *op) operation() string { return cmp.Or(o.outer, o).Operation() }

// blame returns f as the failure of o.
func (o *op) blame(f *fault.Fault) *fault.Fault { return f.In(o.operation(), o.seq) }

// describe returns the call as a phrase: `allreduce #41 on "trainer 1" (train.go:88)`.
func (o *op) describe() string {
	text := o.Operation()
	switch {
	case o.Verb.Collective():
		text += fmt.Sprintf(" #%d", o.seq)
	case o.Root != call.AnySource:
		text += fmt.Sprintf(" with rank %d", o.group.Members[o.Root])
	}
	text += fmt.Sprintf(" on %q", o.group.Name)
	if at := o.site.String(); at != "" {
		text += " (" + at + ")"
	}
	return text
}
