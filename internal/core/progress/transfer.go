package progress

import (
	"errors"

	"github.com/lbcomm/lbcomm/internal/core/link"
	"github.com/lbcomm/lbcomm/internal/core/link/transport"
	"github.com/lbcomm/lbcomm/internal/core/list"
	"github.com/lbcomm/lbcomm/internal/core/progress/match"
	"github.com/lbcomm/lbcomm/internal/kernel/cache"
)

const (
	// maxReady bounds the messages from one peer that wait for a receive with
	// their payload still at the sender. Further sends wait their turn there.
	maxReady = 1 << 16
	// nearEagerLimit is the longest eager message in shared memory, and with a back end.
	nearEagerLimit = 64 << 10
)

// transfers is the messages between a group and one peer. One that fits a frame and the
// credit goes eagerly. Any other takes the rendezvous protocol: the sender says that it is
// ready, and the payload follows once a receive has cleared it. So data frames never
// need to be set aside.
type transfers struct {
	waiting   int  // pending messages that listen to the peer
	isSending bool // it is in the group's sendingTo
	burst     burst

	outbox    match.Queue[op] // sends that the peer does not know of
	ready     map[uint32]*op  // sends that wait to be cleared, by number
	sending   list.Queue[*op] // sends that have been cleared
	readySent uint32

	partial        *op             // the receive that an eager frame is being read into
	allocating     map[uint32]*op  // receives of values whose buffers are being made, by number
	clearing       list.Queue[*op] // receives whose ClearToSend is still to be sent
	receiving      list.Queue[*op] // receives in the order of their clearing, which the data follows
	incoming       int             // bytes that have been cleared since no receive was under way
	readySeen      uint32
	readyUnmatched int
}

func (p *peer) eagerLimit() int {
	if p.Link.IsNear() || p.group.backend != nil {
		return nearEagerLimit
	}
	return transport.MaxPayload
}

// isEager reports whether a send can go in one frame as far as credit is known.
func (p *peer) isEager(o *op) bool {
	return len(o.Src) <= p.eagerLimit() && p.Messages.Admits(len(o.Src))
}

func (p *peer) submitSend(o *op, mayHold bool) {
	hold := mayHold && !p.Link.IsNear() && p.burst.holds(o)
	if !hold && p.outbox.Len() == 0 && p.isEager(o) {
		if p.sendEager(o, false) {
			p.group.publish(o, nil)
			return
		}
	}
	o.data = o.Src
	p.group.addPending(o)
	o.listen(p)
	p.outbox.Push(&o.item)
	if !hold {
		p.emptyOutbox()
	}
	p.resumeTransfers()
}

func (p *peer) hasOutput() bool {
	return p.outbox.Len()|p.clearing.Len()|p.sending.Len() != 0 || p.group.backend != nil && p.receiving.Len() > 0
}

// resumeTransfers has sweeps visit the peer, if it has something to send.
func (p *peer) resumeTransfers() {
	if g := p.group; !p.isSending && !g.halted && p.hasOutput() {
		p.isSending, g.sendingTo = true, append(g.sendingTo, p)
		g.makeRunnable()
	}
}

func (p *peer) advanceTransfers() {
	g := p.group
	for p.clearing.Len() > 0 {
		o, f := p.clearing.Front(), p.NewFrame(link.ClearToSend, nil)
		f.Seq, f.Total, f.More = o.number, o.ticket, true
		if !p.Send(nil) {
			break
		}
		p.receiving.Push(p.clearing.Pop())
	}
	p.emptyOutbox()
	if g.backend != nil {
		g.testOnBackend(&p.receiving)
		g.testOnBackend(&p.sending)
		return
	}
	// A window's worth in one sweep leaves other calls their share.
	for limit := p.Traffic.BytesSent + link.WindowSize; p.sending.Len() > 0 && p.Traffic.BytesSent < limit; {
		if !p.sendData(p.sending.Front()) {
			break
		}
	}
}

func (p *peer) emptyOutbox() {
	for sent := true; sent && p.outbox.Len() > 0; {
		sent = p.sendOldest()
	}
	p.group.e.links.Uncork()
}

// sendOldest sends the oldest message of the outbox, or says that it is ready.
func (p *peer) sendOldest() bool {
	o := p.outbox.Front()
	size, more := len(o.data), p.outbox.Len() > 1
	eager := size <= p.eagerLimit() && (p.Messages.Admits(size) || p.AwaitCredit(&p.Messages, size))
	switch {
	case p.group.halted:
		return false
	case eager:
		sent := p.sendEager(o, more)
		if sent {
			p.group.finishMessage(o, nil)
		}
		return sent
	case len(p.ready) >= maxReady:
		return false
	}
	f := p.NewFrame(link.ReadyToSend, nil)
	o.label(&f.Header)
	f.More = more
	if !p.Send(nil) {
		return false
	}
	if p.ready == nil {
		p.ready = make(map[uint32]*op)
	}
	o.item.Remove()
	o.committed, o.number, p.ready[p.readySent] = true, p.readySent, o
	p.readySent++
	return true
}

func (p *peer) sendEager(o *op, more bool) bool {
	f := p.NewFrame(link.Eager, o.Src)
	o.label(&f.Header)
	f.More = more
	return p.Send(&p.Messages)
}

// fragment returns the length of a send's frames. In shared memory they are short, so that the
// receiver soon copies one out while the sender copies the next in. Once that pipeline stays
// full, longer ones are cheaper.
func (p *peer) fragment(o *op) int {
	switch {
	case !p.Link.IsShared():
		return transport.MaxPayload
	case p.sending.Len() > 1 || len(o.Src) >= 2<<20:
		return 128 << 10
	default:
		return 32 << 10
	}
}

func (p *peer) sendData(o *op) bool {
	n := min(len(o.data), p.fragment(o))
	p.NewFrame(link.Data, o.data[:n]).Seq = o.number
	if !p.Send(nil) {
		return false
	}
	o.data = o.data[n:]
	if len(o.data) == 0 {
		p.group.finishMessage(p.sending.Pop(), nil)
	}
	return true
}

// clearToSend asks for the payload of the message with that number, which a receive has matched.
func (p *peer) clearToSend(o *op, number uint32) {
	if o.Encoded && len(o.data) < o.result.Count {
		p.clearOnceAllocated(o, number)
		return
	}
	g := p.group
	o.number = number
	p.readyUnmatched--
	if p.clearing.Len()+p.receiving.Len() == 0 {
		p.incoming = 0
	}
	p.incoming += len(o.data)
	p.clearing.Push(o)
	if g.backend != nil {
		o.moving, o.ticket = g.backend.Receive(p.Link.Peer, o.data)
		g.e.backendRequests++
	}
	p.resumeTransfers()
}

// receiveEager stops after the last receive that is posted, whose caller may be about
// to ask for the next message. That then need not be set aside.
func (p *peer) receiveEager(h *transport.Header) (more bool, err error) {
	g, size := p.group, int(h.Len)
	o := p.partial
	if o == nil {
		o = g.claim(p, h)
		if o == nil {
			return p.keepEager(h)
		}
		if !g.commit(o, p, h) {
			return true, nil
		}
	}
	if !p.ReadInto(o.data) {
		p.partial = o
		return false, nil
	}
	p.partial = nil
	p.Consume(size)
	p.ReturnCredit(&p.Messages, size)
	g.finishMessage(o, nil)
	return p.waiting > 0, nil
}

func (p *peer) keepEager(h *transport.Header) (more bool, err error) {
	u, more, err := p.setAside(h, &p.Messages)
	if u != nil {
		p.group.keep(u)
	}
	return more, err
}

func (p *peer) receiveReadyToSend(h *transport.Header) (more bool, err error) {
	g, number := p.group, p.readySeen
	p.readySeen++
	p.readyUnmatched++
	if p.readyUnmatched > maxReady {
		return false, errors.New("too many messages are ready to be sent")
	}
	if o := g.claim(p, h); o == nil {
		u := newUnexpected(p, h, nil)
		u.number = number
		g.keep(u)
	} else if g.commit(o, p, h) {
		p.clearToSend(o, number)
	}
	p.Consume(int(h.Len))
	return true, nil
}

func (p *peer) receiveClearToSend(h *transport.Header) (more bool, err error) {
	g, o := p.group, p.ready[h.Seq]
	if o == nil {
		return false, errors.New("it cleared a message that was not ready")
	}
	delete(p.ready, h.Seq)
	p.sending.Push(o)
	if g.backend != nil {
		o.moving = g.backend.Send(p.Link.Peer, h.Total, o.data)
		g.e.backendRequests++
	}
	p.Consume(int(h.Len))
	p.resumeTransfers()
	return true, nil
}

// receiveData takes one frame in a sweep, which lets this rank's own sends keep pace.
func (p *peer) receiveData(h *transport.Header) (more bool, err error) {
	o, size := p.receiving.Front(), int(h.Len)
	if o == nil || o.number != h.Seq || size > len(o.data) {
		return false, errors.New("data that no receive has cleared")
	}
	if !p.readData(o.data[:size]) {
		return false, nil
	}
	p.Consume(size)
	o.data = o.data[size:]
	if len(o.data) == 0 {
		p.group.finishMessage(p.receiving.Pop(), nil)
	}
	return false, nil
}

// readData is ReadInto, but writes past the cache if so much is coming that none of it would stay there.
func (p *peer) readData(dst []byte) (whole bool) {
	if p.incoming < 2*beyondCache || !p.Link.IsShared() {
		return p.ReadInto(dst)
	}
	payload, whole := p.Payload()
	cache.Stream(dst, payload)
	return whole
}

// dropTransfers forgets the committed messages of a peer from which nothing more can come.
// They stay pending until the watchdog ends them.
func (p *peer) dropTransfers() {
	p.Stop()
	p.ready, p.partial, p.allocating = nil, nil, nil
	p.sending, p.clearing, p.receiving = list.Queue[*op]{}, list.Queue[*op]{}, list.Queue[*op]{}
}
