package progress

import (
	"cmp"
	"time"

	"github.com/lbcomm/lbcomm/engine/internal/diagnosis"
	"github.com/lbcomm/lbcomm/engine/internal/fault"
	"github.com/lbcomm/lbcomm/engine/internal/health"
)

// VerdictWait is how long the verdict on a mismatch waits for ranks that have
// not reached the call, since it takes them to know who the minority is.
// Only tests change it.
var VerdictWait = 700 * time.Millisecond

// investigate halts the group because this rank and s's peer disagree on call
// seq. Many ranks may notice at once, and the verdict takes a word with every
// member, so all leave it to the first member that answers.
func (g *Group) investigate(seq uint64, s *stream) {
	if g.halted {
		return
	}
	g.halt()
	dispute := health.Question{Seq: seq, Disputed: []int{g.e.job.Rank, s.link.peer}}
	g.e.workers.Go(func() {
		for judges, pause := g.Members, time.Duration(0); len(judges) > 0 && g.undecidedAfter(pause); {
			if pause = tick; g.survey(dispute, judges[:1])[0].Presence != diagnosis.Present {
				judges, pause = judges[1:], 0
			}
		}
	})
}

// judge fails the group once it knows how each rank made call seq. The group
// runs on meanwhile, since this rank may have yet to reach that call.
func (g *Group) judge(seq uint64, disputed []int) {
	if g.judging || g.fault != nil {
		return
	}
	g.judging = true
	g.e.workers.Go(func() {
		var reports []diagnosis.Report
		deadline := time.Now().Add(VerdictWait)
		for ranks, pause := g.Members, time.Millisecond; ranks != nil && g.undecidedAfter(pause); pause = 10 * time.Millisecond {
			before := diagnosis.CountSilent(reports)
			reports = diagnosis.Merge(reports, g.survey(health.Question{Seq: seq}, ranks))
			if diagnosis.CountSilent(reports) < before { // they are slow, not frozen
				deadline = time.Now().Add(VerdictWait)
			}
			if ranks = diagnosis.Unsettled(reports); time.Now().After(deadline) {
				break
			}
		}
		g.decide(cmp.Or(diagnosis.Mismatch(seq, reports), diagnosis.Dispute(seq, disputed, reports)))
	})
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
	ranks := append(g.witnesses(blockedOn), g.e.job.Rank)
	g.e.workers.Go(func() {
		// In a large group, word of the culprit may not have come this far, or be stale.
		var reports []diagnosis.Report
		for ; ranks != nil && g.undecidedAfter(0); ranks = diagnosis.Leads(stuck, reports) {
			reports = diagnosis.Merge(reports, g.survey(health.Question{Seq: stuck}, ranks))
		}
		suspects := g.suspects(stuck, reports)
		g.decide(cmp.Or(diagnosis.Mismatch(stuck, reports), timeout(why, suspects, awaited).In(name, seq)))
	})
}

// establishSendTimeout is establishTimeout for a send that its peer knows of.
func (g *Group) establishSendTimeout(o *op, why string) {
	if g.halted {
		return
	}
	g.halt()
	name, awaited := o.Operation(), []int{o.stream.link.peer}
	g.e.workers.Go(func() {
		suspects := g.suspects(0, g.survey(health.Question{}, awaited))
		g.decide(timeout(why, suspects, awaited).In(name, 0))
	})
}

// undecidedAfter waits, without the lock, and reports whether the group is still
// without a fault.
func (g *Group) undecidedAfter(pause time.Duration) bool {
	select {
	case <-time.After(pause):
	case <-g.e.ctx.Done():
	}
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	return g.failure() == nil
}

// decide is condemn for those that do not hold the lock.
func (g *Group) decide(f *fault.Fault) {
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	g.condemn(f)
}
