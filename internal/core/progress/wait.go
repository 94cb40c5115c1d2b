package progress

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/lbcomm/lbcomm/internal/core/list"
	"github.com/lbcomm/lbcomm/internal/core/meter/trace"
	"github.com/lbcomm/lbcomm/internal/core/progress/backoff"
)

// waiters is the goroutines that are blocked on operations, once their quick tries are over.
type waiters struct {
	blocked    atomic.Int32 // all of them; written under the lock
	polling    int          // those that do not sleep
	woken      int          // sleepers whose operation has ended, and which have yet to run
	awaited    []*op
	begun      uint64 // counts the rank's calls, to tell whether it goes on beside a waiter
	wakeWaiter chan struct{}
}

func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// wake gets somebody to make a sweep: a waiter if there is one, and otherwise the
// background. It needs no lock. A waiter that leaves without having seen the signal
// wakes the next waiter, or sets the timer.
func (e *Endpoint) wake() {
	if e.blocked.Load() > 0 {
		signal(e.wakeWaiter)
	} else {
		signal(e.wakeBackground)
	}
}

// await advances all operations until o, which is not done, has ended.
func (e *Endpoint) await(ctx context.Context, o *op) {
	e.clock.Expire()
	o.waiters++ // keeps a request's op from being reused
	if !o.group.spin(o) {
		e.block(ctx, o)
	}
	o.waiters--
}

// spin gives o its quick tries, without letting go of the lock, and reports whether it has ended.
func (g *Group) spin(o *op) bool {
	e := g.e
	if o.Verb.Collective() {
		if o == g.running() {
			g.spinOnStep(o)
		}
		g.resumeCalls()
		if o.done {
			return true
		}
	}
	for range e.backoff.QuickSweeps() {
		if o.peer != nil && len(e.runnable) == 0 && !e.backoff.IsOversubscribed() {
			o.peer.Link.Expect()
		}
		e.advance()
		if o.done {
			return true
		}
	}
	return false
}

// spinOnStep polls only the link that the running collective waits on, for as long as
// that is in its first pass.
func (g *Group) spinOnStep(o *op) {
	if g.e.backoff.IsOversubscribed() {
		g.spinOversubscribed(o)
		return
	}
	for tries := g.e.backoff.QuickSweeps(); tries > 0 && o.isInFirstPass(); tries-- {
		o.blockedOn.Link.Expect()
		g.advanceCalls()
	}
}

func (o *op) isInFirstPass() bool {
	return !o.done && o.pass == 0 && o.blockedOn != nil && !o.group.halted
}

// block is await once the quick tries are over. It releases the lock between sweeps.
func (e *Endpoint) block(ctx context.Context, o *op) {
	began := trace.Now()
	o.group.meter.EndHead(&o.timing, o.Verb, began)
	o.timing.Idle(began)
	e.addWaiter(o)
	defer e.removeWaiter(o)
	var idle backoff.Idleness
	for !o.done {
		shouldSleep := e.pause(&idle)
		if o.done {
			return
		}
		moved := e.waitingSweep(o)
		if !moved && shouldSleep {
			moved = !e.sleep(ctx, o, began)
		}
		if moved && !e.shouldNotArm(began) {
			idle = backoff.Idleness{}
		}
		if !o.done && ctx.Err() != nil {
			o.group.interrupt(ctx, o)
			ctx = context.Background() // the fault may take a while to establish
		}
	}
}

func (e *Endpoint) addWaiter(o *op) {
	o.hasExtras = true
	if at := cmp.Or(o.outer, o); !at.site.IsKnown() {
		at.site.Record()
	}
	if o.blockers == 0 {
		o.awaitedAt, e.awaited = len(e.awaited), append(e.awaited, o)
		o.begunBefore = e.begun
	}
	o.blockers++
	e.polling++
	e.blocked.Add(1)
}

// removeWaiter passes on the duty to arm the links, which the waiter may have had.
func (e *Endpoint) removeWaiter(o *op) {
	o.blockers--
	if o.blockers == 0 {
		e.awaited[len(e.awaited)-1].awaitedAt = o.awaitedAt
		e.awaited = list.DropAt(e.awaited, o.awaitedAt)
	}
	e.polling--
	if e.blocked.Add(-1) > 0 && !e.calls.measure() {
		signal(e.wakeWaiter)
	}
}

// pause releases the lock for a moment, and reports whether it is time to sleep.
func (e *Endpoint) pause(idle *backoff.Idleness) (shouldSleep bool) {
	others := e.polling+e.woken > 1
	e.mu.Unlock()
	defer e.mu.Lock()
	return e.backoff.Pause(idle, others)
}

// waitingSweep is a sweep on behalf of o, for which it counts as waiting if nothing moves.
func (e *Endpoint) waitingSweep(o *op) (moved bool) {
	now := trace.Now()
	o.timing.Resume(now)
	moved = e.sweep()
	if o.done {
		return true
	}
	if moved {
		now = trace.Now()
	}
	o.timing.Idle(now)
	return moved
}

// shouldNotArm reports whether a waiter that blocked at a moment should keep out of the way
// of other goroutines' calls. Were it to arm the links, each of their frames would wake it.
func (e *Endpoint) shouldNotArm(began time.Duration) bool {
	return e.calls.measure() && trace.Now()-began > 2*takeOverAfter
}

// sleep waits for something to happen, without the lock meanwhile, and reports whether it had to.
func (e *Endpoint) sleep(ctx context.Context, o *op, began time.Duration) bool {
	arm := !e.shouldNotArm(began)
	maySleep := e.prepareSleep(arm)
	if !maySleep || o.done {
		return false
	}
	if !arm {
		e.scheduleTakeOver()
	}
	e.watchContexts()
	var ended <-chan struct{} = o.wake
	if o.future != nil { // several goroutines may wait for a request
		ended = o.future.Channel()
	}
	o.sleepers++
	e.polling--
	e.mu.Unlock()
	select {
	case <-e.wakeWaiter:
	case <-ended:
	case <-ctx.Done():
	}
	e.mu.Lock()
	e.polling++
	o.sleepers--
	if o.done {
		e.woken--
	}
	return true
}
