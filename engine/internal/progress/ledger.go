package progress

import (
	"time"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/stats"
)

// A ledger is a group's counters. They are plain integers under the lock that a
// call holds anyway.
type ledger struct {
	byVerb [call.NumVerbs]stats.Op
	byName map[string]*stats.Op

	role     call.Role
	barriers [call.InterTrainerRole + 1]int64 // by the role at the time
}

func (l *ledger) account(verb call.Verb, name string) *stats.Op {
	if name == "" {
		return &l.byVerb[verb]
	}
	if l.byName[name] == nil {
		if l.byName == nil {
			l.byName = make(map[string]*stats.Op)
		}
		l.byName[name] = new(stats.Op)
	}
	return l.byName[name]
}

func (l *ledger) enter(c *Call, took, waited time.Duration) {
	if c.Counted {
		account := l.account(c.Verb, c.Name)
		account.Calls++
		account.Time += took
		account.Wait += waited
		account.BytesSent += c.Sent
		account.BytesReceived += c.Received
		if account == &l.byVerb[call.Barrier] {
			l.barriers[l.role]++
		}
	}
}

// Count adds bytes, but no call, to an operation's counters.
func (g *Group) Count(verb call.Verb, name string, sent, received int64) {
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	account := g.ledger.account(verb, name)
	account.BytesSent += sent
	account.BytesReceived += received
	if g.hasTurn { // the body of a composed call reports that call's bytes
		if o := g.calls.front(); o != nil && o.Verb == verb && o.Name == name {
			o.bodySent, o.bodyReceived = o.bodySent+sent, o.bodyReceived+received
		}
	}
}

// SetRole says which kind of barrier the group counts from now on.
func (g *Group) SetRole(r call.Role) {
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	g.ledger.role = r
}

// Stats returns the group's counters.
func (g *Group) Stats() stats.Snapshot {
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	total := stats.Snapshot{
		Barriers:             g.ledger.byVerb[call.Barrier].Calls,
		TrainerBarriers:      g.ledger.barriers[call.TrainerRole],
		InterTrainerBarriers: g.ledger.barriers[call.InterTrainerRole],
		GlobalBarriers:       g.ledger.barriers[call.WorldRole],
	}
	add := func(name string, op stats.Op) {
		if op != (stats.Op{}) {
			total = total.Add(stats.Snapshot{
				BytesSent: op.BytesSent, BytesReceived: op.BytesReceived, Time: op.Time, Wait: op.Wait, Ops: map[string]stats.Op{name: op},
			})
		}
	}
	for verb, op := range g.ledger.byVerb {
		add(call.Verb(verb).String(), op)
	}
	for name, op := range g.ledger.byName {
		add(name, *op)
	}
	for l, s := range g.streams {
		if s.wire != (stats.Traffic{}) {
			if total.Wire == nil {
				total.Wire = make(map[stats.Route]stats.Traffic)
			}
			total.Wire[stats.Route{Peer: l.peer, Transport: l.transportName()}] = s.wire
		}
	}
	return total
}

// ResetStats zeroes the group's counters.
func (g *Group) ResetStats() {
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	g.ledger = ledger{role: g.ledger.role}
	for _, s := range g.streams {
		s.wire = stats.Traffic{}
	}
}
