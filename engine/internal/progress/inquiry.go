package progress

import (
	"context"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/engine/internal/diagnosis"
	"github.com/lbcomm/lbcomm/engine/internal/fault"
	"github.com/lbcomm/lbcomm/engine/internal/health"
)

const (
	// answerWait is how long a rank has to answer before it counts as silent.
	answerWait = 400 * time.Millisecond
	// verdictWait is how long the verdict on a mismatch waits for ranks that have
	// not reached the call, since it takes them to know who the minority is.
	verdictWait = 700 * time.Millisecond
	// In a group up to askAllUpTo a rank that waits asks all the others. In a
	// larger one it asks the rank that it waits for, which passes on what it knows.
	askAllUpTo = 16
)

// An inquiry is a waiting rank comparing notes with its peers. That finds the
// mismatches that no frame reveals, the ranks that have closed, and who is late.
type inquiry struct {
	running  bool
	next     time.Time
	warned   bool
	suspects []diagnosis.Suspect
}

func (q *inquiry) due(now time.Time) bool { return !q.running && !now.Before(q.next) }

// rest forgets a wait that has ended.
func (q *inquiry) rest() { *q = inquiry{running: q.running} }

// witnesses returns the ranks to ask about a call that waits on a stream, if any.
func (g *Group) witnesses(blockedOn *stream) (ranks []int) {
	switch {
	case len(g.Members) <= askAllUpTo:
		ranks = slices.Delete(g.everyone(), g.Rank, g.Rank+1)
	case blockedOn != nil:
		ranks = []int{blockedOn.rank}
	}
	return ranks
}

func (g *Group) everyone() []int {
	ranks := make([]int, len(g.Members))
	for i := range ranks {
		ranks[i] = i
	}
	return ranks
}

// survey asks world ranks about call seq, all at once, without the lock. The
// reports are in ascending order of rank.
func (g *Group) survey(seq uint64, ranks []int) []diagnosis.Report {
	ctx, cancel := context.WithTimeout(g.e.ctx, answerWait)
	defer cancel()
	reports := make([]diagnosis.Report, len(ranks))
	var questions sync.WaitGroup
	for i, rank := range slices.Sorted(slices.Values(ranks)) {
		questions.Go(func() { reports[i] = g.e.monitor.Ask(ctx, rank, health.Question{Comm: g.id, Seq: seq}).Report })
	}
	questions.Wait()
	return reports
}

// adopt takes over a failure that another rank knows of.
func (g *Group) adopt(reports []diagnosis.Report) {
	for _, r := range reports {
		if r.Fault != nil {
			g.condemn(r.Fault)
		}
	}
}

// inquire asks the group's given ranks why o has stalled, and acts on the answers.
func (g *Group) inquire(q *inquiry, o *op, ranks []int) {
	e, seq, since, what := g.e, o.seq, o.since, o.describe()
	var cutOff []*stream
	for _, s := range g.streams {
		if s.link.state == dead {
			cutOff = append(cutOff, s)
		}
	}
	q.running = true
	e.workers.Go(func() {
		reports := g.survey(seq, g.worldRanks(ranks))
		e.mu.Lock()
		waited := time.Since(since)
		q.running, q.next = false, time.Now().Add(min(waited/2, time.Second))
		q.suspects = diagnosis.Suspects(seq, reports)
		g.learn(seq, reports, cutOff)
		_, why := diagnosis.Accuse(q.suspects)
		warn := e.WarnAfter > 0 && waited >= e.WarnAfter && !q.warned && !g.halted
		q.warned = q.warned || warn
		e.mu.Unlock()
		if warn {
			if why != "" {
				why = ": " + why
			}
			e.Logger.Warn(what+" is still waiting"+why, zap.Duration("waited", waited.Round(tick)))
		}
	})
}

// learn acts on reports. cutOff are the streams whose links were dead before the
// question was put: a rank announces its leaving first, so if it answers, they broke.
func (g *Group) learn(seq uint64, reports []diagnosis.Report, cutOff []*stream) {
	if g.adopt(reports); g.halted {
		return
	}
	mine := g.recall(seq)
	for _, r := range reports {
		s := g.streamTo(slices.Index(g.Members, r.Rank))
		switch {
		case r.Closed:
			s.closed, s.closedAfter = true, r.Frames
		case r.Presence == diagnosis.Present && slices.Contains(cutOff, s):
			s.broken = true
		case mine != nil && r.Call != nil && r.Call.Signature != mine.Signature:
			g.investigate(seq, s)
		}
	}
}

// investigate halts the group because this rank and s's peer disagree on call
// seq, and fails it once it knows how each rank made that call.
func (g *Group) investigate(seq uint64, s *stream) {
	if g.halted {
		return
	}
	g.halt()
	e, name := g.e, "collective"
	if mine := g.recall(seq); mine != nil {
		name = mine.Operation()
	}
	verdict := fault.New(fault.Mismatch, []int{e.job.Rank, s.link.peer},
		"ranks %d and %d did not make the same call", e.job.Rank, s.link.peer).In(name, seq)
	// Many ranks may notice at once. In a large group they take turns, so that
	// most hear the verdict before they have asked everyone for it.
	pause := time.Millisecond + time.Duration(g.Rank/askAllUpTo)*verdictWait/time.Duration(len(g.Members)/askAllUpTo+1)
	e.workers.Go(func() {
		var reports []diagnosis.Report
		for deadline := time.Now().Add(verdictWait); g.undecidedAfter(pause); pause = 10 * time.Millisecond {
			if reports = g.survey(seq, g.Members); conclusive(reports) || time.Now().After(deadline) {
				break
			}
		}
		if found := diagnosis.Mismatch(seq, reports); found != nil {
			verdict = found
		}
		g.decide(reports, verdict)
	})
}

// undecidedAfter waits, without the lock, and reports whether the group is still
// without a fault.
func (g *Group) undecidedAfter(pause time.Duration) bool {
	select {
	case <-time.After(pause):
	case <-g.e.ctx.Done():
	}
	return g.Err() == nil
}

// conclusive reports whether asking again would tell no more.
func conclusive(reports []diagnosis.Report) bool {
	return slices.ContainsFunc(reports, func(r diagnosis.Report) bool { return r.Fault != nil }) ||
		!slices.ContainsFunc(reports, func(r diagnosis.Report) bool {
			return r.Presence == diagnosis.Present && (!r.Entered || r.Waiting && r.Call != nil && r.Call.Site == "")
		})
}

// decide fails the group with an earlier fault from the reports, or else with f.
// It takes the lock.
func (g *Group) decide(reports []diagnosis.Report, f *fault.Fault) {
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	g.adopt(reports)
	g.condemn(f)
}

// establishTimeout halts the group, and fails it once it knows who kept o waiting.
func (g *Group) establishTimeout(o *op, why string) {
	if g.halted {
		return
	}
	g.halt()
	name, seq := o.Operation(), o.seq
	stuck, blockedOn := g.calls.front().seq, g.running().blockedOn
	awaited := g.self()
	if blockedOn != nil {
		awaited = []int{blockedOn.link.peer}
	}
	ranks := append(g.worldRanks(g.witnesses(blockedOn)), g.e.job.Rank)
	g.e.workers.Go(func() {
		reports := g.survey(stuck, ranks)
		verdict := diagnosis.Mismatch(stuck, reports)
		if verdict == nil {
			verdict = timeout(why, diagnosis.Suspects(stuck, reports), awaited).In(name, seq)
		}
		g.decide(reports, verdict)
	})
}
