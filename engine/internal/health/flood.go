package health

import (
	"context"
	"slices"

	"github.com/lbcomm/lbcomm/engine/internal/fault"
)

// Announce tells the job that a communicator has failed. Each rank keeps the
// first failure that it hears of.
func (m *Monitor) Announce(comm uint64, f *fault.Fault) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.spreadLocked(notice{Comm: comm, Fault: f}, m.rank)
}

// Fault returns a communicator's failure, if it is a recent one.
func (m *Monitor) Fault(comm uint64) *fault.Fault {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.faultLocked(comm)
}

func (m *Monitor) faultLocked(comm uint64) *fault.Fault {
	if i := slices.IndexFunc(m.faults, func(n notice) bool { return n.Comm == comm }); i >= 0 {
		return m.faults[i].Fault
	}
	return nil
}

// spreadLocked records a notice and passes it on, unless it is old news.
// Connections are ordered and every rank forwards before it acts, so a cause
// reaches each rank ahead of its consequences.
func (m *Monitor) spreadLocked(n notice, from int) {
	if n.Fault != nil {
		if m.faultLocked(n.Comm) != nil {
			return
		}
		m.faults = append(m.faults[max(len(m.faults)-rememberedFaults+1, 0):], n)
	} else {
		if n.Lost < 0 || n.Lost >= m.size || m.peerLocked(n.Lost).lost {
			return
		}
		p := m.peerLocked(n.Lost)
		p.lost = true
		p.markGone(0)
		m.signalLocked()
	}
	news := &message{Notices: []notice{n}}
	for _, rank := range m.neighbours {
		if rank != from {
			m.sendLocked(m.peerLocked(rank), news)
		}
	}
}

// hear spreads a notice, and hands it to the rank. It does so for an old one
// too, which another connection may still be handing over: what follows the
// notice on this one must not overtake it.
func (m *Monitor) hear(n notice, from int) {
	m.mu.Lock()
	m.spreadLocked(n, from)
	first := m.faultLocked(n.Comm)
	m.mu.Unlock()
	if n.Fault != nil {
		m.handler.Failed(n.Comm, first)
	} else {
		m.handler.Lost(n.Lost)
	}
}

// farewellLocked repeats the latest failures, for the ranks that are about to
// find this one gone and would otherwise blame it.
func (m *Monitor) farewellLocked() *message {
	notices := slices.Clone(m.faults[max(len(m.faults)-partingFaults, 0):])
	for _, p := range m.peers {
		if p.lost {
			notices = append(notices, notice{Lost: p.rank})
		}
	}
	return &message{Notices: notices, Leaving: true}
}

// Flush waits, until ctx ends, for the news to be written to the open
// connections. A process that exits on its error is then not blamed for it.
func (m *Monitor) Flush(ctx context.Context) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.awaitLocked(ctx, func() bool {
		return !m.anyConnLocked(func(c *conn) bool { return c.net != nil && c.writing })
	})
}
