package progress

import (
	"slices"
	"time"

	"github.com/lbcomm/lbcomm/internal/core/link"
	"github.com/lbcomm/lbcomm/internal/fault"
)

// A deferral is a failure that waits for calls in progress. News outruns data, so
// the rank that has failed or exited may have finished its part of them.
type deferral struct {
	fault    *fault.Fault // nil if there is none
	upTo     uint64       // the last collective that may still succeed
	deadline time.Time
}

// deferFailure fails the group with another rank's fault, once the collectives up to the
// given number have had their chance. The first fault stands.
func (g *Group) deferFailure(f *fault.Fault, upTo uint64) {
	if g.fault != nil {
		return
	}
	if g.deferred.fault == nil {
		// The calls get longer than a rank has to answer, so only a frozen peer makes them miss the deadline.
		g.deferred = deferral{f, g.started, time.Now().Add(g.e.watch.Patience.Answer * 5 / 2)}
	}
	g.deferred.upTo = min(g.deferred.upTo, upTo)
	g.advanceCalls()
	g.reviewDeferral()
	g.makeRunnable()
	g.e.wake()
}

// reviewDeferral fails the group unless a call may still succeed. It tells the other
// ranks, so that none waits for a call that this one has not finished.
func (g *Group) reviewDeferral() {
	if g.deferred.fault == nil {
		return
	}
	if g.halted || time.Now().After(g.deferred.deadline) || !g.maySucceed() {
		g.fail(g.deferred.fault)
	}
}

// maySucceed follows an attempt to advance the calls of a group with a deferral.
func (g *Group) maySucceed() bool {
	if o := g.calls.Front(); o != nil && o.seq <= g.deferred.upTo {
		p := g.running().blockedOn
		return p == nil || !p.Link.IsSilent() || !g.e.isLost(p.Link.Peer)
	}
	return len(g.pending) > 0 && slices.ContainsFunc(g.e.links.Open(), g.leadsToLostMember)
}

func (g *Group) leadsToLostMember(l *link.Link) bool {
	return g.e.isLost(l.Peer) && slices.Contains(g.Members, l.Peer)
}
