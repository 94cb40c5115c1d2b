// Package health is a job's control plane, on connections of its own so that no
// amount of data delays it. It floods failures over an overlay of O(log n)
// degree, and lets any rank question any other.
//
// A rank says that it is leaving before it closes a connection, so one that just
// ends means a lost rank. Silence proves nothing, and there are no heartbeats:
// a rank that waits asks.
package health

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/lbcomm/lbcomm/internal/core/watch/diagnosis"
	"github.com/lbcomm/lbcomm/internal/fault"
)

// Handler is the rank that a Monitor serves. It hears each notice once, in the
// order of their arrival, and may call the Monitor.
type Handler interface {
	Answer(from int, q *Question) Answer
	Failed(comm uint64, f *fault.Fault)
	Lost(l *Loss)
}

// Dialer connects to a rank. It fails only if ctx ends or the rank is gone.
type Dialer func(ctx context.Context, rank int) (net.Conn, error)

const (
	// A fault is forgotten once it is this old, and so many have followed it.
	rememberedFor, rememberedFaults = time.Minute, 64
	// greetingNotices is how many of the latest notices a new connection repeats.
	greetingNotices = 16
	// maxUnanswered keeps questions from filling the connection to a frozen rank,
	// which must have room for the news that it will read when it resumes.
	maxUnanswered = 16
	// newsDelay is how long after a rank has gone without notice the reason may still arrive.
	newsDelay = 300 * time.Millisecond
	// maxLag keeps a rank that was once frozen from counting as slow for as long again.
	maxLag = 10 * time.Second
	// A job up to this size connects every pair.
	completeUpTo = 9
)

// Monitor is one rank's end of the control plane.
type Monitor struct {
	rank, size int
	neighbours []int
	dial       Dialer
	handler    Handler
	ctx        context.Context // ends dials
	cancel     context.CancelFunc
	workers    sync.WaitGroup
	hearing    sync.Mutex // held from recording a notice to handing it over; taken before mu

	mu      sync.Mutex    // guards all below, and every peer and conn
	changed chan struct{} // closed on any change to a conn; made by the first to wait
	peers   map[int]*peer
	status  status // this rank's
	heard   faultLog
	latest  []notice // oldest first
	asked   map[uint64]chan *Answer
	lastID  uint64
	leaving bool
}

type peer struct {
	rank       int
	conns      []*conn // two, if both ends dialled at once
	greeted    bool    // it has sent a message, and so will say when it leaves
	status     status
	lost       bool
	gone       chan struct{} // closed when it is lost, has left or refuses connections
	silentFrom time.Time     // when nothing more can be heard from it

	askedAt time.Time     // of its first question since its last answer
	lag     time.Duration // how long that answer took
}

func (p *peer) noteAnswer() {
	if !p.askedAt.IsZero() {
		p.askedAt, p.lag = time.Time{}, time.Since(p.askedAt)
	}
}

func (p *peer) isGone() bool { return !p.silentFrom.IsZero() }

func (p *peer) markGone(delay time.Duration) {
	if !p.isGone() {
		p.silentFrom = time.Now().Add(delay)
		close(p.gone)
	}
}

// New returns the Monitor of a rank in a job of the given size.
func New(rank, size int, dial Dialer, handler Handler) *Monitor {
	ctx, cancel := context.WithCancel(context.Background())
	return &Monitor{
		rank: rank, size: size, neighbours: overlay(rank, size), dial: dial, handler: handler,
		ctx: ctx, cancel: cancel, peers: make(map[int]*peer), asked: make(map[uint64]chan *Answer),
	}
}

// overlay returns the ranks at a distance of a power of two around the ring.
// It stays connected when any few of them are lost.
func overlay(rank, size int) []int {
	var neighbours []int
	for distance := 1; distance < size; {
		neighbours = append(neighbours, (rank+distance)%size, (rank+size-distance)%size)
		if size <= completeUpTo {
			distance++
		} else {
			distance *= 2
		}
	}
	slices.Sort(neighbours)
	return slices.Compact(neighbours)
}

// Watch connects to the neighbours that can die apart from this rank, and
// returns those that have not answered when ctx ends. Each rank dials the half
// ahead of it on the ring, so a pair mostly shares one connection.
func (m *Monitor) Watch(ctx context.Context, separate func(rank int) bool) (missing []int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	missing = slices.DeleteFunc(slices.Clone(m.neighbours), func(rank int) bool {
		return !separate(rank) || 2*((rank-m.rank+m.size)%m.size) > m.size
	})
	m.awaitLocked(ctx, func() bool {
		missing = slices.DeleteFunc(missing, func(rank int) bool {
			p := m.peerLocked(rank)
			if p.greeted || p.isGone() {
				return true
			}
			m.connLocked(p)
			return false
		})
		return len(missing) == 0
	})
	return missing
}

// awaitLocked waits for done to hold, or ctx to end.
func (m *Monitor) awaitLocked(ctx context.Context, done func() bool) {
	for !done() && ctx.Err() == nil {
		if m.changed == nil {
			m.changed = make(chan struct{})
		}
		changed := m.changed
		m.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		m.mu.Lock()
	}
}

func (m *Monitor) signalLocked() {
	if m.changed != nil {
		close(m.changed)
		m.changed = nil
	}
}

func (m *Monitor) peerLocked(rank int) *peer {
	p := m.peers[rank]
	if p == nil {
		p = &peer{rank: rank, gone: make(chan struct{})}
		m.peers[rank] = p
	}
	return p
}

// Ask puts a question to a rank. If no answer comes before ctx ends, or the rank is
// gone, the result says so in its Presence.
func (m *Monitor) Ask(ctx context.Context, rank int, q Question) Answer {
	answer := m.ask(ctx, rank, &q)
	answer.Rank = rank
	return answer
}

func (m *Monitor) ask(ctx context.Context, rank int, q *Question) Answer {
	if rank == m.rank {
		return m.handler.Answer(rank, q)
	}
	reply := make(chan *Answer, 1)
	m.mu.Lock()
	m.lastID++
	id, p := m.lastID, m.peerLocked(rank)
	m.asked[id] = reply
	m.mu.Unlock()
	defer func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.asked, id)
	}()
	for {
		select {
		case <-m.put(ctx, p, &message{ID: id, Question: q}): // it was lost with its connection
		case answer := <-reply:
			return *answer
		case <-p.gone:
			return Answer{Report: diagnosis.Report{Presence: diagnosis.Departed}}
		case <-ctx.Done():
			return Answer{Report: diagnosis.Report{Presence: diagnosis.Silent}}
		}
	}
}

// put queues a question, if it can before ctx ends, and returns the channel that
// tells of the end of its connection.
func (m *Monitor) put(ctx context.Context, p *peer, question *message) (dropped <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.awaitLocked(ctx, func() bool {
		if p.isGone() || m.leaving || ctx.Err() != nil {
			return true
		}
		dropped = m.tryPutLocked(p, question)
		return dropped != nil
	})
	return dropped
}

func (m *Monitor) tryPutLocked(p *peer, question *message) (dropped <-chan struct{}) {
	if p.askedAt.IsZero() {
		p.askedAt = time.Now()
	}
	c := m.connLocked(p)
	if c.unanswered >= maxUnanswered {
		return nil
	}
	c.unanswered++
	m.enqueueLocked(c, question)
	return c.dropped
}

// Tell is Ask without waiting. A rank that has stopped answering is not told.
func (m *Monitor) Tell(rank int, q *Question) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p := m.peerLocked(rank); !p.isGone() {
		m.tryPutLocked(p, &message{Question: q})
	}
}

// IsSlow reports whether a rank whose answer is overdue is likely still to give it: the rank has
// answered another question meanwhile, or took at least half as long over its last answer.
func (m *Monitor) IsSlow(rank int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.peerLocked(rank)
	return p.lag > 0 && (p.askedAt.IsZero() || time.Since(p.askedAt) < 2*min(p.lag, maxLag))
}

// Left reports whether a rank is gone but not lost, and whatever it had to say
// has had time to arrive.
func (m *Monitor) Left(rank int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.peers[rank]
	return p != nil && p.isGone() && !p.lost && !time.Now().Before(p.silentFrom)
}

// Leave tells every connected rank that this one is leaving, and waits until
// ctx ends for them to take note. Those that connect before Close are told too.
func (m *Monitor) Leave(ctx context.Context) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.leaving = true
	for c := range m.connsLocked {
		m.enqueueLocked(c, &message{Leaving: true})
	}
	m.awaitLocked(ctx, func() bool {
		return !m.anyConnLocked(func(c *conn) bool { return c.net != nil || c.hasNews() })
	})
}

// Close releases everything. Without Leave, the others take this rank for lost.
func (m *Monitor) Close() {
	m.mu.Lock()
	m.leaving = true
	m.cancel()
	for c := range m.connsLocked {
		c.close()
	}
	m.mu.Unlock()
	m.workers.Wait()
}
