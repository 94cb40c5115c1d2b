package progress

import (
	"fmt"
	"slices"

	"github.com/lbcomm/lbcomm/engine/internal/transport"
	"github.com/lbcomm/lbcomm/engine/internal/transport/shm"
	"github.com/lbcomm/lbcomm/engine/internal/transport/tcp"
)

// The kinds of frame.
const (
	stepFrame   uint8 = iota // one step of a collective. Seq and Sig name the call
	eagerFrame               // a whole message. Seq is its tag
	offerFrame               // an eagerFrame whose payload waits for an acceptFrame
	acceptFrame              // Seq counts the stream's offers, from 0
	dataFrame                // the next part of the accepted offer Seq
	creditFrame              // Ack returns credit for steps, and Seq for messages
	ownFrame                 // a message to oneself, of any length; never on a link
)

// A linkKey is a peer and how it is reached. A pair of ranks on one node has a
// second link if one of their communicators insists on TCP.
type linkKey struct {
	peer    int // world rank
	purpose byte
}

type linkState uint8

const (
	unused   linkState = iota
	dialling           // this rank's connection is on its way
	yielded            // the peer declined it, since its own is on its way
	opening            // a connection has won; the peer may already be sending
	up
	dead
)

// A link carries all communicators' frames between two ranks.
type link struct {
	transport.Link // nil unless up
	linkKey
	state          linkState
	shm            *shm.Link // the same link if it is shared memory; not cleared when it dies
	tcp            *tcp.Link // likewise, if it is TCP
	owed           uint64    // the position in tcp's output up to which groups that were sound when they closed have sent
	err            error
	sent, received uint64 // frames
	doubtedAt      uint64 // 1 + sent when the peer was last in doubt
	unflushed      bool
	recent         *stream // the last frame's, which spares most a look-up
	filling        *op     // the receive that the oldest frame is being read into

	untraced int64 // bytes sent that the trace has not been told of
}

func (l *link) transportName() string {
	if l.shm != nil {
		return "shm"
	}
	return "tcp"
}

// isSilent reports whether no frame is on its way, unless the peer makes a new connection.
func (l *link) isSilent() bool { return l.state == unused || l.state == yielded || l.state == dead }

// expect polls a shared-memory link for a moment, far more tightly than a pass
// could, and reports whether a frame is there.
func (l *link) expect() bool { return l.shm != nil && l.state == up && l.shm.Expect() }

func (e *Endpoint) link(key linkKey) *link {
	l := e.links[key]
	if l == nil {
		l = &link{linkKey: key}
		e.links[key] = l
	}
	return l
}

func (e *Endpoint) install(l *link, opened transport.Link) {
	l.Link, l.state = opened, up
	l.shm, _ = opened.(*shm.Link)
	l.tcp, _ = opened.(*tcp.Link)
	e.open = append(e.open, l)
}

// retire closes a link that has ended. Whether that fails any call is for the
// watchdog to say, once it knows what became of the peer.
func (e *Endpoint) retire(l *link, cause error) {
	l.Close()
	l.Link, l.state, l.err, l.filling = nil, dead, cause, nil
	e.open = dropAt(e.open, slices.Index(e.open, l))
}

// stage starts a new frame in e.frame, for transmit.
func (e *Endpoint) stage(kind uint8, payload []byte) *transport.Header {
	f := &e.frame
	f.Header = transport.Header{Kind: kind, Len: uint32(len(payload))}
	f.Payload, f.Hints = payload, transport.Hints{}
	e.staged++
	f.Content = e.staged
	return &f.Header
}

// consume ends the oldest frame of s's link, which had that much payload.
func (e *Endpoint) consume(s *stream, payload uint32) {
	s.wire.BytesReceived += int64(transport.HeaderSize + payload)
	e.discard(s.link)
}

func (e *Endpoint) discard(l *link) {
	l.Next()
	l.received++
	e.moved = true
}

// pump handles a link's frames in order. It stops at one that the running
// collective of its stream is waiting for, and returns that stream and frame, so
// that the step can use the payload where it lies. It also stops after a frame
// that ends a call, whose caller may be about to ask for the next.
func (e *Endpoint) pump(l *link) (*stream, *transport.Header) {
	for l.state == up {
		h := l.Peek()
		if h == nil {
			break
		}
		s := e.streamOf(l, h.Context)
		if s == nil {
			e.discard(l)
			continue
		}
		if h.Kind == stepFrame {
			if s.steps.acked = h.Ack; s.awaitingStep && s.early.len() == 0 {
				return s, h
			}
		}
		more, err := s.handle(h)
		if err != nil {
			e.retire(l, fmt.Errorf("the peer broke the protocol: %w", err))
		}
		if !more {
			break
		}
	}
	e.checkEnded(l)
	return nil, nil
}

func (e *Endpoint) checkEnded(l *link) {
	if l.state == up {
		if err := l.Err(); err != nil {
			e.retire(l, err)
		}
	}
}

// streamOf returns where a frame belongs, or nil if its group wants no more.
// A rank reserves a context before any other learns of it, so an unknown one
// belongs to a group that has closed.
func (e *Endpoint) streamOf(l *link, context uint32) *stream {
	s := l.recent
	if s == nil || s.group.context != context {
		g := e.groups[context]
		if g == nil {
			return nil
		}
		s = g.streamOver(l)
		l.recent = s
	}
	if s.group.halted || s.spoiled {
		return nil
	}
	return s
}

// drain pumps every link, so that no sender waits for room on this rank.
func (e *Endpoint) drain() {
	for i := len(e.open) - 1; i >= 0; i-- { // pump may retire the link
		e.pump(e.open[i])
	}
}

// settleDebts sends what links and streams had no room for earlier.
func (e *Endpoint) settleDebts() {
	owing := e.owing
	for i := len(owing) - 1; i >= 0; i-- {
		if s := owing[i]; s.group.halted || s.link.state == dead || s.sendCredit() {
			s.owing, owing = false, dropAt(owing, i)
		}
	}
	e.owing = owing
	for i := len(e.unflushed) - 1; i >= 0; i-- {
		if l := e.unflushed[i]; l.state != up || l.Flush() {
			l.unflushed, e.unflushed, e.moved = false, dropAt(e.unflushed, i), true
		}
	}
}
