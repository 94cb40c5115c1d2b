package comm

import "github.com/lbcomm/lbcomm/stats"

// Role is what a communicator is to a Manager, whose counters tell barriers apart by it.
type Role uint8

// The roles.
const (
	NoRole Role = iota
	WorldRole
	TrainerRole
	InterTrainerRole
	numRoles
)

// SetRole says which kind of barrier c counts from now on. Derived communicators do not inherit it.
func (c *Comm) SetRole(role Role) {
	c.member.mu.Lock()
	defer c.member.mu.Unlock()
	c.held.statsLocked()
	c.held.role = role
}

func (r *resources) stats() stats.Snapshot {
	r.member.mu.Lock()
	defer r.member.mu.Unlock()
	return r.statsLocked()
}

// statsLocked returns the counters, after giving the present role the barriers that no role has yet.
func (r *resources) statsLocked() stats.Snapshot {
	s := r.group.Stats()
	unassigned := s.Barriers
	for _, n := range r.barriers {
		unassigned -= n
	}
	r.barriers[r.role] += unassigned
	s.GlobalBarriers, s.TrainerBarriers, s.InterTrainerBarriers = r.barriers[WorldRole], r.barriers[TrainerRole], r.barriers[InterTrainerRole]
	return s
}
