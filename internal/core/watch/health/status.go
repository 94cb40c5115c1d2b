package health

import (
	"maps"
	"slices"

	"github.com/lbcomm/lbcomm/internal/fault"
)

const (
	// spareClosures is how many of a rank's latest closures are kept beyond the most communicators
	// that it has had open at once. That covers all that a program closes on its way out.
	spareClosures = 128
	// closuresPerMessage keeps a greeting below maxMessage, however long the causes.
	closuresPerMessage = 256
)

// A status is what a rank keeps its connected peers told of, since they may need
// it when the rank can no longer be asked. A message carries only the new closures.
type status struct {
	Version  uint64       // orders the changes of Cause, which may come on two connections
	Cause    *fault.Fault `json:",omitzero"`
	Closed   []closure    `json:",omitzero"` // oldest first
	MostOpen int          `json:",omitzero"` // communicators at once

	causes map[uint64]*fault.Fault // indexes Closed, once merged
}

// A closure is a communicator that a rank has closed before it failed, and its Cause at the time.
type closure struct {
	Comm  uint64
	Cause *fault.Fault `json:",omitzero"`
}

func (s *status) merge(update *status) {
	if update.Version > s.Version {
		s.Version, s.Cause = update.Version, update.Cause
	}
	s.MostOpen = max(s.MostOpen, update.MostOpen)
	for _, c := range update.Closed {
		if _, known := s.causes[c.Comm]; !known {
			s.add(c)
		}
	}
}

func (s *status) add(c closure) {
	if s.causes == nil {
		s.causes = make(map[uint64]*fault.Fault)
	}
	s.Closed, s.causes[c.Comm] = append(s.Closed, c), c.Cause
	if len(s.Closed)-spareClosures > s.MostOpen {
		delete(s.causes, s.Closed[0].Comm)
		s.Closed = s.Closed[1:]
	}
}

// snapshot returns all of s for a greeting, in parts. There is none if there is nothing to tell.
func (s *status) snapshot() (parts []*status) {
	for closed := range slices.Chunk(slices.Clone(s.Closed), closuresPerMessage) {
		parts = append(parts, &status{Version: s.Version, Cause: s.Cause, Closed: closed, MostOpen: s.MostOpen})
	}
	if parts == nil && s.Version > 0 {
		parts = append(parts, &status{Version: s.Version, Cause: s.Cause})
	}
	return parts
}

// Loss is a rank that has ended without leaving.
type Loss struct {
	Rank   int
	Cause  *fault.Fault `json:",omitzero"` // what it last passed to SetCause
	Closed []uint64     `json:",omitzero"` // communicators that it had closed, ascending
}

// HadClosed reports whether the rank had closed a communicator before it was lost.
func (l *Loss) HadClosed(comm uint64) bool {
	_, found := slices.BinarySearch(l.Closed, comm)
	return found
}

func (p *peer) loss() *Loss {
	return &Loss{Rank: p.rank, Cause: p.status.Cause, Closed: slices.Sorted(maps.Keys(p.status.causes))}
}

// SetCause says which failure is to blame should this rank now close a
// communicator or exit. With nil, the rank itself is.
func (m *Monitor) SetCause(f *fault.Fault) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.updateLocked(&status{Version: m.status.Version + 1, Cause: f})
}

// SetClosed says that this rank has closed a communicator, which its loss then does not fail, and
// has so many still open. If there is a cause, it connects to the given ranks to tell them.
func (m *Monitor) SetClosed(comm uint64, open int, ranks []int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.updateLocked(&status{Closed: []closure{{comm, m.status.Cause}}, MostOpen: open + 1})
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
		return p.status.causes[comm]
	}
	return nil
}
