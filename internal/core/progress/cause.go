package progress

import (
	"slices"
	"sync/atomic"

	"github.com/lbcomm/lbcomm/internal/fault"
)

// A rank that closes or exits on an error is not at fault, though it fails calls
// on communicators that the first failure did not touch. So from the moment that it
// gets an error until a later call succeeds, its peers know that failure as its cause.
type cause struct {
	first  *fault.Fault // nil if there is none
	errors uint32       // so far; a call that began before the latest proves no recovery
	// cleared is set from a recovery until its news has gone out. It needs no lock.
	cleared atomic.Bool
}

// noteCause follows the making of an error for f.
func (g *Group) noteCause(f *fault.Fault) {
	e := g.e
	if len(f.Ranks) == 0 || slices.Equal(f.Ranks, g.self()) || g.expendable && !e.isLost(f.Ranks[0]) {
		return
	}
	e.cause.errors++
	if e.cause.first != nil {
		return
	}
	e.cause.first = f.First
	if f.First == nil {
		e.cause.first = fault.New(f.Kind, f.Ranks, "%v", f.On(g.Name))
	}
	e.monitor.SetCause(e.cause.first)
}

// SetExpendable says that the rank goes on after the group's failure, which is then no cause, unless it is a loss.
func (g *Group) SetExpendable() {
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	g.expendable = true
}

// clearCause notes that the rank has gone on.
func (e *Endpoint) clearCause() {
	if e.cause.first != nil {
		e.cause.first = nil
		e.monitor.SetCause(nil)
		e.cause.cleared.Store(true)
	}
}
