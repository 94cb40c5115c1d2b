package progress

import "github.com/lbcomm/lbcomm/internal/call"

// The quick tries of a blocking call, which are made without letting go of the lock.

// retryCollective gives a collective of one pass its quick tries, and reports whether it has ended.
func (g *Group) retryCollective(o *op) bool {
	if g.e.pace.isCrowded() {
		return g.retryInLockstep(o)
	}
	for tries := quickPasses; tries > 0 && o.pass == 0 && !g.halted; tries-- {
		if o.blockedOn.link.expect(); g.execute(o) {
			return true
		}
	}
	return false
}

// tryMessage makes a Send or Recv that is the group's only message and takes one
// frame. If it reports false, nothing has been sent or taken.
func (g *Group) tryMessage(o *op, status *call.Status) bool {
	if len(g.pending) > 0 || o.Root == AnySource || o.Root == g.Rank {
		return false
	}
	s := g.streamTo(o.Root)
	if o.Verb == call.Send {
		return len(o.Src) <= s.eagerLimit() && s.messages.admits(len(o.Src)) && s.sendEager(o)
	}
	// Only in shared memory is a frame whole once its header has come.
	if o.Verb != call.Recv || s.link.shm == nil || s.link.state != up || g.arrived.len() > 0 {
		return false
	}
	for tries := g.e.pace.quickPasses() - 1; tries > 0 && !s.link.expect(); tries-- {
	}
	h := s.link.Peek()
	if h == nil || !s.owns(h, eagerFrame) || !o.matches(s, h) || !o.fit(s, h) {
		return false
	}
	s.messages.acked = h.Ack
	s.readEager(o, h.Len)
	*status, o.data = o.result, nil
	return true
}
