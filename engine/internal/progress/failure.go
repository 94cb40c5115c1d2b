package progress

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/lbcomm/lbcomm/engine/internal/fault"
	"github.com/lbcomm/lbcomm/engine/internal/health"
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

// fail ends every operation with f or an earlier fault that was deferred, unless
// the group has failed already.
func (g *Group) fail(f *fault.Fault) {
	if g.fault != nil {
		return
	}
	g.halt()
	f = cmp.Or(g.deferred.fault, f)
	g.fault, g.deferred = f, deferral{}
	if f.Kind == fault.TimedOut {
		for _, l := range g.e.open {
			if slices.Contains(f.Ranks, l.peer) {
				l.doubt()
			}
		}
	}
	if f.Kind != fault.Closed && g.Carrier != nil {
		g.Carrier.Failed()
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
	if g.fault != nil {
		return
	}
	if len(g.Members) > 1 {
		news := *cmp.Or(g.deferred.fault, f)
		news.Finished = g.finished()
		if news.Seq > 0 {
			news.Finished = min(news.Finished, news.Seq-1)
		}
		g.e.monitor.Announce(g.id, &news)
	}
	g.fail(f)
}

// noteLost fails the group if a rank was lost while it was a member.
func (g *Group) noteLost(loss *health.Loss) {
	if !g.pairwise && g.suffers(loss) {
		g.hear(g.e.lossFault(loss), math.MaxUint64) // nobody knows how far it had come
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
	return slices.Contains(g.Members, loss.Rank) && !slices.Contains(loss.Closed, g.id)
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

// explain returns the user's error for a call that f ended. The calls that one
// failure ends share one error.
func (g *Group) explain(f *fault.Fault, op string, seq uint64) error {
	if f == g.failure() || f.Kind == fault.PeerLost { // a message that timed out alone may have been a mere poll
		g.noteCause(f.In(op, seq))
	}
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
		e.flushNews()
		e.flushTrace()
	}
	return err
}

// flushNews is called without the lock.
func (e *Endpoint) flushNews() {
	ctx, cancel := context.WithTimeout(context.Background(), announceWait)
	defer cancel()
	e.monitor.Flush(ctx)
}

// Abort fails the group on all its ranks, unless it has failed already.
func (g *Group) Abort(f *fault.Fault) {
	g.decide(f)
	g.e.flushNews()
	g.e.flushTrace()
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

// Aborted returns the group's error if a rank has aborted it. Unlike Err, it does
// not count as the program's having seen a failure.
func (g *Group) Aborted() error {
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	if g.fault == nil || g.fault.Kind != fault.Aborted {
		return nil
	}
	return g.e.Explain(g.Name, g.fault)
}

// Err returns why the group has failed or that it has closed, or nil.
func (g *Group) Err() error {
	var err error
	g.e.mu.Lock()
	if f := g.failure(); f != nil {
		err = g.explain(f, "", 0)
	}
	g.e.mu.Unlock()
	return g.e.announced(err)
}
