package progress

import (
	"context"
	"slices"
	"time"

	"github.com/lbcomm/lbcomm/internal/core/link"
	"github.com/lbcomm/lbcomm/internal/fault"
)

const (
	closeOp = "close"
	// leaveWait bounds the wait for peers to note that this rank is leaving.
	leaveWait = time.Second
)

// Close ends the group's operations and releases it, and with the last group
// the Endpoint. It returns once nothing uses the callers' buffers, and the process
// may exit at no cost to the group's peers. It fails if a peer has not taken its data.
func (g *Group) Close() error { return g.close(true) }

// Release is Close for a group that nobody waits to see closed.
func (g *Group) Release() error { return g.close(false) }

// close takes the lock.
func (g *Group) close(flush bool) error {
	e := g.e
	e.links.Retry(leaveWait, func() bool {
		if len(g.sendingTo) > 0 {
			e.advance()
		}
		return g.halted || !g.hasUnsentEager()
	})
	c := g.beginClose(flush)
	var lost *fault.Fault
	if c.flush && !c.last {
		lost = e.links.Deliver(c.channels)
	}
	if c.slotEnded != nil {
		<-c.slotEnded
	}
	g.cancelling.Wait()
	var err error
	switch {
	case c.last:
		lost = e.shutDown()
	case c.flush:
		e.flushNews()
	}
	if c.unopened != nil {
		err = c.unopened.Release()
	}
	if lost != nil {
		return lost.In(closeOp, 0).On(g.Name)
	}
	return err
}

// hasUnsentEager reports whether a send waits only for its link, not for a receive.
func (g *Group) hasUnsentEager() bool {
	return slices.ContainsFunc(g.sendingTo, func(p *peer) bool {
		o := p.outbox.Front()
		return o != nil && p.Link.Err() == nil && p.isEager(o)
	})
}

// closing is what remains to be done, without the lock, for a group that has closed.
type closing struct {
	last      bool // of the Endpoint
	flush     bool
	channels  []*link.Channel
	slotEnded <-chan struct{} // nil unless a body still runs
	unopened  *Group          // reserved for a Shrink that has not ended
}

// beginClose takes the lock.
func (g *Group) beginClose(flush bool) (c closing) {
	e := g.e
	e.mu.Lock()
	defer e.mu.Unlock()
	if !g.isConnected() && len(g.Members) > 1 { // the other members may be connected already
		g.fail(fault.New(fault.PeerLost, g.self(), "rank %d has closed the communicator", e.job.Rank))
	}
	if g.isConnected() && g.failure() == nil && len(g.Members) > 1 {
		c.flush = flush
		for _, p := range g.peers {
			p.MustDeliver()
			c.channels = append(c.channels, &p.Channel)
		}
		concerned := g.concernedByClose()
		g.watcher.TellLastCalls(&g.recorder, g.ended, concerned)
		g.markClosed(&c)
		if flush || e.cause.first != nil { // a program may drop a group on its error
			e.monitor.SetClosed(g.ID(), len(e.groups), concerned)
		}
	} else if !g.closed {
		g.markClosed(&c)
	}
	if g.slotIsHeld {
		if g.slotEnded == nil {
			g.slotEnded = make(chan struct{})
		}
		c.slotEnded = g.slotEnded
	}
	return c
}

func (g *Group) markClosed(c *closing) {
	e := g.e
	closed := fault.New(fault.Closed, nil, "the communicator is closed")
	g.deferred = deferral{}
	g.failLocally(closed)
	g.closed, g.fault, g.err = true, closed, nil
	g.valid.Clear()
	e.spareOps = slices.DeleteFunc(e.spareOps, func(o *op) bool { return o.group == g }) // they would keep it in memory
	g.planner, g.topology = planner{}, nil
	delete(e.groups, g.context)
	delete(e.groupsByID, g.ID())
	c.unopened, c.last = g.endShrinks(), len(e.groups) == 0
}

// concernedByClose returns the world ranks that are likely to miss this one when it closes.
func (g *Group) concernedByClose() []int {
	var linked []int
	for l := range g.peers {
		if l.IsUsed() {
			linked = append(linked, l.Peer)
		}
	}
	return g.watcher.RanksToAsk(linked)
}

// shutDown ends the Endpoint, and says what it could not deliver. It is called once, without the lock.
func (e *Endpoint) shutDown() *fault.Fault {
	e.stopStatus()
	e.closeTrace()
	ctx, cancel := context.WithTimeout(e.watch.Context, leaveWait)
	defer cancel()
	e.monitor.Leave(ctx)
	lost := e.links.Linger()

	e.cancel()
	e.links.Close()
	e.monitor.Close()
	e.workers.Wait()
	e.mu.Lock()
	defer e.mu.Unlock()
	e.spareOps, e.scratch = nil, nil
	return lost
}
