package progress

import (
	"context"
	"slices"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/core/watch"
	"github.com/lbcomm/lbcomm/internal/core/watch/diagnosis"
	"github.com/lbcomm/lbcomm/internal/fault"
)

// interrupt ends o because its context has, unless it has ended.
func (g *Group) interrupt(ctx context.Context, o *op) {
	if !o.done && !o.cancelling {
		g.endByContext(ctx, o)
	}
}

func (g *Group) endByContext(ctx context.Context, o *op) {
	if watch.IsPastDeadline(ctx) {
		g.expire(o, watch.DeadlinePassed)
	} else {
		g.abandon(o, watch.Interruption(ctx, g.e.job.Rank, watch.Cancelled))
	}
}

// abandon ends o early. That harms nobody if it is a message of which no other
// rank knows. Otherwise its peers would wait for ever, so the group fails.
func (g *Group) abandon(o *op, f *fault.Fault) {
	if o.Verb.Collective() || o.committed {
		g.fail(o.blame(f))
	} else {
		g.finishMessage(o, f)
	}
}

// expire ends a call whose time is up, and blames the ranks that kept it waiting.
func (g *Group) expire(o *op, why string) {
	if o.Verb.Collective() {
		g.expireCollective(o, why)
		return
	}
	if o.peer != nil {
		o.peer.Link.Suspect()
	}
	if o.Verb == call.Send && o.committed {
		name, other := o.Operation(), o.peer.Link.Peer
		g.haltAndDiagnose(func() *fault.Fault { return g.watcher.DiagnoseSendTimeout(why, other).In(name, 0) })
		return
	}
	awaited := g.awaitedBy(o)
	suspects := watch.Among(g.messageCheck.Suspects, awaited)
	f := watch.Timeout(why, suspects, awaited)
	if slices.ContainsFunc(suspects, func(s diagnosis.Suspect) bool { return s.Why == diagnosis.NotResponding }) {
		g.noteCause(o.blame(f))
	}
	g.abandon(o, f)
}

func (g *Group) expireCollective(o *op, why string) {
	switch {
	case g.halted:
	case !g.isConnected():
		name, seq := o.operation(), o.seq
		g.haltAndDiagnose(func() *fault.Fault { return g.watcher.DiagnoseAbsence(why).In(name, seq) })
	default:
		name, seq := o.operation(), o.seq
		stuck, awaited := g.calls.Front().seq, g.running().blockedOn.worldRanks()
		g.haltAndDiagnose(func() *fault.Fault { return g.watcher.DiagnoseTimeout(stuck, why, awaited).In(name, seq) })
	}
}

// Expire ends an exclusive call whose body has run out of time. It returns once the group has
// failed, and blamed the ranks that kept the call waiting.
func (s *Slot) Expire(why string) {
	g := s.group
	g.e.mu.Lock()
	g.expireCollective((*op)(s), why)
	g.e.mu.Unlock()
	<-g.alive.Done()
}

// haltAndDiagnose halts the group, and fails it once diagnose, which runs without the lock, has said why.
func (g *Group) haltAndDiagnose(diagnose func() *fault.Fault) {
	if !g.halted {
		g.halt()
		g.e.workers.Go(func() { g.lockAndFail(diagnose()) })
	}
}

// reportMismatch halts the group because this rank and another, of the world, disagree on call seq.
func (g *Group) reportMismatch(seq uint64, other int) {
	if !g.halted {
		g.halt()
		g.e.workers.Go(func() { g.watcher.ReportMismatch(seq, other) })
	}
}
