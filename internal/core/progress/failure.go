package progress

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/lbcomm/lbcomm/internal/core/list"
	"github.com/lbcomm/lbcomm/internal/core/progress/match"
	"github.com/lbcomm/lbcomm/internal/fault"
)

// failures is whether and why a group has stopped.
type failures struct {
	halted     bool // it moves no more data. Its fault follows once that is known
	closed     bool
	pairwise   bool // it outlives the loss of a member
	expendable bool // see SetExpendable
	deferred   deferral
	fault      *fault.Fault
	err        error           // the fault, explained
	alive      context.Context // ends with the fault
	die        context.CancelFunc
}

// failure returns why the group takes no more calls, or nil.
func (g *Group) failure() *fault.Fault {
	if g.fault != nil {
		return g.fault
	}
	return g.deferred.fault
}

// halt stops all of the group's traffic, for good.
func (g *Group) halt() {
	g.halted, g.e.progressed = true, true // discarding its frames can unblock other groups that share a link
	for _, p := range g.readers {
		p.Revoke()
	}
	g.readers = nil
	g.listenTo(nil)
	for _, p := range g.peers {
		p.Stop()
	}
}

// failLocally ends every operation with f or an earlier fault that was deferred, unless
// the group has failed already. It tells no other rank.
func (g *Group) failLocally(f *fault.Fault) {
	if g.fault != nil {
		return
	}
	g.halt()
	f = cmp.Or(g.deferred.fault, f)
	g.fault, g.deferred = f, deferral{}
	if f.Kind == fault.TimedOut {
		for _, l := range g.e.links.Open() {
			if slices.Contains(f.Ranks, l.Peer) {
				l.Suspect()
			}
		}
	}
	if f.Kind != fault.Closed && g.backend != nil {
		g.backend.Failed()
	}
	g.die()
	if g.nested != nil {
		g.finishNested(f)
	}
	for g.calls.Len() > 0 {
		if o := g.calls.Pop(); o.done { // a Slot that has its turn ends when its body does
			g.recorder.Add(o.seq, o.Valid)
		} else {
			g.finishCollective(o, f)
		}
	}
	for len(g.pending) > 0 {
		g.finishMessage(g.pending[0], f)
	}
	g.unexpected, g.sendingTo = match.Queue[unexpected]{}, nil
	for _, p := range g.peers {
		p.early, p.transfers = list.Queue[*unexpected]{}, transfers{}
	}
}

// fail fails the group on all its ranks, unless it has failed already.
func (g *Group) fail(f *fault.Fault) {
	if g.fault != nil {
		return
	}
	if len(g.Members) > 1 {
		news := *cmp.Or(g.deferred.fault, f)
		news.Finished = g.ended
		if news.Seq > 0 {
			news.Finished = min(news.Finished, news.Seq-1)
		}
		g.e.monitor.Announce(g.ID(), &news)
	}
	g.failLocally(f)
}

// lockAndFail is fail for those that do not hold the lock.
func (g *Group) lockAndFail(f *fault.Fault) {
	g.e.mu.Lock()
	defer g.e.mu.Unlock()
	g.fail(f)
}

// Abort fails the group on all its ranks, unless it has failed already.
func (g *Group) Abort(f *fault.Fault) {
	g.lockAndFail(f)
	g.e.announce()
}

// FailElsewhere is Abort for a reserved group whose split has failed on this rank. It may have
// succeeded on others, which would otherwise blame this rank for having closed the group.
func (g *Group) FailElsewhere(f *fault.Fault) {
	g.e.monitor.Announce(g.ID(), f)
	g.e.flushNews()
}

// Fail is Abort, and returns the group's error as that of the named operation.
func (g *Group) Fail(f *fault.Fault, op string) error {
	g.e.mu.Lock()
	g.fail(f.In(op, 0))
	err := g.explain(g.fault, op, 0)
	g.e.mu.Unlock()
	return g.e.announced(err)
}

// FailLike fails all of e's groups and tells nobody: with the fault that culprit
// knows for the same communicator if there is one, and otherwise with f.
func (e *Endpoint) FailLike(culprit *Endpoint, f *fault.Fault) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, g := range e.groups {
		g.failLocally(cmp.Or(culprit.monitor.Fault(g.ID()), f))
	}
}

// explain returns the user's error for a call that f ended. The calls that one
// failure ends share one error.
func (g *Group) explain(f *fault.Fault, op string, seq uint64) error {
	if f == g.failure() || f.Kind == fault.PeerLost { // a message that timed out alone may have been a mere poll
		g.noteCause(f.In(op, seq))
	}
	if f != g.fault || f.Op == "" && op != "" {
		return f.In(op, seq).On(g.Name)
	}
	if g.err == nil {
		g.err = f.On(g.Name)
	}
	return g.err
}

// announced returns err once the other ranks are sure to hear of its cause, or that
// this rank has recovered from an earlier one. It is called without the lock.
func (e *Endpoint) announced(err error) error {
	if err != nil || e.cause.cleared.Load() {
		e.announce()
	}
	return err
}

func (e *Endpoint) announce() {
	e.flushNews()
	e.flushTrace()
}

// announceWait bounds how long an error is held back while its news goes out.
const announceWait = 500 * time.Millisecond

// flushNews is called without the lock.
func (e *Endpoint) flushNews() {
	e.cause.cleared.Store(false)
	ctx, cancel := context.WithTimeout(context.Background(), announceWait)
	defer cancel()
	e.monitor.Flush(ctx)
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
	return g.fault.On(g.Name)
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
