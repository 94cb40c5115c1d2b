package progress

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/engine/internal/diagnosis"
	"github.com/lbcomm/lbcomm/engine/internal/fault"
	"github.com/lbcomm/lbcomm/engine/internal/health"
)

// AnswerWait is how long a rank has to answer before it counts as silent. Only
// tests change it.
var AnswerWait = 400 * time.Millisecond

// In a group up to askAllUpTo a rank that waits asks all the others. In a larger
// one it asks the rank that it waits for, which passes on what it knows.
const askAllUpTo = 16

// An inquiry is a waiting rank comparing notes with its peers. That finds the
// mismatches that no frame reveals, the ranks that have closed, and who is late.
type inquiry struct {
	running  bool
	outdated bool // the wait that it runs for has ended
	next     time.Time
	suspects []diagnosis.Suspect
}

func (q *inquiry) due(now time.Time) bool { return !q.running && !now.Before(q.next) }

// rest forgets a wait that has ended.
func (q *inquiry) rest() { *q = inquiry{running: q.running, outdated: q.running} }

// witnesses returns the world ranks to ask about a call that waits on a stream, if any.
func (g *Group) witnesses(blockedOn *stream) []int {
	switch {
	case len(g.Members) <= askAllUpTo:
		return g.others()
	case blockedOn != nil:
		return []int{blockedOn.link.peer}
	default:
		return nil
	}
}

func (g *Group) others() []int { return slices.Concat(g.Members[:g.Rank], g.Members[g.Rank+1:]) }

// survey puts a question on the group to world ranks, all at once, and takes over
// any failure that they know of. It is called without the lock. The reports are
// in ascending order of rank.
func (g *Group) survey(q health.Question, ranks []int) []diagnosis.Report {
	ctx, cancel := context.WithTimeout(g.e.ctx, AnswerWait)
	defer cancel()
	q.Comm = g.id
	reports := make([]diagnosis.Report, len(ranks))
	var questions sync.WaitGroup
	for i, rank := range slices.Sorted(slices.Values(ranks)) {
		q := q
		if q.Seq == 0 {
			q.Context = g.contextAt(rank)
		}
		questions.Go(func() {
			if reports[i] = g.e.monitor.Ask(ctx, rank, q).Report; reports[i].Fault != nil {
				g.adopt(reports[i].Fault)
			}
		})
	}
	questions.Wait()
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	for i := range reports {
		if r := &reports[i]; r.Presence == diagnosis.Departed {
			r.Call = g.testaments[r.Rank].recall(q.Seq)
		}
	}
	return reports
}

// adopt takes over a fault that another rank has reported. It takes the lock.
func (g *Group) adopt(f *fault.Fault) {
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	if g.deferred.fault == nil || g.halted {
		g.condemn(f)
	}
}

// suspects returns the ranks that keep call seq waiting, after asking those that
// keep them waiting in turn. It is called without the lock.
func (g *Group) suspects(seq uint64, reports []diagnosis.Report) []diagnosis.Suspect {
	diagnosis.Follow(reports, g.e.job.Rank, func(rank int) diagnosis.Report {
		return g.survey(health.Question{Seq: seq}, []int{rank})[0]
	})
	return diagnosis.Suspects(seq, reports)
}

// inquire asks world ranks why calls have stalled, and acts on the answers. The
// calls are one collective, or messages.
func (g *Group) inquire(q *inquiry, stalled []*op, ranks []int) {
	e, seq, warn := g.e, stalled[0].seq, g.overdue(stalled)
	since := slices.MaxFunc(stalled, byAge).since
	var cutOff []*stream
	for _, s := range g.streams {
		if s.link.state == dead {
			cutOff = append(cutOff, s)
		}
	}
	q.running, q.outdated = true, false
	e.workers.Go(func() {
		reports := g.survey(health.Question{Seq: seq}, ranks)
		suspects := g.suspects(seq, reports)
		e.mu.Lock()
		g.learn(seq, reports, cutOff)
		waiting := !q.outdated && !g.halted
		if q.running = false; waiting {
			q.suspects, q.next = suspects, time.Now().Add(min(time.Since(since)/2, time.Second))
		}
		e.mu.Unlock()
		if waiting && warn != nil {
			warn(suspects)
		}
	})
}

func byAge(a, b *op) int { return a.since.Compare(b.since) }

// overdue returns the warning that is due for stalled calls, or nil. No call has
// two, and those that fall due together share that of the oldest.
func (g *Group) overdue(stalled []*op) func([]diagnosis.Suspect) {
	var due []*op
	for _, o := range stalled {
		if limit := g.e.WarnAfter; limit > 0 && !o.warned && time.Since(o.since) >= limit {
			o.warned, due = true, append(due, o)
		}
	}
	if due == nil {
		return nil
	}
	o := slices.MinFunc(due, byAge)
	what, waited, awaited := o.describe(), time.Since(o.since), g.Members
	if !o.Verb.Collective() {
		awaited = g.awaitedBy(o)
	}
	return func(suspects []diagnosis.Suspect) { g.e.warn(what, among(suspects, awaited), waited) }
}

// warn is called without the lock, since a logger can block.
func (e *Endpoint) warn(call string, suspects []diagnosis.Suspect, waited time.Duration) {
	text := call + " is still waiting"
	if _, why := diagnosis.Accuse(suspects); why != "" {
		text += ": " + why
	}
	e.Logger.Warn(text, zap.Duration("waited", waited.Round(tick)))
}

// learn acts on reports. cutOff are the streams whose links were dead before the
// question was put: a rank announces its leaving first, so if it answers, they broke.
func (g *Group) learn(seq uint64, reports []diagnosis.Report, cutOff []*stream) {
	if g.halted {
		return
	}
	mine := g.recall(seq)
	for _, r := range reports {
		s := g.streamTo(slices.Index(g.Members, r.Rank))
		switch {
		case r.Closed:
			s.closed, s.closedAfter = true, r.Frames[s.link.purpose-forNearLink]
		case r.Presence == diagnosis.Present && slices.Contains(cutOff, s):
			s.broken = brokenLink(g.e.job.Rank, s.link, r.Broken)
		case mine != nil && r.Call != nil && r.Call.Signature != mine.Signature:
			g.investigate(seq, s)
		}
	}
}

// brokenLink gives both ends' accounts, since one of them only saw the other hang up.
func brokenLink(me int, l *link, theirs string) *fault.Fault {
	text := fmt.Sprintf("the link between ranks %d and %d broke: on rank %[1]d, %[3]v", me, l.peer, l.err)
	if theirs != "" {
		text += fmt.Sprintf("; on rank %d, %s", l.peer, theirs)
	}
	return fault.New(fault.PeerLost, []int{me, l.peer}, "%s", text)
}
