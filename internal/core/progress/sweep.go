package progress

import "github.com/lbcomm/lbcomm/internal/core/list"

// A sweep reads the links that operations wait on, and advances the groups that are runnable.
// A group that waits only for frames leaves the runnable list, and the next frame for it puts
// it back. So a sweep costs nothing for a communicator on which nothing happens.

func (g *Group) makeRunnable() {
	if !g.isRunnable {
		g.isRunnable, g.e.runnable = true, append(g.e.runnable, g)
	}
}

func (e *Endpoint) hasWork() bool { return len(e.runnable) > 0 || e.links.HasWork() }

// sweep advances every operation without waiting, and reports whether any moved.
func (e *Endpoint) sweep() bool {
	before := e.links.Activity()
	e.progressed = false
	e.advance()
	return e.progressed || e.links.Activity() != before
}

// advance is sweep for those who need not know what moved.
func (e *Endpoint) advance() {
	e.clock.Expire()
	e.links.Poll()
	for i := len(e.runnable) - 1; i >= 0; i-- {
		g := e.runnable[i]
		waitsForFrame := g.advance()
		if waitsForFrame {
			g.isRunnable, e.runnable = false, list.DropAt(e.runnable, i)
		}
	}
	e.links.Flush()
}

// advance reports whether nothing but a frame can let the group go on.
func (g *Group) advance() (waitsForFrame bool) {
	// Sending can read a link, and so bring a frame for the collectives. They come second.
	g.advanceMessages()
	g.advanceCalls()
	if g.deferred.fault != nil {
		g.reviewDeferral()
	}
	g.listenToBlocker()
	return g.halted || g.callsWaitForFrame() && len(g.sendingTo) == 0 && g.deferred.fault == nil
}

// fullSweep is sweep, and also reads the links that nothing listens to, whose senders may be waiting for room.
func (e *Endpoint) fullSweep() (moved bool) {
	before := e.links.Activity()
	e.clock.Expire()
	e.links.Drain()
	moved = e.sweep()
	return moved || e.links.Activity() != before
}

// prepareSleep makes the last sweep before a sleep, and reports whether the sleep may follow. With
// arm, the next event on any link then calls wake.
func (e *Endpoint) prepareSleep(arm bool) bool {
	if arm {
		e.links.Arm()
	}
	moved := e.fullSweep()
	return !moved && e.backendRequests == 0 // a back end wakes nobody
}
