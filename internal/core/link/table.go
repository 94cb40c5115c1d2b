// Package link carries one rank's frames. It dials a Link to a peer on first use,
// chooses its transport, and shares it among the communicators, each of which has a
// Channel with credit of its own. It knows nothing of calls.
//
// The Owner's lock guards everything here. Methods expect it to be held, unless they
// say otherwise.
package link

import (
	"context"
	"net"
	"sync"

	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/internal/bootstrap"
	"github.com/lbcomm/lbcomm/internal/core/link/shm"
	"github.com/lbcomm/lbcomm/internal/core/link/tcp"
	"github.com/lbcomm/lbcomm/internal/core/link/transport"
	"github.com/lbcomm/lbcomm/internal/core/list"
	"github.com/lbcomm/lbcomm/internal/sys"
)

// Owner is the rank that a Table serves.
type Owner interface {
	sync.Locker
	// ChannelFor returns the Channel on l that has a context at this rank, or nil if
	// its communicator has closed.
	ChannelFor(l *Link, context uint32) *Channel
	// HasGone reports whether a world rank has left the job or was lost.
	HasGone(rank int) bool

	// Wake says that a link has come up, or has something after Arm. It may be
	// called with or without the lock.
	Wake()
	// AcceptHealth takes over a connection of the control plane, without the lock.
	AcceptHealth(conn net.Conn, from int)
}

// Table is one rank's links.
type Table struct {
	job         *bootstrap.Job
	owner       Owner
	log         *zap.Logger
	shm         *shm.Sender
	tcp         *tcp.Network
	ctx         context.Context // ends the workers, which dial
	cancel      context.CancelFunc
	workers     sync.WaitGroup
	warnedOfTCP sync.Once

	links       map[key]*Link
	open        []*Link    // those that can carry frames
	polled      []*Link    // those with a listener, or that had one at the last Poll
	listeners   int        // on any link
	allPolled   int        // listeners on every link
	corked      []*Link    // those whose last frame had the hint More
	unflushed   []*Link    // those that had no room for their output
	creditDue   []*Channel // those that had no room to return credit
	activity    uint64
	frame       transport.Frame // the one that is being sent
	framesMade  uint64
	untilLocate int
}

// A key is a peer and how it is reached. A pair of ranks on one node has a second
// link if one of their communicators insists on TCP.
type key struct {
	peer    int
	purpose byte
}

// NewTable returns the links of the rank that job describes. The caller has job serve Accept.
func NewTable(job *bootstrap.Job, owner Owner, log *zap.Logger) *Table {
	t := &Table{job: job, owner: owner, log: log, links: make(map[key]*Link)}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	t.shm, t.tcp = shm.NewSender(owner.Wake, log), tcp.NewNetwork(owner.Wake)
	return t
}

// InProcess reports whether a world rank is a goroutine of this process. It needs no lock.
func (t *Table) InProcess(rank int) bool {
	return t.job.Peers[rank].Process == t.job.Peers[t.job.Rank].Process
}

// SharesMemory reports whether a world rank is expected to be in reach of shared memory. It needs no lock.
func (t *Table) SharesMemory(rank int) bool {
	return t.job.Peers[rank].Node == t.job.Peers[t.job.Rank].Node && (sys.Available || t.InProcess(rank))
}

// To returns the link to a world rank, which need not be up.
func (t *Table) To(rank int, tcpOnly bool) *Link {
	if !tcpOnly && t.SharesMemory(rank) {
		return t.link(key{rank, forNearLink})
	}
	return t.link(key{rank, forTCPLink})
}

func (t *Table) link(k key) *Link {
	l := t.links[k]
	if l == nil {
		l = &Link{table: t, Peer: k.peer, purpose: k.purpose}
		t.links[k] = l
	}
	return l
}

// Install has a transport carry l's frames.
func (t *Table) Install(l *Link, opened transport.Link) {
	l.conn, l.state = opened, up
	l.shm, _ = opened.(*shm.Link)
	l.tcp, _ = opened.(*tcp.Link)
	t.open = append(t.open, l)
}

// Open returns the links that can carry frames.
func (t *Table) Open() []*Link { return t.open }

// Activity returns a number that changes whenever a frame is sent, flushed or consumed.
func (t *Table) Activity() uint64 { return t.activity }

// ListenToAll adds n listeners to every link, present or future. n may be negative.
func (t *Table) ListenToAll(n int) { t.allPolled, t.listeners = t.allPolled+n, t.listeners+n }

// HasWork reports whether Poll or Flush could do anything.
func (t *Table) HasWork() bool { return t.listeners|len(t.unflushed)|len(t.creditDue) != 0 }

// Poll hands on the frames of the links that have a listener.
func (t *Table) Poll() {
	if t.allPolled > 0 {
		t.Drain()
		return
	}
	for i := len(t.polled) - 1; i >= 0; i-- {
		if l := t.polled[i]; l.listeners > 0 {
			l.dispatchFrames()
		} else {
			l.polled, t.polled = false, list.DropAt(t.polled, i)
		}
	}
}

// Drain hands on the frames of every link, so that no sender waits for room on this rank.
func (t *Table) Drain() {
	for i := len(t.open) - 1; i >= 0; i-- { // dispatchFrames may retire the link
		t.open[i].dispatchFrames()
	}
}

// Flush sends the credit and the output that there was no room for earlier.
func (t *Table) Flush() {
	for i := len(t.creditDue) - 1; i >= 0; i-- {
		c := t.creditDue[i]
		done := c.stopped || c.Link.state == dead || c.sendCredit()
		if done {
			c.creditDue, t.creditDue = false, list.DropAt(t.creditDue, i)
		}
	}
	for i := len(t.unflushed) - 1; i >= 0; i-- {
		l := t.unflushed[i]
		done := l.state != up || l.conn.Flush()
		if done {
			l.unflushed, t.unflushed = false, list.DropAt(t.unflushed, i)
			t.activity++
		}
	}
}

// Uncork sends the frames that had the hint More.
func (t *Table) Uncork() {
	for _, l := range t.corked {
		l.corked = false
		l.flush()
	}
	t.corked = t.corked[:0]
}

// Arm has the next event on any link call Wake. The caller looks again before it sleeps.
func (t *Table) Arm() {
	for _, l := range t.open {
		l.conn.Arm()
	}
}

// FramesSent counts the frames on each link to a world rank, for Link.HasReceived there.
func (t *Table) FramesSent(rank int) (frames [2]uint64) {
	for i := range frames {
		if l := t.links[key{rank, forNearLink + byte(i)}]; l != nil {
			frames[i] = l.sent
		}
	}
	return frames
}

// Broken returns why a link to a world rank has ended, or nothing.
func (t *Table) Broken(rank int) (why string) {
	for _, purpose := range []byte{forNearLink, forTCPLink} {
		if l := t.links[key{rank, purpose}]; l != nil && l.state == dead {
			why = l.err.Error()
		}
	}
	return why
}

// TakeTraffic returns the bytes sent to each world rank since the last call.
func (t *Table) TakeTraffic() map[int]int64 {
	sent := make(map[int]int64)
	for _, l := range t.links {
		if l.newBytes > 0 {
			sent[l.Peer] += l.newBytes
			l.newBytes = 0
		}
	}
	return sent
}

// Alloc returns size bytes that peers on this node can read where they lie. It needs no lock.
func (t *Table) Alloc(size int) ([]byte, error) { return t.shm.Alloc(size) }

// Free releases what Alloc returned, even after Close. It needs no lock.
func (t *Table) Free(b []byte) error { return t.shm.Free(b) }

// HasAllocated reports whether any send could be zero-copy.
func (t *Table) HasAllocated() bool { return t.shm.HasAllocated() }

// locateEvery is how many calls of Locate pass before the rank asks again where it runs.
const locateEvery = 16

// Locate tells the rank's neighbours now and then which processor runs it, for MayNeedCore.
func (t *Table) Locate() {
	if t.untilLocate > 0 {
		t.untilLocate--
		return
	}
	t.untilLocate = locateEvery
	processor := sys.Processor()
	for _, l := range t.open {
		if l.shm != nil {
			l.shm.RunsOn(processor)
		}
	}
}
