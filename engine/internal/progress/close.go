package progress

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/lbcomm/lbcomm/engine/internal/fault"
)

const (
	closeOp = "close"
	// farewellWait bounds the wait for peers to note that this rank is leaving.
	farewellWait = time.Second
	// lingerWait bounds the wait for a peer to take what calls have sent it. Only one
	// that is frozen or cut off takes so long. shortLingerWait serves where a call has
	// timed out on that peer, and for the data of groups that have failed.
	lingerWait, shortLingerWait = 30 * time.Second, time.Second
)

// Close ends the group's operations and releases it, and with the last group
// the Endpoint. It returns once nothing uses the callers' buffers, and the process
// may exit at no cost to the group's peers. It fails if a peer has not taken its data.
func (g *Group) Close() error { return g.close(true) }

// Release is Close for a group that nobody waits to see closed.
func (g *Group) Release() error { return g.close(false) }

func (g *Group) close(flush bool) (err error) {
	e := g.e
	e.mu.Lock()
	e.retryFor(farewellWait, func() bool { return g.halted || !g.hasUnsentEager() })
	first, sound := !g.closed, g.byRank != nil && g.failure() == nil
	var unopened *Group
	if sound {
		g.bequeath()
		for l, s := range g.streams {
			l.owed = max(l.owed, s.sentUpTo)
		}
	}
	if first {
		closed := fault.New(fault.Closed, nil, "the communicator is closed")
		g.deferred = deferral{}
		g.fail(closed)
		g.closed, g.fault, g.err = true, closed, nil
		g.plans, g.topology = planCache{}, nil
		delete(e.groups, g.context)
		unopened = g.endShrinks()
	}
	if g.hasTurn && g.turnOver == nil {
		g.turnOver = make(chan struct{})
	}
	turnOver := g.turnOver
	last := first && len(e.groups) == 0
	hasPeers := sound && len(g.Members) > 1
	flush = flush && hasPeers
	if flush || hasPeers && e.cause.first != nil { // a program may drop a group on its error
		e.monitor.SetClosed(g.id, g.heirs())
	}
	if flush && !last {
		err = g.flush()
	}
	e.mu.Unlock()
	if turnOver != nil {
		<-turnOver
	}
	g.cancelling.Wait()
	if last {
		return e.shutDown(g.Name)
	}
	if flush {
		e.flushNews()
	}
	if unopened != nil {
		err = cmp.Or(err, unopened.Release())
	}
	return err
}

// flush waits for the data of a group that closes to be on its way. It does not
// wait for acknowledgements, which a peer's system delays by tens of milliseconds.
func (g *Group) flush() error {
	e, start := g.e, time.Now()
	var links []*link
	for l, s := range g.streams {
		if s.sentUpTo > 0 {
			links = append(links, l)
		}
	}
	shortfall := func(l *link) uint64 {
		sent, _ := l.tcp.Progress()
		return excess(g.streams[l].sentUpTo, sent)
	}
	e.retryFor(lingerWait, func() bool {
		e.settleDebts()
		return !slices.ContainsFunc(links, func(l *link) bool {
			return l.state == up && shortfall(l) > 0 && !l.givenUp(start) && !e.hasGone(l.peer)
		})
	})
	return e.undelivered(g.Name, links, shortfall)
}

// shutDown ends the Endpoint as the named group closes. It is called once, without the lock.
func (e *Endpoint) shutDown(comm string) error {
	e.stopStatus()
	e.closeTrace()
	ctx, cancel := context.WithTimeout(e.ctx, farewellWait)
	defer cancel()
	e.monitor.Leave(ctx)
	err := e.linger(comm)

	e.cancel()
	_ = e.job.Close()
	e.monitor.Close()
	e.workers.Wait()
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, l := range slices.Clone(e.open) {
		e.retire(l, context.Canceled)
	}
	e.shm.Close()
	e.tcp.Close()
	e.spareOps, e.scratch = nil, nil
	return err
}

// linger waits until closing the links would lose nothing, or says what it will
// lose. It takes the lock.
func (e *Endpoint) linger(comm string) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	start := time.Now()
	e.retryFor(lingerWait, func() bool {
		e.drain() // a peer that is closing too needs this rank to read
		done := true
		for _, l := range e.open {
			if !l.Shutdown() && !l.givenUp(start) && (l.shortfall() > 0 || time.Since(start) < shortLingerWait) {
				done = false
			}
		}
		return done
	})
	var behind []*link
	for _, l := range e.links {
		if l.owed > 0 && (l.state != up || !l.Shutdown()) {
			behind = append(behind, l)
		}
	}
	return e.undelivered(comm, behind, (*link).shortfall)
}

// shortfall returns how many of the bytes that are owed to the peer may not have reached it.
func (l *link) shortfall() uint64 {
	if l.owed == 0 {
		return 0
	}
	sent, acknowledged := l.tcp.Progress()
	if l.state == dead { // a reset carries no acknowledgement of what was read before it
		return excess(l.owed, sent)
	}
	return excess(l.owed, acknowledged)
}

func excess(a, b uint64) uint64 { return a - min(a, b) }

// doubt notes that the peer has kept a call waiting too long. That holds until the next frame.
func (l *link) doubt() { l.doubtedAt = 1 + l.sent }

func (l *link) givenUp(waitingSince time.Time) bool {
	return l.doubtedAt > l.sent && time.Since(waitingSince) > shortLingerWait
}

// undelivered returns the error of a Close that leaves bytes on links. A peer that
// has gone needs none.
func (e *Endpoint) undelivered(comm string, links []*link, shortfall func(*link) uint64) error {
	var ranks []int
	var bytes uint64
	kind, why := fault.TimedOut, "the wait for that has timed out"
	for _, l := range links {
		if n := shortfall(l); n > 0 && !e.hasGone(l.peer) {
			ranks, bytes = append(ranks, l.peer), bytes+n
			l.doubt() // the next Close need not wait as long
			if l.state == dead {
				kind, why = fault.PeerLost, "a link broke: "+l.err.Error()
			}
		}
	}
	if ranks == nil {
		return nil
	}
	ranks = slices.Compact(slices.Sorted(slices.Values(ranks)))
	f := fault.New(kind, ranks, "%d bytes that were sent have not been delivered to %s, and %s", bytes, fault.RankList(ranks), why)
	return e.Explain(comm, f.In(closeOp, 0))
}

// retryFor repeats attempt, releasing the lock between tries, until it succeeds
// or the limit has passed. It serves closing, where no wake-up is to be had.
func (e *Endpoint) retryFor(limit time.Duration, attempt func() bool) {
	deadline := time.Now().Add(limit)
	for pause := 50 * time.Microsecond; !attempt() && time.Now().Before(deadline); pause = min(2*pause, 5*time.Millisecond) {
		e.mu.Unlock()
		time.Sleep(pause)
		e.mu.Lock()
	}
}
