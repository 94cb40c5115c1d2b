package progress

import (
	"time"

	"github.com/lbcomm/lbcomm/engine/internal/diagnosis"
	"github.com/lbcomm/lbcomm/engine/internal/fault"
	"github.com/lbcomm/lbcomm/engine/internal/health"
	"github.com/lbcomm/lbcomm/internal/call"
)

// A witness is an Endpoint as its health.Monitor sees it. Its methods take the lock.
type witness Endpoint

func (e *Endpoint) groupByID(id uint64) *Group {
	for _, g := range e.groups {
		if g.id == id {
			return g
		}
	}
	return nil
}

func (w *witness) Failed(comm uint64, f *fault.Fault) {
	e := (*Endpoint)(w)
	e.mu.Lock()
	defer e.mu.Unlock()
	if g := e.groupByID(comm); g != nil {
		g.hear(f, f.Finished)
	}
}

func (w *witness) Lost(loss *health.Loss) {
	e := (*Endpoint)(w)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.lost = append(e.lost, loss)
	for _, g := range e.groups {
		g.noteLost(loss)
	}
}

func (w *witness) Answer(from int, q *health.Question) health.Answer {
	e := (*Endpoint)(w)
	e.mu.Lock()
	defer e.mu.Unlock()
	g := e.groupByID(q.Comm)
	switch {
	case g == nil && e.dropped.has(q.Context):
		return health.Answer{Report: diagnosis.Report{Fault: e.monitor.Fault(q.Comm), Doing: e.doing(), Blocked: e.blocked()}}
	case g == nil:
		return health.Answer{Report: diagnosis.Report{
			Presence: diagnosis.Departed, Closed: true, Frames: e.framesSent(from), Fault: e.monitor.Fault(q.Comm),
			Doing: e.doing(), Blocked: e.blocked(),
		}}
	case q.Testament != nil:
		g.inherit(from, testament{q.Seq, q.Testament})
		return health.Answer{}
	case q.Disputed != nil && g.byRank == nil: // it cannot judge without knowing the members
		return health.Answer{Report: diagnosis.Report{Presence: diagnosis.Silent}}
	case q.Disputed != nil:
		g.judge(q.Seq, q.Disputed)
		return health.Answer{Report: diagnosis.Report{Fault: g.fault}}
	case q.Proposal == nil:
		return health.Answer{Report: g.report(q.Seq, from)}
	case g.round(q.Proposal.Round) != nil:
		return g.round(q.Proposal.Round).Answer(q.Proposal)
	default:
		return health.Answer{Report: diagnosis.Report{Doing: e.doing()}}
	}
}

// framesSent counts the frames on each link to a world rank.
func (e *Endpoint) framesSent(peer int) (frames [2]uint64) {
	for i := range frames {
		if l := e.links[linkKey{peer, forNearLink + byte(i)}]; l != nil {
			frames[i] = l.sent
		}
	}
	return frames
}

func (g *Group) report(seq uint64, from int) diagnosis.Report {
	r := diagnosis.Report{Fault: g.fault, Entered: seq > 0 && g.started >= seq, Call: g.recall(seq), Blocked: g.e.blocked()}
	if o := g.calls.front(); o != nil && o.seq <= seq {
		r.Waiting, r.Suspects = true, g.callInquiry.suspects
		if s := g.running().blockedOn; s != nil {
			r.Awaits = []int{s.link.peer}
		}
	} else if !r.Entered {
		r.Doing = g.e.doing()
	}
	for _, purpose := range []byte{forNearLink, forTCPLink} {
		if l := g.e.links[linkKey{from, purpose}]; l != nil && l.state == dead {
			r.Broken = l.err.Error()
		}
	}
	return r
}

// blocked returns a call that a goroutine waits for in vain, or nil. A send comes
// first, since only that can be part of a cycle of sends.
func (e *Endpoint) blocked() (wait *diagnosis.Wait) {
	for _, o := range e.awaited {
		if o.done {
			continue
		}
		s := o.stream
		if o.Verb.Collective() {
			o, s = o.group.calls.front(), o.group.running().blockedOn
		}
		switch {
		case s == nil || o.paired:
		case o.Verb == call.Send && s.offered[o.offer] == o:
			return &diagnosis.Wait{Verb: o.Verb, Peer: s.link.peer}
		case o.Verb != call.Send && wait == nil && !o.stalledSince.IsZero() && time.Since(o.stalledSince) >= tick:
			wait = &diagnosis.Wait{Verb: o.Verb, Peer: s.link.peer}
		}
	}
	return wait
}
