package comm

import (
	"errors"

	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/stats"
)

// A Family is a communicator and all that were derived from it, on this rank.
type Family struct {
	member  *member
	id      uint32         // the context of its first communicator; never 0
	retired stats.Snapshot // of the communicators that have closed
}

// NewFamily moves c into a new family, which communicators derived from it afterwards join.
func (c *Comm) NewFamily() *Family {
	c.member.mu.Lock()
	defer c.member.mu.Unlock()
	c.held.family = &Family{member: c.member, id: c.group.Context()}
	return c.held.family
}

// Stats adds up the members, closed ones too.
func (f *Family) Stats() stats.Snapshot {
	f.member.mu.Lock()
	defer f.member.mu.Unlock()
	total := stats.Snapshot{}.Add(f.retired)
	for _, c := range f.member.listLocked(f) {
		total = total.Add(c.statsLocked())
	}
	return total
}

// ResetStats zeroes the members' counters.
func (f *Family) ResetStats() {
	f.member.mu.Lock()
	defer f.member.mu.Unlock()
	f.retired = stats.Snapshot{}
	for _, c := range f.member.listLocked(f) {
		c.group.ResetStats()
		c.barriers = [numRoles]int64{}
	}
}

// Abort aborts every open member.
func (f *Family) Abort(cause error) { f.fail(fault.OfAbort(f.member.rank, cause)) }

// Interrupt is Abort before a recovery. If cause tells of a lost rank, the peers' errors match that too.
func (f *Family) Interrupt(cause error) {
	why := fault.OfAbort(f.member.rank, cause)
	if loss, ok := errors.AsType[*fault.OpError](cause); ok && errors.Is(loss, fault.ErrPeerLost) {
		why.First = fault.New(fault.PeerLost, loss.Ranks, "%v", loss)
	}
	f.fail(why)
}

// Fail fails every open member as Comm.Fail does.
func (f *Family) Fail(cause error) { f.fail(fault.OfError(f.member.rank, cause)) }

func (f *Family) fail(why *fault.Fault) {
	for _, c := range f.member.list(f) {
		c.group.Abort(why)
	}
	f.member.endpoint.CloseDropped(f.id)
}

// Close closes every open member.
func (f *Family) Close() error {
	defer f.member.endpoint.CloseDropped(f.id)
	return closeAll(f.member.list(f))
}
