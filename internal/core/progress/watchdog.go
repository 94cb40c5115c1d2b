package progress

import (
	"cmp"
	"slices"
	"time"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/core/watch"
	"github.com/lbcomm/lbcomm/internal/fault"
)

// watchdog is what a group keeps for package watch.
type watchdog struct {
	watcher                 watch.Watcher
	recorder                watch.Recorder
	callCheck, messageCheck watch.StallCheck
	diagnosing              bool // this rank has been asked to diagnose a mismatch
}

// subject is a Group as a watch.Subject. Its methods take the lock.
type subject Group

func (s *subject) Adopt(f *fault.Fault) {
	s.e.mu.Lock()
	defer s.e.mu.Unlock()
	if g := (*Group)(s); g.deferred.fault == nil || g.halted {
		g.fail(f)
	}
}

func (s *subject) HasFailed() bool {
	s.e.mu.Lock()
	defer s.e.mu.Unlock()
	return (*Group)(s).failure() != nil
}

// inspect is the watchdog's round. It takes the lock.
func (e *Endpoint) inspect() {
	e.mu.Lock()
	defer e.mu.Unlock()
	moved := e.fullSweep()
	if moved && e.hasWork() {
		e.wake()
	}
	e.traceTraffic()
	now := time.Now()
	for _, g := range e.groups {
		g.reviewDeferral()
		if g.isWatched() {
			g.inspectCalls(now)
		}
		if g.isWatched() {
			g.inspectMessages(now)
		}
	}
	e.checks.Grant()
}

func (g *Group) isWatched() bool { return g.isConnected() && !g.halted && g.deferred.fault == nil }

// observe updates the notes on o, which has come as far as milestone. It returns
// whether o has stood still since the last round, and expires it if it is due.
func (g *Group) observe(o *op, milestone int, now time.Time) (stalled bool) {
	if !o.notes.Since.IsZero() {
		g.traceUnfinished(o)
	}
	o.hasExtras = true
	stalled = o.notes.Observe(milestone, now)
	if g.Timeout > 0 && now.Sub(o.notes.Since) >= g.Timeout {
		g.expire(o, watch.TimedOutAfter(g.Timeout))
		return false
	}
	return stalled
}

// strayStep finds a step that no call will ask for, since it has outlived its
// call or belongs to another than the one that runs.
func (g *Group) strayStep() (seq uint64, from *peer) {
	if g.early == 0 {
		return 0, nil
	}
	o, oldest := g.calls.Front(), g.ended+1
	for _, p := range g.peers {
		u := p.early.Front()
		if u == nil {
			continue
		}
		if seq := widen(u.Seq, oldest); seq < oldest || o != nil && seq == oldest && !o.exclusive && u.Sig != uint32(o.digest) {
			return seq, p
		}
	}
	return 0, nil
}

func (g *Group) inspectCalls(now time.Time) {
	if seq, p := g.strayStep(); p != nil {
		g.reportMismatch(seq, p.Link.Peer)
		return
	}
	o, running := g.calls.Front(), g.running()
	if o == nil || !g.observe(o, running.pass<<24+running.step, now) {
		g.callCheck.Reset()
		return
	}
	if rank, found := g.watcher.ClosedDissenter(o.seq, &o.Signature); found {
		g.reportMismatch(o.seq, rank)
		return
	}
	if p := running.blockedOn; p != nil {
		if f := p.unreachable(); f != nil {
			g.fail(o.blame(f))
			return
		}
	}
	if g.callCheck.IsDue(now) {
		g.e.checks.Request(&g.callCheck, o.notes.Since, func() {
			g.checkStall(&g.callCheck, []*op{o}, g.watcher.RanksToAsk(running.blockedOn.worldRanks()))
		})
	}
}

func (g *Group) inspectMessages(now time.Time) {
	var stalled []*op
	for i := len(g.pending) - 1; i >= 0 && !g.halted; i-- {
		o := g.pending[i]
		if !g.observe(o, len(o.data), now) {
			continue
		}
		if f := g.noPartnerLeft(o); f != nil {
			g.abandonAlone(o, f)
		} else {
			stalled = append(stalled, o)
		}
	}
	if stalled == nil || g.halted {
		g.messageCheck.Reset()
		return
	}
	if g.messageCheck.IsDue(now) {
		g.e.checks.Request(&g.messageCheck, slices.MaxFunc(stalled, byAge).notes.Since, func() {
			g.checkStall(&g.messageCheck, stalled, g.peersOf(stalled))
		})
	}
}

// peersOf returns the world ranks to ask about messages.
func (g *Group) peersOf(messages []*op) (ranks []int) {
	if slices.ContainsFunc(messages, func(o *op) bool { return o.peer == nil }) {
		ranks = g.possibleSenders(watch.AskAllUpTo)
	}
	for _, o := range messages {
		ranks = append(ranks, o.peer.worldRanks()...)
	}
	slices.Sort(ranks)
	return slices.Compact(ranks)
}

// possibleSenders returns up to limit other world ranks that may still send.
// Each rank starts after itself, so that not all ask the same few.
func (g *Group) possibleSenders(limit int) (ranks []int) {
	for i := 1; i < len(g.Members) && len(ranks) < limit; i++ {
		if p := g.peerAt((g.Rank + i) % len(g.Members)); p.unreachable() == nil {
			ranks = append(ranks, p.Link.Peer)
		}
	}
	return ranks
}

// awaitedBy returns the world ranks that could end a message, or none where a
// receive from any source has too many to name.
func (g *Group) awaitedBy(o *op) []int {
	if o.Root != call.AnySource {
		return []int{g.Members[o.Root]}
	}
	if o.peer != nil {
		return o.peer.worldRanks()
	}
	if ranks := g.possibleSenders(watch.AskAllUpTo); len(ranks) < watch.AskAllUpTo {
		return ranks
	}
	return nil
}

// noPartnerLeft returns a fault if no rank is left that could end a message.
func (g *Group) noPartnerLeft(o *op) *fault.Fault {
	if o.peer != nil {
		return o.peer.unreachable()
	}
	if len(g.Members) == 1 || g.possibleSenders(1) != nil {
		return nil
	}
	var first *fault.Fault
	others := g.watcher.Others()
	for _, rank := range others {
		first = cmp.Or(first, g.e.monitor.ClosingCause(rank, g.ID()))
	}
	return fault.New(fault.PeerLost, others, "every other rank has closed").After(first)
}

// abandonAlone ends a message whose peer has closed. The rest of the group may
// need nothing from that peer, so it goes on.
func (g *Group) abandonAlone(o *op, f *fault.Fault) {
	if o.committed {
		if o.peer.broken != nil {
			g.fail(o.blame(f))
			return
		}
		o.peer.dropTransfers()
	}
	g.finishMessage(o, f)
}
