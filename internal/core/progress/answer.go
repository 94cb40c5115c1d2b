package progress

import (
	"cmp"
	"slices"
	"strings"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/core/watch/diagnosis"
	"github.com/lbcomm/lbcomm/internal/core/watch/health"
	"github.com/lbcomm/lbcomm/internal/fault"
)

// healthHandler is an Endpoint as a health.Handler. Its methods take the lock.
type healthHandler Endpoint

func (h *healthHandler) Failed(comm uint64, f *fault.Fault) {
	if comm == healedID {
		h.noteHealed()
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if g := h.groupsByID[comm]; g != nil {
		g.deferFailure(f, f.Finished)
	}
}

func (h *healthHandler) Lost(loss *health.Loss) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lost = append(h.lost, loss)
	for _, g := range h.groups {
		g.noteLost(loss)
	}
}

func (h *healthHandler) Answer(from int, q *health.Question) health.Answer {
	e := (*Endpoint)(h)
	e.mu.Lock()
	defer e.mu.Unlock()
	g := e.groupsByID[q.Comm]
	switch {
	case g == nil:
		return health.Answer{Report: e.reportClosed(from, q)}
	case q.LastCalls != nil:
		g.watcher.NoteLastCalls(from, q)
		return health.Answer{}
	case q.Disputed != nil && !g.isConnected(): // it cannot diagnose without knowing the members
		return health.Answer{Report: diagnosis.Report{Presence: diagnosis.Silent}}
	case q.Disputed != nil:
		g.diagnoseMismatch(q.Seq, q.Disputed)
		return health.Answer{Report: diagnosis.Report{Fault: g.fault}}
	case q.Proposal == nil:
		return health.Answer{Report: g.report(q.Seq, from)}
	case g.rounds.Find(q.Proposal.Round) != nil:
		return g.rounds.Find(q.Proposal.Round).Answer(q.Proposal)
	default:
		return health.Answer{Report: diagnosis.Report{Doing: e.doing()}}
	}
}

// diagnoseMismatch fails the group once it knows how each rank made call seq. The group
// runs on meanwhile, since this rank may have yet to reach that call.
func (g *Group) diagnoseMismatch(seq uint64, disputed []int) {
	if !g.diagnosing && g.fault == nil {
		g.diagnosing = true
		g.e.workers.Go(func() { g.lockAndFail(g.watcher.DiagnoseMismatch(seq, disputed)) })
	}
}

func (e *Endpoint) reportClosed(from int, q *health.Question) diagnosis.Report {
	r := diagnosis.Report{Fault: e.monitor.Fault(q.Comm), Doing: e.doing(), Blocked: e.stuckIn(), Idle: e.isIdle()}
	if !e.dropped.has(q.Context) {
		r.Presence, r.Closed, r.Frames = diagnosis.Departed, true, e.links.FramesSent(from)
	}
	return r
}

func (g *Group) report(seq uint64, from int) diagnosis.Report {
	e := g.e
	r := diagnosis.Report{
		Fault: g.fault, Entered: seq > 0 && g.started >= seq, Call: g.recall(seq),
		Blocked: e.stuckIn(), Idle: e.isIdle(), Broken: e.links.Broken(from),
	}
	if o := g.calls.Front(); o != nil && o.seq <= seq {
		r.Waiting, r.Suspects, r.Awaits = true, g.callCheck.Suspects, g.running().blockedOn.worldRanks()
	} else if !r.Entered {
		r.Doing = e.doing()
	}
	return r
}

// recall returns how this rank made call seq, if it has and remembers.
func (g *Group) recall(seq uint64) *diagnosis.Call {
	calls := g.calls.All()
	if i, found := slices.BinarySearchFunc(calls, seq, func(o *op, seq uint64) int { return cmp.Compare(o.seq, seq) }); found {
		return &diagnosis.Call{Signature: calls[i].Signature, Site: calls[i].site.String()}
	}
	return g.recorder.Recall(seq)
}

// stuckIn returns a call that a goroutine waits for in vain, or nil. A send comes
// first, since only that can be part of a cycle of sends.
func (e *Endpoint) stuckIn() (wait *diagnosis.Wait) {
	for _, o := range e.awaited {
		if !o.holdsUpRank() {
			continue
		}
		p := o.peer
		if o.Verb.Collective() {
			o, p = o.group.calls.Front(), o.group.running().blockedOn
		}
		switch {
		case p == nil || o.paired:
		case o.Verb == call.Send && p.ready[o.number] == o:
			return &diagnosis.Wait{Verb: o.Verb, Peer: p.Link.Peer}
		case o.Verb != call.Send && wait == nil && o.notes.IsStalled():
			wait = &diagnosis.Wait{Verb: o.Verb, Peer: p.Link.Peer}
		}
	}
	return wait
}

// holdsUpRank reports whether an awaited call keeps the program from going on. A goroutine may
// instead listen for a message that need never come, which shows when the rank makes other calls
// meanwhile. A device receive holds up its stream in any case.
func (o *op) holdsUpRank() bool {
	mayListen := (o.Verb == call.Recv || o.Verb == call.Probe) && !o.committed && !o.Library && !o.Device
	return !o.done && (!mayListen || o.begunBefore == o.e.begun)
}

// isIdle reports whether the rank waits for no other. Messages that nobody waits for do not count.
func (e *Endpoint) isIdle() bool {
	for _, g := range e.groups {
		if g.calls.Len() > 0 || g.endShrink != nil {
			return false
		}
	}
	return !slices.ContainsFunc(e.awaited, (*op).holdsUpRank)
}

// doing lists a few of the calls that the rank is in, those that a goroutine is blocked on first.
func (e *Endpoint) doing() string {
	const maxListed = 4
	var calls []string
	seen := make(map[*Group]bool, maxListed)
	add := func(g *Group) (full bool) {
		if !seen[g] {
			listed := len(calls)
			calls = g.appendDoing(calls)
			if len(calls) > listed {
				seen[g] = true
			}
		}
		return len(calls) >= maxListed
	}
	if !slices.ContainsFunc(e.awaited, func(o *op) bool { return add(o.group) }) {
		for _, g := range e.groups {
			if add(g) {
				break
			}
		}
	}
	calls = calls[:min(len(calls), maxListed)]
	slices.Sort(calls)
	return strings.Join(calls, " and ")
}

func (g *Group) appendDoing(calls []string) []string {
	if o := g.calls.Front(); o != nil {
		calls = append(calls, o.describe())
	}
	if g.endShrink != nil {
		calls = append(calls, g.describeShrink())
	}
	if len(g.pending) > 0 {
		calls = append(calls, g.pending[0].describe())
	}
	return calls
}

// status is the rank's line when the launcher asks. It takes the lock.
func (e *Endpoint) status() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	doing := e.doing()
	if doing == "" {
		return "in no communication call"
	}
	var suspects []diagnosis.Suspect
	for _, g := range e.groups {
		suspects = append(append(suspects, g.callCheck.Suspects...), g.messageCheck.Suspects...)
	}
	if _, why := diagnosis.Accuse(suspects); why != "" {
		return "in " + doing + ": " + why
	}
	return "in " + doing
}
