package progress

import (
	"cmp"
	"slices"
	"time"

	"github.com/lbcomm/lbcomm/engine/internal/fault"
)

// deferralLimit is how long calls may run on after the news of a failure. By
// then a rank that they wait for is not merely slow to answer.
func deferralLimit() time.Duration { return AnswerWait * 5 / 2 }

// A deferral is a failure that waits for calls in progress. News outruns data, so
// the rank that has failed or exited may have finished its part of them.
type deferral struct {
	fault    *fault.Fault // nil if there is none
	upTo     uint64       // the last collective that may still succeed
	deadline time.Time
}

// failure returns why the group takes no more calls, or nil.
func (g *Group) failure() *fault.Fault { return cmp.Or(g.fault, g.deferred.fault) }

// finished returns the number of the last collective that has ended.
func (g *Group) finished() uint64 {
	if o := g.calls.front(); o != nil {
		return o.seq - 1
	}
	return g.started
}

// hear fails the group with another rank's fault, once the collectives up to the
// given number have had their chance. The first fault stands.
func (g *Group) hear(f *fault.Fault, upTo uint64) {
	if g.fault != nil {
		return
	}
	if g.deferred.fault == nil {
		g.deferred = deferral{f, g.started, time.Now().Add(deferralLimit())}
	}
	g.deferred.upTo = min(g.deferred.upTo, upTo)
	g.advanceCalls()
	g.reviewDeferral()
	g.e.wake()
}

// reviewDeferral fails the group unless a call may still succeed. It tells the other
// ranks, so that none waits for a call that this one has not finished.
func (g *Group) reviewDeferral() {
	if g.deferred.fault == nil {
		return
	}
	if g.halted || time.Now().After(g.deferred.deadline) || !g.maySucceed() {
		g.condemn(g.deferred.fault)
	}
}

// maySucceed follows an attempt to advance the calls of a group with a deferral.
func (g *Group) maySucceed() bool {
	if o := g.calls.front(); o != nil && o.seq <= g.deferred.upTo {
		s := g.running().blockedOn
		return s == nil || !s.link.isSilent() || !g.e.isLost(s.link.peer)
	}
	return len(g.pending) > 0 && slices.ContainsFunc(g.e.open, g.leadsToLostMember)
}

func (g *Group) leadsToLostMember(l *link) bool {
	return g.e.isLost(l.peer) && slices.Contains(g.Members, l.peer)
}
