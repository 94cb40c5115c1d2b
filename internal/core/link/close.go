package link

import (
	"context"
	"slices"
	"time"

	"github.com/lbcomm/lbcomm/internal/fault"
)

const (
	// lingerWait bounds the wait for a peer to take what calls have sent it. Only one
	// that is frozen or cut off takes so long. shortLingerWait serves where a call has
	// timed out on that peer, and for the data of communicators that have failed.
	lingerWait, shortLingerWait = 30 * time.Second, time.Second
)

// MustDeliver makes Table.Linger answer for all that c has sent.
func (c *Channel) MustDeliver() { c.Link.deliverUpTo = max(c.Link.deliverUpTo, c.sentUpTo) }

// Suspect notes that the peer has kept a call waiting too long, so that closing does
// not wait as long for it. That holds until the next frame is sent.
func (l *Link) Suspect() { l.suspectedAt = 1 + l.sent }

func (l *Link) isGivenUp(waitingSince time.Time) bool {
	return l.suspectedAt > l.sent && time.Since(waitingSince) > shortLingerWait
}

// Retry repeats attempt under the lock until it succeeds or the limit has passed. It
// serves closing, where no wake-up is to be had, and is called without the lock.
func (t *Table) Retry(limit time.Duration, attempt func() bool) {
	deadline := time.Now().Add(limit)
	for pause := 50 * time.Microsecond; ; pause = min(2*pause, 5*time.Millisecond) {
		t.owner.Lock()
		done := attempt()
		t.owner.Unlock()
		if done || time.Now().After(deadline) {
			return
		}
		time.Sleep(pause)
	}
}

// Deliver waits for the data of channels that have stopped to be on its way, or says what
// is not. It does not wait for acknowledgements, which a peer's system delays by tens of
// milliseconds. It takes the lock.
func (t *Table) Deliver(channels []*Channel) *fault.Fault {
	start := time.Now()
	unsent := make(map[*Link]uint64)
	t.Retry(lingerWait, func() bool {
		t.Flush()
		done := true
		for _, c := range channels {
			if c.sentUpTo == 0 {
				continue
			}
			l := c.Link
			sent, _ := l.tcp.Progress()
			unsent[l] = excess(c.sentUpTo, sent)
			if l.state == up && unsent[l] > 0 && !l.isGivenUp(start) && !t.owner.HasGone(l.Peer) {
				done = false
			}
		}
		return done
	})
	t.owner.Lock()
	defer t.owner.Unlock()
	return t.undelivered(unsent)
}

// Linger waits until Close would lose nothing, or says what it will lose. It takes the lock.
func (t *Table) Linger() *fault.Fault {
	start := time.Now()
	t.Retry(lingerWait, func() bool {
		t.Drain() // a peer that is closing too needs this rank to read
		done := true
		for _, l := range t.open {
			if !l.conn.Shutdown() && !l.isGivenUp(start) && (l.shortfall() > 0 || time.Since(start) < shortLingerWait) {
				done = false
			}
		}
		return done
	})
	t.owner.Lock()
	defer t.owner.Unlock()
	behind := make(map[*Link]uint64)
	for _, l := range t.links {
		if l.deliverUpTo > 0 && (l.state != up || !l.conn.Shutdown()) {
			behind[l] = l.shortfall()
		}
	}
	return t.undelivered(behind)
}

// shortfall returns how many of the bytes that must be delivered to the peer may not have reached it.
func (l *Link) shortfall() uint64 {
	if l.deliverUpTo == 0 {
		return 0
	}
	sent, acknowledged := l.tcp.Progress()
	if l.state == dead { // a reset carries no acknowledgement of what was read before it
		return excess(l.deliverUpTo, sent)
	}
	return excess(l.deliverUpTo, acknowledged)
}

func excess(a, b uint64) uint64 { return a - min(a, b) }

// undelivered returns the fault of leaving so many bytes on each link, or nil. A peer that has gone needs none.
func (t *Table) undelivered(bytes map[*Link]uint64) *fault.Fault {
	var ranks []int
	var total uint64
	kind, why := fault.TimedOut, "the wait for that has timed out"
	for l, n := range bytes {
		if n == 0 || t.owner.HasGone(l.Peer) {
			continue
		}
		ranks, total = append(ranks, l.Peer), total+n
		l.Suspect()
		if l.state == dead {
			kind, why = fault.PeerLost, "a link broke: "+l.err.Error()
		}
	}
	if ranks == nil {
		return nil
	}
	ranks = slices.Compact(slices.Sorted(slices.Values(ranks)))
	return fault.New(kind, ranks, "%d bytes that were sent have not been delivered to %s, and %s", total, fault.RankList(ranks), why)
}

// Close stops dialling and accepting, and closes all links. It takes the lock.
func (t *Table) Close() {
	t.cancel()
	_ = t.job.Close() // it only stops listening
	t.workers.Wait()
	t.owner.Lock()
	defer t.owner.Unlock()
	for _, l := range slices.Clone(t.open) {
		l.Retire(context.Canceled)
	}
	t.shm.Close()
	t.tcp.Close()
}
