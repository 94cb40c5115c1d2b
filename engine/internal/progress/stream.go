package progress

import (
	"errors"
	"fmt"
	"math/bits"
	"sync"

	"github.com/lbcomm/lbcomm/engine/internal/fault"
	"github.com/lbcomm/lbcomm/engine/internal/schedule"
	"github.com/lbcomm/lbcomm/engine/internal/transport"
	"github.com/lbcomm/lbcomm/stats"
)

const (
	// frameCost is the credit that a frame takes beyond its payload.
	frameCost = 128
	// window bounds what one lane's receiver may have to hold. Credit returns by
	// halves, so a sender always has the frames that plans count on.
	window = 2 * schedule.Buffered * (transport.MaxPayload + frameCost)
)

// A lane is the flow control of one kind of traffic on a stream, in both
// directions. The counts are cumulative, and wrap.
type lane struct {
	sent, acked    uint32
	consumed, told uint32
	held           uint32 // the cost of the frames parked here
}

func cost(payload int) uint32 { return uint32(payload + frameCost) }

func (l *lane) admits(payload int) bool { return l.sent-l.acked+cost(payload) <= window }

// A stream is one communicator's traffic with one peer. Each has credit of its
// own, so what a rank has not asked for yet can be set aside, in bounded memory,
// and never blocks the link for another.
type stream struct {
	group   *Group
	link    *link
	rank    int    // the peer's in the group
	context uint32 // the group's at the peer
	wire    stats.Traffic
	owing   bool
	// sentUpTo is the position in a TCP link's output at which the latest payload ends.
	sentUpTo uint64

	steps        lane
	early        queue[*parked] // steps that arrived before their turn
	awaitingStep bool           // the running collective needs the next step

	lastLoan uint32 // the link's mark for the newest step that it lent
	spoiled  bool   // the peer took back a loan, so nothing more that it sent counts

	messages lane
	mailbox

	// The peer has closed the group, after sending so many frames in all on the link.
	closed      bool
	closedAfter uint64
	// broken is set if the link is dead though the peer is not.
	broken *fault.Fault
}

// A parked frame has been copied out of its link.
type parked struct {
	transport.Header
	payload []byte
	from    *stream
	offer   uint32 // for an offerFrame, its number
}

// parking holds spare frames, by the bit length of their capacity less one.
var parking [bits.UintSize]sync.Pool

func sizeClass(n int) int { return bits.Len(uint(max(n, 64) - 1)) }

func newParked(s *stream, h *transport.Header, payload []byte) *parked {
	class := sizeClass(len(payload))
	p, _ := parking[class].Get().(*parked)
	if p == nil {
		p = &parked{payload: make([]byte, 0, min(1<<class, transport.MaxPayload))}
	}
	p.Header, p.from, p.payload = *h, s, append(p.payload[:0], payload...)
	return p
}

func (p *parked) recycle() {
	if p.from = nil; cap(p.payload) <= transport.MaxPayload {
		parking[sizeClass(cap(p.payload))].Put(p)
	}
}

// handle deals with the oldest frame of s's link, and reports whether to go on
// to the next.
func (s *stream) handle(h *transport.Header) (more bool, err error) {
	switch h.Kind {
	case stepFrame:
		return s.park(h, &s.steps, &s.early)
	case eagerFrame:
		return s.handleEager(h)
	case offerFrame:
		return s.handleOffer(h)
	case acceptFrame:
		return s.handleAccept(h)
	case dataFrame:
		return s.handleData(h)
	case creditFrame:
		s.steps.acked, s.messages.acked = h.Ack, h.Seq
		s.group.e.consume(s, h.Len)
		return true, nil
	default:
		return false, fmt.Errorf("a frame of kind %d", h.Kind)
	}
}

// park sets the oldest frame aside, if all of it has arrived.
func (s *stream) park(h *transport.Header, lane *lane, into *queue[*parked]) (bool, error) {
	if lane.held+cost(int(h.Len)) > window {
		return false, errors.New("more frames than its credit allows")
	}
	payload, whole := s.link.Payload()
	if !whole {
		return false, nil
	}
	if p := newParked(s, h, payload); s.returnLoan() {
		lane.held += cost(len(payload))
		into.push(p)
	}
	s.group.e.consume(s, h.Len)
	return true, nil
}

// unpark ends a frame that park set aside.
func (s *stream) unpark(p *parked, lane *lane) {
	n := len(p.payload)
	p.recycle()
	lane.held -= cost(n)
	s.group.e.moved = true
	s.repay(lane, n)
}

// repay notes a consumed frame. Credit mostly returns in the Ack of a frame that
// goes the other way; if none has for half a window, it gets its own.
func (s *stream) repay(lane *lane, payload int) {
	lane.consumed += cost(payload)
	if e := s.group.e; lane.consumed-lane.told >= window/2 && !s.owing && !s.sendCredit() {
		s.owing, e.owing = true, append(e.owing, s)
	}
}

func (s *stream) sendCredit() bool {
	e := s.group.e
	h := e.stage(creditFrame, nil)
	h.Ack, h.Seq = s.steps.consumed, s.messages.consumed
	if !s.transmit(nil) {
		return false
	}
	s.steps.told, s.messages.told = s.steps.consumed, s.messages.consumed
	return true
}

// transmit sends e.frame, and reports whether there was room. It takes the credit
// of a lane that admits it, unless that is nil.
func (s *stream) transmit(lane *lane) bool {
	e, l := s.group.e, s.link
	if l.state != up {
		if l.state == unused {
			e.dial(l)
		}
		return false
	}
	f := &e.frame
	if f.Context = s.context; lane != nil {
		f.Ack = lane.consumed
	}
	if !l.Send(f) {
		return false
	}
	if lane != nil {
		lane.sent, lane.told = lane.sent+cost(len(f.Payload)), lane.consumed
	}
	l.sent++
	size := int64(transport.HeaderSize + len(f.Payload))
	s.wire.BytesSent += size
	l.untraced += size
	e.moved = true
	if l.tcp == nil {
		return true
	}
	if lane != nil || f.Kind == dataFrame {
		s.sentUpTo = l.tcp.Accepted()
	}
	if !l.unflushed && !l.Flush() {
		l.unflushed, e.unflushed = true, append(e.unflushed, l)
	}
	return true
}

// findCredit looks on the link for returned credit, and reports whether a lane then
// admits a payload. That may send frames, so it precedes stage.
func (s *stream) findCredit(lane *lane, payload int) bool {
	s.group.e.pump(s.link)
	return lane.admits(payload) && !s.group.halted
}

// owns reports whether a frame on s's link is for s, and of the given kind.
func (s *stream) owns(h *transport.Header, kind uint8) bool {
	return h.Kind == kind && h.Context == s.group.context && !s.spoiled
}

// nextStep returns the step that s awaits if it has come, after handling the
// frames that stand before it.
func (s *stream) nextStep() *transport.Header {
	l, e := s.link, s.group.e
	if s.awaitingStep = true; l.state != up {
		return nil
	}
	h := l.Peek()
	if h == nil {
		e.checkEnded(l)
	} else if !s.owns(h, stepFrame) {
		var owner *stream
		if owner, h = e.pump(l); owner != s {
			return nil
		}
	}
	return h
}
