package progress

import (
	"math"
	"slices"

	"github.com/lbcomm/lbcomm/internal/core/watch/health"
	"github.com/lbcomm/lbcomm/internal/fault"
)

// noteLost fails the group if a rank was lost while it was a member.
func (g *Group) noteLost(loss *health.Loss) {
	if !g.pairwise && g.suffers(loss) {
		g.deferFailure(g.e.lossFault(loss), math.MaxUint64) // nobody knows how far it had come
	}
}

// SetPairwise says that the group carries only messages between named ranks, so
// that a lost rank fails only those that need it.
func (g *Group) SetPairwise() {
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	g.pairwise = true
}

func (g *Group) suffers(loss *health.Loss) bool {
	return slices.Contains(g.Members, loss.Rank) && !loss.HadClosed(g.ID())
}

func (e *Endpoint) lossFault(loss *health.Loss) *fault.Fault {
	peer := e.job.Peers[loss.Rank]
	return fault.New(fault.PeerLost, []int{loss.Rank}, "rank %d (process %d on %s) was lost", loss.Rank, peer.PID, peer.Host).After(loss.Cause)
}

// lossOf returns nil unless a world rank was lost.
func (e *Endpoint) lossOf(rank int) *health.Loss {
	if i := slices.IndexFunc(e.lost, func(l *health.Loss) bool { return l.Rank == rank }); i >= 0 {
		return e.lost[i]
	}
	return nil
}

func (e *Endpoint) isLost(rank int) bool { return e.lossOf(rank) != nil }

// hasGone reports whether a world rank has left the job or was lost.
func (e *Endpoint) hasGone(rank int) bool { return e.isLost(rank) || e.monitor.Left(rank) }

// Departed returns the world ranks that are known to have been lost, and to have left the job.
func (e *Endpoint) Departed() (lost, left []int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, loss := range e.lost {
		lost = append(lost, loss.Rank)
	}
	slices.Sort(lost)
	for rank := range e.job.Peers {
		if e.monitor.Left(rank) {
			left = append(left, rank)
		}
	}
	return lost, left
}

// departure is the fault of needing a world rank that has gone. deed completes
// "rank 3 …" if it closed the group first.
func (g *Group) departure(rank int, deed string) *fault.Fault {
	if loss := g.e.lossOf(rank); loss != nil && g.suffers(loss) {
		return g.e.lossFault(loss)
	}
	return fault.New(fault.PeerLost, []int{rank}, "rank %d %s", rank, deed).After(g.e.monitor.ClosingCause(rank, g.ID()))
}
