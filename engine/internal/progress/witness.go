package progress

import (
	"github.com/lbcomm/lbcomm/engine/internal/diagnosis"
	"github.com/lbcomm/lbcomm/engine/internal/fault"
	"github.com/lbcomm/lbcomm/engine/internal/health"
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
		g.fail(f)
	}
}

func (w *witness) Lost(rank int) {
	e := (*Endpoint)(w)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.lost = append(e.lost, rank)
	for _, g := range e.groups {
		g.noteLost(rank)
	}
}

func (w *witness) Answer(from int, q *health.Question) health.Answer {
	e := (*Endpoint)(w)
	e.mu.Lock()
	defer e.mu.Unlock()
	g := e.groupByID(q.Comm)
	switch {
	case g == nil:
		return health.Answer{Report: diagnosis.Report{
			Presence: diagnosis.Departed, Closed: true, Frames: e.framesSent(from), Fault: e.monitor.Fault(q.Comm),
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
	case q.Proposal.Round >= 0 && q.Proposal.Round < len(g.rounds):
		return g.rounds[q.Proposal.Round].Answer(q.Proposal)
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
	r := diagnosis.Report{Fault: g.fault, Entered: seq > 0 && g.started >= seq, Call: g.recall(seq)}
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
