package progress

import "github.com/lbcomm/lbcomm/internal/core/list"

// A pass reads the links that operations wait on, and advances the groups that are ready.
// A group that waits only for frames leaves the ready list, and the next frame for it puts
// it back. So a pass costs nothing for a communicator on which nothing happens.

func (g *Group) makeReady() {
	if !g.isReady {
		g.isReady, g.e.ready = true, append(g.e.ready, g)
	}
}

func (e *Endpoint) hasWork() bool { return len(e.ready) > 0 || e.links.HasWork() }

// pass advances every operation without waiting, and reports whether any moved.
func (e *Endpoint) pass() bool {
	before := e.links.Activity()
	e.moved = false
	e.advance()
	return e.moved || e.links.Activity() != before
}

// advance is pass for those who need not know what moved.
func (e *Endpoint) advance() {
	e.clock.Expire()
	e.links.Poll()
	for i := len(e.ready) - 1; i >= 0; i-- {
		if g := e.ready[i]; g.advance() {
			g.isReady, e.ready = false, list.DropAt(e.ready, i)
		}
	}
	e.links.Flush()
}

// advance reports whether nothing but a frame can let the group go on.
func (g *Group) advance() (resting bool) {
	// Sending can read a link, and so bring a frame for the collectives. They come second.
	g.advanceMessages()
	g.advanceCalls()
	if g.deferred.fault != nil {
		g.reviewDeferral()
	}
	return g.halted || g.restCalls() && len(g.sendingTo) == 0 && g.deferred.fault == nil
}

// lastPass is the pass before a sleep, and reports whether anything moved. If not, and
// with arm, the next event on any link calls wake.
func (e *Endpoint) lastPass(arm bool) (moved bool) {
	if arm {
		e.links.Arm()
	}
	before := e.links.Activity()
	e.clock.Expire()
	e.links.Drain()
	moved = e.pass()
	return moved || e.links.Activity() != before || e.backendRequests > 0 // a back end wakes nobody
}
