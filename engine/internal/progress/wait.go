package progress

import (
	"context"
	"slices"
	"time"
)

// enlist makes passes visit the group, if it has an operation to advance.
func (g *Group) enlist() {
	if !g.listed && g.hasWork() {
		g.listed, g.e.busy = true, append(g.e.busy, g)
	}
}

func (g *Group) hasWork() bool {
	return !g.halted && (g.inner != nil || g.calls.len() > 0 && !g.hasTurn || len(g.pending) > 0)
}

func (e *Endpoint) hasWork() bool { return len(e.busy)+len(e.unflushed)+len(e.owing) > 0 }

// pass advances every operation without waiting, and reports whether any moved.
func (e *Endpoint) pass() bool {
	e.moved = false
	e.advance()
	return e.moved
}

func (e *Endpoint) advance() {
	for i := len(e.busy) - 1; i >= 0; i-- {
		g := e.busy[i]
		g.advanceCalls()
		if len(g.pending) > 0 && !g.halted {
			g.advanceMessages()
		}
		if g.deferred.fault != nil {
			g.reviewDeferral()
		}
		if !g.hasWork() {
			g.listed, e.busy = false, dropAt(e.busy, i)
		}
	}
	if len(e.unflushed)+len(e.owing) > 0 {
		e.settleDebts()
	}
}

// lastLook is the pass before a sleep. If it reports that nothing moved, the
// next event on any link calls wake.
func (e *Endpoint) lastLook() bool {
	for _, l := range e.open {
		l.Arm()
	}
	e.moved = e.flights > 0
	e.drain()
	e.advance()
	return e.moved
}

func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// wake gets somebody to make a pass: a waiter if there is one, and otherwise the
// background. It needs no lock. A waiter that it misses by leaving calls it again.
func (e *Endpoint) wake() {
	if e.waiters.Load() > 0 {
		signal(e.wakeWaiters)
	} else {
		signal(e.wakeBackground)
	}
}

// leave releases the lock, and hands on the work that remains.
func (e *Endpoint) leave() {
	remains := e.hasWork()
	e.mu.Unlock()
	if remains {
		e.wake()
	}
}

// await advances all operations until o ends. The caller goes on to leave.
func (e *Endpoint) await(ctx context.Context, o *op) {
	for range e.pace.quickPasses() {
		if o.done {
			return
		}
		e.advance()
	}
	if o.done {
		return
	}
	e.waiters.Add(1)
	e.awaited = append(e.awaited, o)
	defer func() {
		e.awaited = dropAt(e.awaited, slices.Index(e.awaited, o))
		e.waiters.Add(-1)
	}()
	var idle idleness
	o.group.beginWait(o)
	for !o.done {
		e.mu.Unlock()
		tired := e.pace.pause(&idle, e.waiters.Load() > 1)
		e.mu.Lock()
		if !o.done && (e.waitingPass(o) || tired && !e.sleep(ctx, o)) {
			idle = idleness{}
		}
		if !o.done && ctx.Err() != nil {
			o.group.interrupt(ctx, o)
			ctx = context.Background() // the fault may take a while to establish
		}
	}
}

// sleep waits in the kernel for something to happen, and reports whether it had to.
func (e *Endpoint) sleep(ctx context.Context, o *op) bool {
	o.group.noteSite(o)
	if e.lastLook() || o.done {
		return false
	}
	var ended <-chan struct{} = o.wake
	if o.future != nil {
		ended = o.future.Done()
	}
	o.asleep = true
	e.mu.Unlock()
	select {
	case <-e.wakeWaiters:
	case <-ended:
	case <-ctx.Done():
	}
	e.mu.Lock()
	o.asleep = false
	return true
}

// backgroundSpins is how many idle passes the background makes before it sleeps.
// They are few, since it takes its time from the rank's computation.
const backgroundSpins = 32

// background advances operations while nobody waits, and is the watchdog.
func (e *Endpoint) background() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		select {
		case <-e.ctx.Done():
			return
		case <-e.wakeBackground:
		case <-ticker.C:
			e.inspect()
		}
		for idle := 0; e.backgroundPass(&idle); {
			select {
			case <-ticker.C:
				e.inspect()
			default:
			}
		}
	}
}

// backgroundPass takes the lock for one pass, and reports whether to make another.
func (e *Endpoint) backgroundPass(idle *int) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.waiters.Load() > 0 || !e.hasWork() {
		return false
	}
	if *idle++; e.pass() || *idle > backgroundSpins && e.lastLook() {
		*idle = 0
	}
	return *idle <= backgroundSpins
}
