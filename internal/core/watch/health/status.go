package health

import (
	"slices"

	"github.com/lbcomm/lbcomm/internal/fault"
)

// rememberedClosures is how many of a rank's latest closures are kept. It covers
// all that a program closes on its way out.
const rememberedClosures = 128

// A status is what a rank keeps its connected peers told of, since they may need
// it when the rank can no longer be asked. A message carries only the new closures.
type status struct {
	Version uint64       // orders the changes of Cause, which may come on two connections
	Cause   *fault.Fault `json:",omitzero"`
	Closed  []closure    `json:",omitzero"` // oldest first
}

// A closure is a sound communicator that a rank has closed, and its Cause at the time.
type closure struct {
	Comm  uint64
	Cause *fault.Fault `json:",omitzero"`
}

func (s *status) merge(update *status) {
	if update.Version > s.Version {
		s.Version, s.Cause = update.Version, update.Cause
	}
	for _, c := range update.Closed {
		if s.find(c.Comm) < 0 {
			s.Closed = append(s.Closed[max(len(s.Closed)-rememberedClosures+1, 0):], c)
		}
	}
}

func (s *status) find(comm uint64) int {
	return slices.IndexFunc(s.Closed, func(c closure) bool { return c.Comm == comm })
}

// snapshot returns all of s for a greeting, or nil if there is nothing to tell.
func (s *status) snapshot() *status {
	if s.Version == 0 && s.Closed == nil {
		return nil
	}
	return &status{s.Version, s.Cause, slices.Clone(s.Closed)}
}

// Loss is a rank that has ended without leaving.
type Loss struct {
	Rank   int
	Cause  *fault.Fault `json:",omitzero"` // what it last passed to SetCause
	Closed []uint64     `json:",omitzero"` // communicators that it had closed
}

func (p *peer) loss() *Loss {
	l := &Loss{Rank: p.rank, Cause: p.status.Cause}
	for _, c := range p.status.Closed {
		l.Closed = append(l.Closed, c.Comm)
	}
	return l
}

// SetCause says which failure is to blame should this rank now close a
// communicator or exit. With nil, the rank itself is.
func (m *Monitor) SetCause(f *fault.Fault) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.updateLocked(&status{Version: m.status.Version + 1, Cause: f})
}

// SetClosed says that this rank has closed a communicator, which its loss then
// does not fail. If there is a cause, it connects to the given ranks to tell them.
func (m *Monitor) SetClosed(comm uint64, ranks []int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.updateLocked(&status{Closed: []closure{{comm, m.status.Cause}}})
	if m.status.Cause == nil {
		return
	}
	for _, rank := range ranks {
		if p := m.peerLocked(rank); !p.isGone() {
			m.connLocked(p) // a new connection's greeting has the status
		}
	}
}

func (m *Monitor) updateLocked(update *status) {
	m.status.merge(update)
	for c := range m.connsLocked {
		if !c.peer.isGone() {
			m.enqueueLocked(c, &message{Status: update})
		}
	}
}

// ClosingCause returns the failure after which a rank closed a communicator, if it has told of one.
func (m *Monitor) ClosingCause(rank int, comm uint64) *fault.Fault {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p := m.peers[rank]; p != nil {
		if i := p.status.find(comm); i >= 0 {
			return p.status.Closed[i].Cause
		}
	}
	return nil
}
