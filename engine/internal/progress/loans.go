package progress

import "slices"

// A collective on memory from Alloc lends its frames: peers on the node read
// them where they are, and the call ends only once all have been returned.

// Alloc returns size bytes that peers on this node can read. It needs no lock.
func (e *Endpoint) Alloc(size int) ([]byte, error) { return e.shm.Alloc(size) }

// Free releases what Alloc returned, even after the Endpoint has ended. It needs no lock.
func (e *Endpoint) Free(b []byte) error { return e.shm.Free(b) }

// noteLoan follows the sending of a lendable step.
func (g *Group) noteLoan(s *stream) {
	if s.link.shm == nil {
		return
	}
	if mark, lent := s.link.shm.Lent(); lent {
		if s.lastLoan = mark; !slices.Contains(g.borrowers, s) {
			g.borrowers = append(g.borrowers, s)
		}
	}
}

// collectLoans reports whether o, which has taken all its steps, has its buffers
// back. A peer whose link has died reads no more.
func (g *Group) collectLoans(o *op) bool {
	for last := len(g.borrowers) - 1; last >= 0; last-- {
		s := g.borrowers[last]
		if s.link.state == up && !s.link.shm.Returned(s.lastLoan) {
			o.blockedOn = s
			return false
		}
		g.borrowers, g.e.moved = dropAt(g.borrowers, last), true
	}
	return true
}

// revokeLoans lets a failed call end without waiting for its peers.
func (g *Group) revokeLoans() {
	for _, s := range g.borrowers {
		if s.link.state == up {
			s.link.shm.Revoke(s.context)
		}
	}
	g.borrowers = nil
}

// returnLoan follows the reading of the oldest frame of s's link, and reports
// whether it can be trusted. If not, the sender's group has failed or closed.
// The step then waits as if the frame had never come, until that news does.
func (s *stream) returnLoan() bool {
	s.spoiled = s.link.shm != nil && !s.link.shm.Return()
	return !s.spoiled
}
