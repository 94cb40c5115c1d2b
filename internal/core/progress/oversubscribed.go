package progress

import (
	"slices"

	"github.com/lbcomm/lbcomm/internal/core/meter/trace"
	"github.com/lbcomm/lbcomm/internal/core/schedule"
)

// Where ranks outnumber cores, a small call costs its switches between them. When all
// of a node's ranks send to each other, one that has sent waits for the same ranks as
// the rest, and handing it the core is a switch for nothing. So a rank polls
// before it yields, unless it waits for one that shares its core.

// A call makes so many yields and polls in this way, and then waits as any other.
const oversubscribedYields, oversubscribedPolls = 8, 200

// isNode reports whether a group is the processes that share memory with this one. It needs no lock.
func (e *Endpoint) isNode(m *Membership) bool {
	if m.TCPOnly || e.backoff.SharesProcess() || slices.ContainsFunc(m.Members, func(rank int) bool { return !e.links.SharesMemory(rank) }) {
		return false
	}
	neighbours := 0
	for rank := range e.job.Peers {
		if e.links.SharesMemory(rank) {
			neighbours++
		}
	}
	return neighbours == len(m.Members)
}

// spinOversubscribed is spinOnStep on a core that others want. It keeps the lock while it
// yields, so it is only for a rank that has nothing else to do.
func (g *Group) spinOversubscribed(o *op) {
	e := g.e
	if !g.isNode || !o.entry.Plan.mutual || !o.isSmall() || e.polling > 0 || e.hasOtherWork(g) {
		return
	}
	e.links.Locate()
	for yields, polls := oversubscribedYields, oversubscribedPolls; o.isInFirstPass(); g.advanceCalls() {
		if polls > 0 && !o.needsOwnCore() {
			for polls--; polls > 0 && !o.blockedOn.Link.Expect(); polls-- {
			}
			continue
		}
		now := trace.Now()
		if yields == 0 || !e.backoff.MayYield(now) {
			return
		}
		yields--
		g.meter.EndHead(&o.timing, o.Verb, now)
		o.timing.Waited += e.backoff.YieldCore(now)
	}
}

func (e *Endpoint) hasOtherWork(g *Group) bool {
	return len(e.runnable) > 1 || len(e.runnable) == 1 && !g.isRunnable
}

// needsOwnCore reports whether o lacks a frame from a rank that may be waiting for
// this core. It also does if o is waiting to send, since polling for frames cannot find room.
func (o *op) needsOwnCore() bool {
	moves := o.entry.Plan.moves[o.step:]
	if len(moves) > 0 && moves[0].action == schedule.Send {
		return true
	}
	for i := range moves {
		if m := &moves[i]; m.peer != nil && m.action != schedule.Send && m.peer.early.Len() == 0 && m.peer.Link.MayNeedCore() {
			return true
		}
	}
	return false
}
