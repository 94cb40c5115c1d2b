package link

import (
	"github.com/lbcomm/lbcomm/internal/core/link/shm"
	"github.com/lbcomm/lbcomm/internal/core/link/transport"
	"github.com/lbcomm/lbcomm/stats"
)

// The kinds of frame. Step takes credit from Channel.Steps, and Eager from Channel.Messages.
const (
	Step        uint8 = iota // one step of a collective. Seq and Sig name the call
	Eager                    // a whole message. Seq is its tag
	ReadyToSend              // an Eager whose payload waits for ClearToSend: the rendezvous protocol
	ClearToSend              // Seq counts the channel's ReadyToSend frames, from 0
	Data                     // the next part of the payload that was cleared as Seq
	credit                   // Ack returns credit for steps, and Seq for messages
)

// A Receiver takes a Channel's frames.
type Receiver interface {
	// Receive deals with the oldest frame of the link, and reports whether to go on to
	// the next. Unless it calls Consume, it gets the frame again. An error ends the link.
	Receive(h *transport.Header) (more bool, err error)
	// Credited says that credit has come in a frame of its own.
	Credited()
}

// A Channel is one communicator's traffic with one peer. Each has credit of its own, so
// what a rank has not asked for yet can be set aside, in bounded memory, and never
// blocks the link for another communicator.
type Channel struct {
	Link            *Link
	Steps, Messages Window
	Traffic         stats.Traffic
	// Remote is how frames address the communicator at the peer, and local at this rank.
	Remote, local uint32

	receiver     Receiver
	stopped      bool
	creditDue    bool   // it is in the table's list of that name
	sentUpTo     uint64 // the position in a TCP link's output at which the latest payload ends
	lastZeroCopy uint32 // the link's mark for the newest zero-copy send
}

// NewChannel returns the Channel on l of the communicator that has a context at this rank.
func NewChannel(l *Link, context uint32, receiver Receiver) Channel {
	return Channel{Link: l, local: context, receiver: receiver}
}

// Stop discards all frames that arrive from now on.
func (c *Channel) Stop() { c.stopped = true }

// NewFrame returns the frame that the next Send sends, for the caller to complete.
func (c *Channel) NewFrame(kind uint8, payload []byte) *transport.Frame {
	t := c.Link.table
	f := &t.frame
	f.Header = transport.Header{Kind: kind, Len: uint32(len(payload)), Context: c.Remote}
	t.framesMade++
	f.Payload, f.Hints, f.Content = payload, transport.Hints{}, t.framesMade
	return f
}

// Send sends the new frame, and reports whether there was room. It takes the credit of a
// Window that admits the frame, unless w is nil. After a frame with the hint More, the
// caller calls Table.Uncork before it releases the lock.
func (c *Channel) Send(w *Window) bool {
	l := c.Link
	t, f := l.table, &l.table.frame
	if w != nil {
		f.Ack = w.consumed
	}
	sent := l.state == up && l.conn.Send(f)
	f.Payload = nil // it is the caller's
	if !sent {
		c.refused()
		return false
	}
	if w != nil {
		w.sent, w.told = w.sent+cost(int(f.Len)), w.consumed
	}
	size := int64(transport.HeaderSize + f.Len)
	c.Traffic.BytesSent += size
	l.newBytes += size
	l.sent++
	t.activity++
	if l.tcp != nil {
		c.sentOverTCP(w != nil || f.Kind == Data, f.More)
	}
	return true
}

func (c *Channel) refused() {
	switch l := c.Link; l.state {
	case unused:
		l.table.dial(l)
	case up:
		l.flush()
	}
}

func (c *Channel) sentOverTCP(hasPayload, more bool) {
	if hasPayload {
		c.sentUpTo = c.Link.tcp.Accepted()
	}
	switch l := c.Link; {
	case !more:
		l.flush()
	case !l.corked:
		l.corked, l.table.corked = true, append(l.table.corked, l)
	}
}

// NextStep returns the oldest frame of the link if it is one of c's steps, after handing on
// the frames that stand before such a one. The receiver must leave that step on the link.
func (c *Channel) NextStep() *transport.Header {
	l := c.Link
	if l.state != up {
		return nil
	}
	h := l.conn.Peek()
	if h == nil {
		l.checkEnded()
		return nil
	}
	if !c.ownsStep(h) {
		return c.nextStepBehindOthers()
	}
	c.Steps.acked = h.Ack
	return h
}

func (c *Channel) ownsStep(h *transport.Header) bool {
	return h.Kind == Step && h.Context == c.local && !c.stopped
}

func (c *Channel) nextStepBehindOthers() *transport.Header {
	l := c.Link
	l.dispatchFrames()
	if l.state != up {
		return nil
	}
	h := l.conn.Peek()
	if h == nil || !c.ownsStep(h) {
		return nil
	}
	c.Steps.acked = h.Ack
	return h
}

// Payload returns the oldest frame's payload, valid until Consume, once all of it has arrived.
func (c *Channel) Payload() ([]byte, bool) { return c.Link.conn.Payload() }

// ReadInto moves the oldest frame's payload into dst, which has its length, and reports
// whether all is there. Until then, it is repeated with the same dst.
func (c *Channel) ReadInto(dst []byte) bool { return c.Link.conn.ReadInto(dst) }

// Consume ends the oldest frame, which had that much payload, and reports whether what was
// read is what was sent. If not, the sender has revoked a zero-copy send because its
// communicator has failed or closed. The Channel then stops, as if the frame had never come.
func (c *Channel) Consume(payload int) (intact bool) {
	l := c.Link
	if payload > shm.MaxInline && l.shm != nil && !l.shm.EndRead() {
		c.stopped = true
	}
	c.Traffic.BytesReceived += int64(transport.HeaderSize + payload)
	l.discard()
	return !c.stopped
}

// WasZeroCopy follows a Send with the hint ZeroCopy, and reports whether the peer will read
// the payload where it lies. The buffer must then stay as it is until IsRead or Revoke.
func (c *Channel) WasZeroCopy() bool {
	if c.Link.shm == nil {
		return false
	}
	mark, zeroCopy := c.Link.shm.LastZeroCopy()
	if zeroCopy {
		c.lastZeroCopy = mark
	}
	return zeroCopy
}

// IsRead reports whether the peer has finished with all zero-copy sends. One whose link has died reads no more.
func (c *Channel) IsRead() bool { return c.Link.state != up || c.Link.shm.HasRead(c.lastZeroCopy) }

// Revoke takes back the zero-copy sends, so that a failed call can end without waiting for the peer.
func (c *Channel) Revoke() {
	if c.Link.state == up {
		c.Link.shm.Revoke(c.Remote)
	}
}
