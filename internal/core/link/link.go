package link

import (
	"fmt"
	"slices"

	"github.com/lbcomm/lbcomm/internal/core/link/shm"
	"github.com/lbcomm/lbcomm/internal/core/link/tcp"
	"github.com/lbcomm/lbcomm/internal/core/link/transport"
	"github.com/lbcomm/lbcomm/internal/core/list"
)

type state uint8

const (
	unused   state = iota
	dialling       // this rank's connection is on its way
	yielded        // the peer declined it, since its own is on its way
	opening        // a connection has won; the peer may already be sending
	up
	dead
)

// A Link carries all communicators' frames between two ranks.
type Link struct {
	Peer    int // in the world
	purpose byte
	table   *Table

	state state
	err   error          // why it is dead
	conn  transport.Link // nil unless up
	shm   *shm.Link      // conn if that is shared memory; not cleared when it dies
	tcp   *tcp.Link      // likewise, if it is TCP

	recent                    *Channel // the last frame's, which spares most a look-up
	listeners                 int
	polled, corked, unflushed bool // it is in the table's list of that name

	sent, received uint64 // frames
	newBytes       int64  // sent since TakeTraffic
	deliverUpTo    uint64 // the position in tcp's output up to which Close must deliver
	suspectedAt    uint64 // 1 + sent when the peer was last suspected
}

// Transport returns "shm" or "tcp".
func (l *Link) Transport() string {
	if l.shm != nil {
		return "shm"
	}
	return "tcp"
}

// IsNear reports whether the link is meant to be shared memory, which is known before it is up.
func (l *Link) IsNear() bool { return l.purpose == forNearLink }

// IsUsed reports whether either end has dialled.
func (l *Link) IsUsed() bool { return l.state != unused }

// IsSilent reports whether no frame is on its way, unless the peer makes a new connection.
func (l *Link) IsSilent() bool { return l.state == unused || l.state == yielded || l.state == dead }

// Err returns why the link has ended, or nil.
func (l *Link) Err() error { return l.err }

// HasReceived reports whether no more will come of the frames that the peer's FramesSent counted.
func (l *Link) HasReceived(frames [2]uint64) bool {
	return l.received >= frames[l.purpose-forNearLink] || l.state == dead
}

// IsShared reports whether the link has come up in shared memory, where a frame is whole once its header has come.
func (l *Link) IsShared() bool { return l.shm != nil }

// Expect polls a shared-memory link for a moment, far more tightly than Poll could,
// and reports whether a frame is there.
func (l *Link) Expect() bool { return l.shm != nil && l.state == up && l.shm.Expect() }

// MayNeedCore reports whether the peer has sent nothing, and may be waiting for this rank's core.
func (l *Link) MayNeedCore() bool {
	return l.state != up || l.shm == nil || !l.shm.Apart() && l.conn.Peek() == nil
}

// Listen has Poll read the link until Unlisten has been called as often.
func (l *Link) Listen() {
	t := l.table
	l.listeners++
	t.listeners++
	if !l.polled {
		l.polled, t.polled = true, append(t.polled, l)
	}
}

// Unlisten takes back one Listen.
func (l *Link) Unlisten() {
	l.listeners--
	l.table.listeners--
}

// dispatchFrames hands the link's frames to their channels' receivers, in order, until one says to stop.
func (l *Link) dispatchFrames() {
	for more := true; more && l.state == up; {
		h := l.conn.Peek()
		if h == nil {
			break
		}
		var err error
		more, err = l.dispatch(h)
		if err != nil {
			l.Retire(fmt.Errorf("the peer broke the protocol: %w", err))
		}
	}
	l.checkEnded()
}

func (l *Link) dispatch(h *transport.Header) (more bool, err error) {
	c := l.recent
	if c == nil || c.local != h.Context {
		c = l.table.owner.ChannelFor(l, h.Context)
		l.recent = c
	}
	if c == nil || c.stopped {
		l.discard()
		return true, nil
	}
	switch h.Kind {
	case Step:
		c.Steps.acked = h.Ack
	case Eager:
		c.Messages.acked = h.Ack
	case credit:
		c.Steps.acked, c.Messages.acked = h.Ack, h.Seq
		c.Consume(int(h.Len))
		c.receiver.Credited()
		return true, nil
	}
	return c.receiver.Receive(h)
}

func (l *Link) discard() {
	l.conn.Next()
	l.received++
	l.table.activity++
}

func (l *Link) checkEnded() {
	if l.state != up {
		return
	}
	if err := l.conn.Err(); err != nil {
		l.Retire(err)
	}
}

// flush sends what the transport holds back, or leaves that to Table.Flush if there is no room.
func (l *Link) flush() {
	if l.tcp == nil || l.state != up || l.unflushed || l.tcp.Flush() {
		return
	}
	l.unflushed, l.table.unflushed = true, append(l.table.unflushed, l)
}

// Retire closes a link that has ended. Whether that fails any call is for the
// watchdog to say, once it knows what became of the peer.
func (l *Link) Retire(cause error) {
	t := l.table
	l.conn.Close()
	l.conn, l.state, l.err = nil, dead, cause
	t.open = list.DropAt(t.open, slices.Index(t.open, l))
}
