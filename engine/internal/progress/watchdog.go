package progress

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/lbcomm/lbcomm/engine/internal/diagnosis"
	"github.com/lbcomm/lbcomm/engine/internal/fault"
	"github.com/lbcomm/lbcomm/internal/call"
)

// tick is how often the watchdog looks. Calls set no timer, so
// a timeout fires up to two ticks late.
const tick = 100 * time.Millisecond

// inspect is the watchdog's round. It takes the lock.
func (e *Endpoint) inspect() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.moved = false
	e.drain()
	e.advance()
	e.traceTraffic()
	now := time.Now()
	for _, g := range e.groups {
		if g.deferred.fault != nil {
			g.reviewDeferral()
			continue
		}
		if g.byRank != nil && !g.halted {
			g.inspectCalls(now)
		}
		if g.byRank != nil && !g.halted {
			g.inspectMessages(now)
		}
	}
	if e.moved && e.hasWork() {
		e.wake()
	}
}

// watch updates the notes on o, which has come as far as milestone. It returns
// whether o has stood still since the last round, and expires it if it is due.
func (g *Group) watch(o *op, milestone int, now time.Time) (stalled bool) {
	if o.since.IsZero() {
		o.since, o.stalledSince = now, now
	} else {
		g.traceUnfinished(o)
	}
	if milestone != o.milestone {
		o.milestone, o.stalledSince = milestone, now
	}
	if g.Timeout > 0 && now.Sub(o.since) >= g.Timeout {
		g.expire(o, g.timedOut())
		return false
	}
	return o.stalledSince.Before(now)
}

// running returns the collective that is taking steps, or the composed call
// between two of its own.
func (g *Group) running() *op {
	if g.inner != nil {
		return g.inner
	}
	return g.calls.front()
}

// strayFrame finds a step that no call will ask for, since it has outlived its
// call or belongs to another than the one that runs.
func (g *Group) strayFrame() (seq uint64, from *stream) {
	o, oldest := g.calls.front(), g.started+1
	if o != nil {
		oldest = o.seq
	}
	for _, s := range g.streams {
		if p := s.early.front(); p != nil {
			if seq := widen(p.Seq, oldest); seq < oldest || o != nil && seq == oldest && !o.composed && p.Sig != uint32(o.hash) {
				return seq, s
			}
		}
	}
	return 0, nil
}

func (g *Group) inspectCalls(now time.Time) {
	if seq, s := g.strayFrame(); s != nil {
		g.investigate(seq, s)
		return
	}
	o, running := g.calls.front(), g.running()
	if o == nil || !g.watch(o, running.pass<<24+running.step, now) {
		g.callInquiry.rest()
		return
	}
	if s := g.dissenter(o); s != nil {
		g.investigate(o.seq, s)
		return
	}
	if s := running.blockedOn; s != nil {
		if f := s.unreachable(); f != nil {
			g.condemn(f.In(o.Operation(), o.seq))
			return
		}
	}
	if g.callInquiry.due(now) {
		g.inquire(&g.callInquiry, []*op{o}, g.witnesses(running.blockedOn))
	}
}

func (g *Group) inspectMessages(now time.Time) {
	var stalled []*op
	for i := len(g.pending) - 1; i >= 0 && !g.halted; i-- {
		o := g.pending[i]
		if !g.watch(o, len(o.data), now) {
			continue
		}
		if f := g.hopeless(o); f != nil {
			g.abandonAlone(o, f)
		} else {
			stalled = append(stalled, o)
		}
	}
	if stalled == nil || g.halted {
		g.messageInquiry.rest()
		return
	}
	if !g.messageInquiry.due(now) {
		return
	}
	var ranks []int
	if slices.ContainsFunc(stalled, func(o *op) bool { return o.stream == nil }) {
		ranks = g.possibleSenders(askAllUpTo)
	}
	for _, o := range stalled {
		if o.stream != nil {
			ranks = append(ranks, o.stream.link.peer)
		}
	}
	slices.Sort(ranks)
	g.inquire(&g.messageInquiry, stalled, slices.Compact(ranks))
}

// possibleSenders returns up to limit other world ranks that may still send.
// Each rank starts after itself, so that not all ask the same few.
func (g *Group) possibleSenders(limit int) (ranks []int) {
	for i := 1; i < len(g.Members) && len(ranks) < limit; i++ {
		if s := g.streamTo((g.Rank + i) % len(g.Members)); s.unreachable() == nil {
			ranks = append(ranks, s.link.peer)
		}
	}
	return ranks
}

// awaitedBy returns the world ranks that could end a message, or none where a
// receive from any source has too many to name.
func (g *Group) awaitedBy(o *op) []int {
	if o.stream != nil {
		return []int{o.stream.link.peer}
	}
	if ranks := g.possibleSenders(askAllUpTo); len(ranks) < askAllUpTo {
		return ranks
	}
	return nil
}

// hopeless returns a fault if no rank is left that could end a message.
func (g *Group) hopeless(o *op) *fault.Fault {
	switch {
	case o.stream != nil:
		return o.stream.unreachable()
	case len(g.Members) > 1 && g.possibleSenders(1) == nil:
		var first *fault.Fault
		for _, rank := range g.others() {
			first = cmp.Or(first, g.e.monitor.ClosingCause(rank, g.id))
		}
		return fault.New(fault.PeerLost, g.others(), "every other rank has closed").After(first)
	default:
		return nil
	}
}

// abandonAlone ends a message whose peer has closed. The rest of the group may
// need nothing from that peer, so it goes on.
func (g *Group) abandonAlone(o *op, f *fault.Fault) {
	if s := o.stream; !g.withdraw(o) {
		if s.broken != nil {
			g.condemn(f.In(o.Operation(), 0))
			return
		}
		if s.offered[o.offer] == o {
			delete(s.offered, o.offer)
		}
		s.streaming.remove(o)
		s.accepting.remove(o)
		s.filling.remove(o)
	}
	g.finish(o, f)
}

// unreachable returns a fault if nothing more can come of the stream.
func (s *stream) unreachable() *fault.Fault {
	g, l := s.group, s.link
	switch {
	case s.broken != nil:
		return s.broken
	case s.closed && (l.received >= s.closedAfter || l.state == dead):
		return g.departure(l.peer, "has closed the communicator")
	case l.isSilent() && g.e.hasGone(l.peer):
		return g.departure(l.peer, "has left the job")
	default:
		return nil
	}
}

const deadlinePassed = "the context's deadline passed"

func (g *Group) timedOut() string { return fmt.Sprintf("timed out after %v", g.Timeout) }

// expire ends a call whose time is up, with the ranks that kept it waiting.
func (g *Group) expire(o *op, why string) {
	if o.Verb.Collective() {
		g.establishTimeout(o, why)
		return
	}
	if o.stream != nil {
		o.stream.link.doubt()
	}
	if o.Verb == call.Send && o.committed {
		g.establishSendTimeout(o, why)
		return
	}
	awaited := g.awaitedBy(o)
	suspects := among(g.messageInquiry.suspects, awaited)
	f := timeout(why, suspects, awaited)
	if slices.ContainsFunc(suspects, func(s diagnosis.Suspect) bool { return s.Why == diagnosis.NotResponding }) {
		g.noteCause(f.In(o.Operation(), 0))
	}
	g.abandon(o, f)
}

// among returns the suspects that are one of the ranks.
func among(suspects []diagnosis.Suspect, ranks []int) []diagnosis.Suspect {
	return slices.DeleteFunc(slices.Clone(suspects), func(s diagnosis.Suspect) bool { return !slices.Contains(ranks, s.Rank) })
}

// timeout blames the suspects or, if there are none, the ranks that were awaited.
func timeout(why string, suspects []diagnosis.Suspect, awaited []int) *fault.Fault {
	if ranks, accusation := diagnosis.Accuse(suspects); ranks != nil {
		return fault.New(fault.TimedOut, ranks, "%s: %s", why, accusation)
	}
	if awaited == nil {
		return fault.New(fault.TimedOut, nil, "%s", why)
	}
	slices.Sort(awaited)
	return fault.New(fault.TimedOut, awaited, "%s while waiting for %s", why, fault.RankList(awaited))
}
