package progress

import "time"

// drops is the contexts of the groups that the garbage collector has closed, by their owners. When
// it does so is chance, and must not change what a peer sees. So a peer's receive on such a group,
// which may be waiting for a message that is only sent now and then, goes on waiting.
type drops map[uint32]contextSet

// A contextSet takes a bit for each context, by words of 64.
type contextSet map[uint32]uint64

func (d drops) add(owner, context uint32) {
	if d[owner] == nil {
		d[owner] = make(contextSet)
	}
	d[owner][context/64] |= 1 << (context % 64)
}

func (d drops) has(context uint32) bool {
	for _, set := range d {
		if set[context/64]&(1<<(context%64)) != 0 {
			return true
		}
	}
	return false
}

// Drop is Release for a group that the program can no longer reach. Its peers'
// messages take it for open until CloseDropped is called with the same owner.
func (g *Group) Drop(owner uint32) error {
	g.e.mu.Lock()
	g.e.dropped.add(owner, g.context)
	g.e.mu.Unlock()
	return g.Release()
}

// CloseDropped makes an owner's dropped groups count as closed.
func (e *Endpoint) CloseDropped(owner uint32) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.dropped, owner)
}

// AwaitIdle returns once the group has no call in progress.
func (g *Group) AwaitIdle() {
	for !g.isIdle() {
		select {
		case <-g.alive.Done():
			return
		case <-time.After(time.Second):
		}
	}
}

// isIdle takes the lock.
func (g *Group) isIdle() bool {
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	return g.calls.Len() == 0 && len(g.pending) == 0
}
