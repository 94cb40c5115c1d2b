package progress

import (
	"errors"

	"github.com/lbcomm/lbcomm/engine/internal/transport"
)

const (
	// maxOffers bounds the messages from one peer that wait for a receive with
	// their payload still at the sender. Further sends wait their turn there.
	maxOffers = 1 << 16
	// sharedFragment is a message's frame in shared memory: small, so that the
	// receiver copies one out while the sender copies the next in.
	sharedFragment = 32 << 10
)

// A mailbox is the messages of one stream. One that fits a frame and the credit
// goes eagerly. Any other is offered, and its payload follows once a receive has
// accepted it, so that data frames never need to be set aside.
type mailbox struct {
	users  int  // pending messages bound to the stream
	listed bool // it is in the group's active list

	outbox     queue[*op]     // sends that the peer does not know of
	offered    map[uint32]*op // sends that wait to be accepted
	streaming  queue[*op]     // accepted sends
	offersSent uint32

	accepting  queue[*op] // receives whose acceptFrame is still to be sent
	filling    queue[*op] // receives in the order of their acceptance, which data follows
	offersSeen uint32
	offersHeld int
}

func (s *stream) eagerLimit() int {
	if s.link.purpose == forNearLink || s.group.Carrier != nil {
		return 2 * sharedFragment
	}
	return transport.MaxPayload
}

func (s *stream) advanceMailbox() {
	g := s.group
	for s.outbox.len() > 0 && s.announce(s.outbox.front()) {
	}
	if s.users > 0 {
		g.e.pump(s.link)
	}
	for !g.halted && s.accepting.len() > 0 {
		o, h := s.accepting.front(), g.e.stage(acceptFrame, nil)
		h.Seq, h.Total = o.offer, o.ticket
		if !s.transmit(nil) {
			break
		}
		s.filling.push(s.accepting.take(0))
	}
	if g.Carrier != nil {
		g.advanceFlights(&s.filling)
		g.advanceFlights(&s.streaming)
		return
	}
	// A window's worth in one pass leaves other calls their share.
	for limit := s.wire.BytesSent + window; !g.halted && s.streaming.len() > 0 && s.wire.BytesSent < limit; {
		if !s.sendData(s.streaming.front()) {
			break
		}
	}
}

// announce sends the oldest message of the outbox, or an offer of it.
func (s *stream) announce(o *op) bool {
	g := s.group
	eager := len(o.data) <= s.eagerLimit() && (s.messages.admits(len(o.data)) || s.findCredit(&s.messages, len(o.data)))
	if g.halted || !eager && len(s.offered) >= maxOffers {
		return false
	}
	if eager {
		sent := s.sendEager(o)
		if sent {
			g.finish(s.outbox.take(0), nil)
		}
		return sent
	}
	if o.label(g.e.stage(offerFrame, nil)); !s.transmit(nil) {
		return false
	}
	s.outbox.take(0)
	if s.offered == nil {
		s.offered = make(map[uint32]*op)
	}
	o.committed, o.offer, s.offered[s.offersSent] = true, s.offersSent, o
	s.offersSent++
	return true
}

func (s *stream) sendEager(o *op) bool {
	o.label(s.group.e.stage(eagerFrame, o.Src))
	return s.transmit(&s.messages)
}

func (s *stream) sendData(o *op) bool {
	n := min(len(o.data), transport.MaxPayload)
	if s.link.shm != nil {
		n = min(n, sharedFragment)
	}
	s.group.e.stage(dataFrame, o.data[:n]).Seq = o.offer
	if !s.transmit(nil) {
		return false
	}
	if o.data = o.data[n:]; len(o.data) == 0 {
		s.group.finish(s.streaming.take(0), nil)
	}
	return true
}

// accept asks for the payload of an offer that a receive has matched.
func (s *stream) accept(o *op, offer uint32) {
	o.offer = offer
	s.offersHeld--
	s.accepting.push(o)
	if carrier := s.group.Carrier; carrier != nil {
		var f Flight
		f, o.ticket = carrier.Receive(s.link.peer, o.data)
		o.fly(f)
	}
}

func (s *stream) handleEager(h *transport.Header) (more bool, err error) {
	g, l := s.group, s.link
	s.messages.acked = h.Ack
	if l.filling == nil {
		o := g.claim(s, h)
		if o == nil {
			return s.park(h, &s.messages, &g.arrived)
		}
		if !g.match(o, s, h) {
			return true, nil
		}
		l.filling = o
	}
	if o := l.filling; s.readEager(o, h.Len) {
		l.filling = nil
		g.finish(o, nil)
	}
	return false, nil
}

// readEager moves the oldest frame into a receive, and reports whether all of it had come.
func (s *stream) readEager(o *op, size uint32) bool {
	if !s.link.ReadInto(o.data) {
		return false
	}
	s.group.e.consume(s, size)
	s.repay(&s.messages, int(size))
	return true
}

func (s *stream) handleOffer(h *transport.Header) (more bool, err error) {
	g, offer := s.group, s.offersSeen
	s.offersSeen++
	if s.offersHeld++; s.offersHeld > maxOffers {
		return false, errors.New("too many offers")
	}
	if o := g.claim(s, h); o == nil {
		p := newParked(s, h, nil)
		p.offer = offer
		g.arrived.push(p)
	} else if g.match(o, s, h) {
		s.accept(o, offer)
	}
	g.e.consume(s, h.Len)
	return true, nil
}

func (s *stream) handleAccept(h *transport.Header) (more bool, err error) {
	o := s.offered[h.Seq]
	if o == nil {
		return false, errors.New("it accepted a message that was not offered")
	}
	delete(s.offered, h.Seq)
	s.streaming.push(o)
	if carrier := s.group.Carrier; carrier != nil {
		o.fly(carrier.Send(s.link.peer, h.Total, o.data))
	}
	s.group.e.consume(s, h.Len)
	return true, nil
}

func (s *stream) handleData(h *transport.Header) (more bool, err error) {
	o, size := s.filling.front(), h.Len
	if o == nil || o.offer != h.Seq || int(size) > len(o.data) {
		return false, errors.New("data that no receive accepted")
	}
	if !s.link.ReadInto(o.data[:size]) {
		return false, nil
	}
	s.group.e.consume(s, size)
	if o.data = o.data[size:]; len(o.data) == 0 {
		s.group.finish(s.filling.take(0), nil)
	}
	return false, nil // one frame in a pass lets this rank's own sends keep pace
}
