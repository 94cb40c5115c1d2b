package progress

import (
	"fmt"
	"slices"
	"time"

	"github.com/lbcomm/lbcomm/internal/core/link"
	"github.com/lbcomm/lbcomm/internal/core/watch"
	"github.com/lbcomm/lbcomm/internal/core/watch/diagnosis"
	"github.com/lbcomm/lbcomm/internal/core/watch/health"
	"github.com/lbcomm/lbcomm/internal/fault"
)

// checkStall asks world ranks why calls have stalled, and acts on the answers. The
// calls are one collective, or messages.
func (g *Group) checkStall(check *watch.StallCheck, stalled []*op, ranks []int) {
	if g.halted { // since the check was requested
		return
	}
	e, seq, warn := g.e, stalled[0].seq, g.dueWarning(stalled)
	since := slices.MaxFunc(stalled, byAge).notes.Since
	var cutOff []*peer
	for l, p := range g.peers {
		if l.Err() != nil {
			cutOff = append(cutOff, p)
		}
	}
	check.Begin()
	e.workers.Go(func() {
		reports := g.watcher.Survey(health.Question{Seq: seq}, ranks)
		suspects := g.watcher.Suspects(seq, reports)
		e.mu.Lock()
		g.learn(seq, reports, cutOff)
		waiting := check.End(suspects, since) && !g.halted
		e.mu.Unlock()
		if waiting && warn != nil {
			warn(suspects) // without the lock, since a logger can block
		}
	})
}

func byAge(a, b *op) int { return a.notes.Since.Compare(b.notes.Since) }

// dueWarning returns the warning that is due for stalled calls, or nil. No call has
// two, and those that fall due together share that of the oldest.
func (g *Group) dueWarning(stalled []*op) func([]diagnosis.Suspect) {
	var due []*op
	for _, o := range stalled {
		if o.notes.TakeWarning(g.e.watch.WarnAfter) {
			due = append(due, o)
		}
	}
	if due == nil {
		return nil
	}
	o := slices.MinFunc(due, byAge)
	what, waited, awaited := o.describe(), time.Since(o.notes.Since), g.Members
	if !o.Verb.Collective() {
		awaited = g.awaitedBy(o)
	}
	return func(suspects []diagnosis.Suspect) { g.watcher.Warn(what, watch.Among(suspects, awaited), waited) }
}

// learn acts on reports. cutOff are the peers whose links were dead before the
// question was put: a rank announces its leaving first, so if it answers, they broke.
func (g *Group) learn(seq uint64, reports []diagnosis.Report, cutOff []*peer) {
	mine := g.recall(seq)
	for _, r := range reports {
		if g.halted {
			break
		}
		p := g.peerAt(slices.Index(g.Members, r.Rank))
		switch {
		case r.Closed:
			if !p.closed {
				g.e.checks.Refill()
			}
			p.closed, p.closedAfter = true, r.Frames
		case r.Presence == diagnosis.Present && slices.Contains(cutOff, p):
			p.broken = brokenLink(g.e.job.Rank, p.Link, r.Broken)
		case mine != nil && r.Call != nil && r.Call.Signature != mine.Signature:
			g.reportMismatch(seq, r.Rank)
		}
	}
	if g.halted {
		g.e.checks.Refill()
	}
}

// brokenLink gives both ends' accounts, since one of them only saw the other hang up.
func brokenLink(me int, l *link.Link, theirs string) *fault.Fault {
	text := fmt.Sprintf("the link between ranks %d and %d broke: on rank %[1]d, %[3]v", me, l.Peer, l.Err())
	if theirs != "" {
		text += fmt.Sprintf("; on rank %d, %s", l.Peer, theirs)
	}
	return fault.New(fault.PeerLost, []int{me, l.Peer}, "%s", text)
}
