package health

import (
	"context"
	"time"

	"github.com/lbcomm/lbcomm/internal/fault"
)

// A faultLog is the failures that a rank has heard of. A notice that it has
// forgotten would be flooded again, so it forgets only what is long past.
type faultLog struct {
	faults map[uint64]*fault.Fault // by communicator
	order  []remembered            // oldest first
}

type remembered struct {
	comm uint64
	at   time.Time
}

func (l *faultLog) add(comm uint64, f *fault.Fault) {
	if l.faults == nil {
		l.faults = make(map[uint64]*fault.Fault)
	}
	l.faults[comm], l.order = f, append(l.order, remembered{comm, time.Now()})
	for len(l.order) > rememberedFaults && time.Since(l.order[0].at) > rememberedFor {
		delete(l.faults, l.order[0].comm)
		l.order = l.order[1:]
	}
}

// Announce tells the job that a communicator has failed. Each rank keeps the
// first failure that it hears of. A later one is news only if fewer calls had finished.
func (m *Monitor) Announce(comm uint64, f *fault.Fault) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.spreadLocked(notice{Comm: comm, Fault: f}, nil)
}

// Fault returns a communicator's failure, if it is a recent one.
func (m *Monitor) Fault(comm uint64) *fault.Fault {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.heard.faults[comm]
}

// recordLocked reports whether a notice is news.
func (m *Monitor) recordLocked(n notice) bool {
	switch {
	case n.Fault != nil && m.heard.faults[n.Comm] == nil:
		m.heard.add(n.Comm, n.Fault)
	case n.Fault != nil && n.Fault.Finished < m.heard.faults[n.Comm].Finished:
		first := *m.heard.faults[n.Comm]
		first.Finished = n.Fault.Finished
		m.heard.faults[n.Comm] = &first
	case n.Fault == nil && n.Lost != nil && n.Lost.Rank >= 0 && n.Lost.Rank < m.size && !m.peerLocked(n.Lost.Rank).lost:
		p := m.peerLocked(n.Lost.Rank)
		p.lost = true
		p.markGone(0)
		m.signalLocked()
	default:
		return false
	}
	m.latest = append(m.latest[max(len(m.latest)-greetingNotices+1, 0):], n)
	return true
}

// spreadLocked passes a notice on, if it is news, and reports whether it was.
//
// It goes out on every connection, not only the overlay's, and before the rank
// acts on it. So whoever sees this rank exit on its error has seen the cause.
func (m *Monitor) spreadLocked(n notice, from *conn) bool {
	if !m.recordLocked(n) {
		return false
	}
	if m.leaving {
		return true
	}
	news := &message{Notices: []notice{n}}
	for c := range m.connsLocked {
		if c != from && !c.peer.isGone() {
			m.enqueueLocked(c, news)
		}
	}
	for _, rank := range m.neighbours {
		if p := m.peerLocked(rank); !p.isGone() {
			m.connLocked(p) // a new connection's greeting has the notice
		}
	}
	return true
}

// hear spreads a notice, and hands it to the rank before any later one.
func (m *Monitor) hear(n notice, from *conn) {
	m.hearing.Lock()
	defer m.hearing.Unlock()
	m.mu.Lock()
	news := m.spreadLocked(n, from)
	m.mu.Unlock()
	switch {
	case news && n.Fault != nil:
		m.handler.Failed(n.Comm, n.Fault)
	case news:
		m.handler.Lost(n.Lost)
	}
}

// Flush waits, until ctx ends, for the news to be written to the open
// connections. A process that exits on its error is then not blamed for it.
// A connection that has outlasted one Flush holds up no other.
func (m *Monitor) Flush(ctx context.Context) {
	m.mu.Lock()
	defer m.mu.Unlock()
	behind := func(c *conn) bool { return c.net != nil && c.writing && !c.stuck }
	m.awaitLocked(ctx, func() bool { return !m.anyConnLocked(behind) })
	for c := range m.connsLocked {
		c.stuck = c.stuck || behind(c)
	}
}
