package progress

import (
	"context"
	"slices"
	"time"

	"github.com/lbcomm/lbcomm/engine/internal/fault"
)

// halt stops all of the group's traffic, for good.
func (g *Group) halt() {
	g.halted, g.e.moved = true, true // its frames may stand before other groups' on a link
	g.revokeLoans()
	for l, s := range g.streams {
		s.awaitingStep = false
		if l.filling != nil && l.filling.group == g {
			l.filling = nil
		}
	}
}

// fail ends every operation with f, unless the group has failed already.
func (g *Group) fail(f *fault.Fault) {
	if g.fault != nil {
		return
	}
	g.halt()
	if g.fault = f; f.Kind != fault.Closed {
		for _, l := range g.e.open {
			l.doubt()
		}
		if g.Carrier != nil {
			g.Carrier.Failed()
		}
	}
	g.die()
	if g.inner != nil {
		g.finish(g.inner, f)
		g.inner = nil
	}
	for g.calls.len() > 0 {
		o := g.calls.take(0)
		g.recorder.add(o)
		if !o.done { // a call that has its turn ends when its body does
			g.finish(o, f)
		}
	}
	for len(g.pending) > 0 {
		g.finish(g.pending[0], f)
	}
	g.post = post{}
	for _, s := range g.streams {
		s.early, s.mailbox = queue[*parked]{}, mailbox{}
	}
}

// condemn fails the group on all its ranks.
func (g *Group) condemn(f *fault.Fault) {
	if g.fault == nil {
		if len(g.Members) > 1 {
			g.e.monitor.Announce(g.id, f)
		}
		g.fail(f)
	}
}

func (g *Group) noteLost(rank int) {
	if slices.Contains(g.Members, rank) {
		peer := g.e.job.Peers[rank]
		g.fail(fault.New(fault.PeerLost, []int{rank}, "rank %d (process %d on %s) was lost", rank, peer.PID, peer.Host))
	}
}

// explain returns the error of a call that f ended. The calls that one failure
// ends share one error.
func (g *Group) explain(f *fault.Fault, op string, seq uint64) error {
	if f != g.fault || f.Op == "" && op != "" {
		return g.e.Explain(g.Name, f.In(op, seq))
	}
	if g.err == nil {
		g.err = g.e.Explain(g.Name, f)
	}
	return g.err
}

// announceWait bounds how long an error is held back while its news goes out.
const announceWait = 500 * time.Millisecond

// announced returns err once the other ranks are sure to hear of its cause. It
// is called without the lock.
func (e *Endpoint) announced(err error) error {
	if err != nil {
		ctx, cancel := context.WithTimeout(context.Background(), announceWait)
		defer cancel()
		e.monitor.Flush(ctx)
		e.flushTrace()
	}
	return err
}

// Fail fails the group on all its ranks, unless it has failed already, and
// returns its error as that of the named call. A collective takes its number.
func (g *Group) Fail(f *fault.Fault, op string, collective bool) error {
	g.e.mu.Lock()
	var seq uint64
	if collective {
		g.started++
		seq = g.started
	}
	g.condemn(f.In(op, seq))
	err := g.explain(g.fault, op, seq)
	g.e.mu.Unlock()
	return g.e.announced(err)
}

// Alive returns a context that ends when the group fails or closes.
func (g *Group) Alive() context.Context { return g.alive }

// Err returns why the group has failed or that it has closed, or nil.
func (g *Group) Err() error {
	var err error
	g.e.mu.Lock()
	if g.fault != nil {
		err = g.explain(g.fault, "", 0)
	}
	g.e.mu.Unlock()
	return g.e.announced(err)
}
