package progress

import (
	"slices"

	"github.com/lbcomm/lbcomm/engine/internal/schedule"
	"github.com/lbcomm/lbcomm/engine/internal/sys"
	"github.com/lbcomm/lbcomm/internal/trace"
)

// Where ranks outnumber cores, a small call costs its switches between them. When all
// of a node's ranks send to each other, one that has sent waits for the same ranks as
// the rest, and handing it the core is a switch for nothing. So a rank polls
// before it yields, unless it waits for one that shares its core.

const (
	// A call makes so many yields and polls in lockstep, and then waits as any other.
	lockstepYields, lockstepPolls = 8, 200
	// locateEvery is how many such calls pass before a rank asks again where it runs.
	locateEvery = 16
)

// isNode reports whether a group is the processes that share memory with this one.
func (e *Endpoint) isNode(m *Membership) bool {
	if m.TCPOnly || e.pace.sharesProcess || slices.ContainsFunc(m.Members, func(rank int) bool { return !e.SharesMemory(rank) }) {
		return false
	}
	neighbours := 0
	for rank := range e.job.Peers {
		if e.SharesMemory(rank) {
			neighbours++
		}
	}
	return neighbours == len(m.Members)
}

// retryInLockstep is retryCollective on a crowded core. It keeps the lock while it
// yields, so it is only for a rank that has nothing else to do.
func (g *Group) retryInLockstep(o *op) bool {
	e := g.e
	if !g.isNode || !o.plan.mutual || !g.isSmall(o) || e.waiters.Load() > 0 {
		return false
	}
	e.locate()
	for yields, polls := lockstepYields, lockstepPolls; o.pass == 0 && !g.halted; {
		switch {
		case polls > 0 && !o.needsOwnCore():
			for polls--; polls > 0 && !o.blockedOn.link.expect(); polls-- {
			}
		case yields > 0:
			now := trace.Now()
			if yields--; e.pace.isShy(now) {
				return false
			}
			g.endHead(o, now)
			o.waited += e.pace.yield(now, sys.Yield)
		default:
			return false
		}
		if g.execute(o) {
			return true
		}
	}
	return false
}

// locate tells the rank's neighbours now and then where it runs.
func (e *Endpoint) locate() {
	if e.locatedFor--; e.locatedFor >= 0 {
		return
	}
	e.locatedFor = locateEvery
	processor := sys.Processor()
	for _, l := range e.open {
		if l.shm != nil {
			l.shm.RunsOn(processor)
		}
	}
}

// needsOwnCore reports whether o lacks a frame from a rank that may be waiting for
// this core. So it does if it lacks room for one, which no poll would find.
func (o *op) needsOwnCore() bool {
	if o.step < len(o.plan.moves) && o.plan.moves[o.step].action == schedule.Send {
		return true
	}
	for i := o.step; i < len(o.plan.moves); i++ {
		m := &o.plan.moves[i]
		if m.peer == nil || m.action == schedule.Send || m.peer.early.len() > 0 {
			continue
		}
		if l := m.peer.link; l.state != up || l.shm == nil || !l.shm.Apart() && l.Peek() == nil {
			return true
		}
	}
	return false
}
